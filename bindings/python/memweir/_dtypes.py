"""The element types of views, and each protocol's name for them."""

from dataclasses import dataclass

from memweir._errors import Error, ErrorCode


@dataclass(frozen=True)
class DType:
    name: str
    size: int
    dlpack_code: int
    safetensors: str | None
    buffer_format: str = ""
    """This and the next are empty where the protocol has no such type."""
    array_kind: str = ""
    lanes: int = 1
    """The values packed into one element."""

    @property
    def dlpack(self) -> tuple[int, int, int]:
        return self.dlpack_code, self.size * 8 // self.lanes, self.lanes

    @property
    def typestr(self) -> str:
        """As in array interfaces, where a type that they lack is so many opaque bytes."""
        order = "<" if self.array_kind and self.size > 1 else "|"
        return f"{order}{self.array_kind or 'V'}{self.size}"


DTYPES = {
    dtype.name: dtype
    for dtype in (
        DType("bool", 1, 6, "BOOL", "?", "b"),
        DType("int8", 1, 0, "I8", "b", "i"),
        DType("int16", 2, 0, "I16", "h", "i"),
        DType("int32", 4, 0, "I32", "i", "i"),
        DType("int64", 8, 0, "I64", "l", "i"),
        DType("uint8", 1, 1, "U8", "B", "u"),
        DType("uint16", 2, 1, "U16", "H", "u"),
        DType("uint32", 4, 1, "U32", "I", "u"),
        DType("uint64", 8, 1, "U64", "L", "u"),
        DType("float16", 2, 2, "F16", "e", "f"),
        DType("float32", 4, 2, "F32", "f", "f"),
        DType("float64", 8, 2, "F64", "d", "f"),
        DType("complex64", 8, 5, "C64", "Zf", "c"),
        DType("complex128", 16, 5, None, "Zd", "c"),
        DType("bfloat16", 2, 4, "BF16"),
        DType("float8_e4m3fn", 1, 10, "F8_E4M3"),
        DType("float8_e4m3fnuz", 1, 11, "F8_E4M3FNUZ"),
        DType("float8_e5m2", 1, 12, "F8_E5M2"),
        DType("float8_e5m2fnuz", 1, 13, "F8_E5M2FNUZ"),
        DType("float8_e8m0fnu", 1, 14, "F8_E8M0"),
        DType("float4_e2m1fn_x2", 1, 17, "F4", lanes=2),
    )
}

_TYPE_NAMES = {"bool_": "bool", "int": "int64", "float": "float64", "complex": "complex128"}


def to_dtype(dtype: object) -> DType:
    """From a name, a Python or NumPy scalar type, or a dtype of NumPy, PyTorch or JAX."""
    if isinstance(dtype, type):
        name = _TYPE_NAMES.get(dtype.__name__, dtype.__name__)
    else:
        name = str(dtype).removeprefix("torch.")
    if name not in DTYPES:
        raise Error(
            f"unknown dtype {name!r}: it is one of {', '.join(DTYPES)}", ErrorCode.INVALID_ARGUMENT
        )
    return DTYPES[name]
