"""Typed, shaped views of a buffer, which array libraries take without a copy."""

from __future__ import annotations

import importlib
from typing import Any, NoReturn

from memweir import _native
from memweir._dtypes import to_dtype
from memweir._errors import Error, ErrorCode
from memweir._layout import Layout, Shape, fill_shape, make_layout
from memweir._native import Buffer
from memweir._units import Size, format_size

_DLPACK_CPU = 1
_DLPACK_CUDA = 2
_LEGACY_STREAM = 1
_UNKNOWN_STREAM = -1

device_names: dict[int, str] = {}
"""By the devices' identities. A closed device cannot be asked, and its buffers outlast it."""


class View(_native.ViewBase):
    """Made by `Buffer.view`, `Device.empty`, `load_safetensors` or `load_gguf`.

    It speaks the buffer protocol, DLPack and `__cuda_array_interface__`. It keeps its memory alive,
    and so does every array made from it, whatever happens to the buffer or the device.
    """

    __module__ = "memweir"
    __slots__ = ("__weakref__", "_buffer", "_layout")
    _buffer: Buffer
    _layout: Layout

    def __new__(
        cls,
        buffer: Buffer,
        dtype: object = "uint8",
        shape: Shape | None = None,
        *,
        offset: Size = 0,
        strides: Shape | None = None,
    ) -> View:
        if not isinstance(buffer, Buffer):
            raise TypeError(f"buffer must be a memweir.Buffer, not {type(buffer).__name__}")
        element, start = to_dtype(dtype), _native.parse_size(offset)
        room = max(buffer.size - start, 0)
        layout = make_layout(element, fill_shape(element, shape, room), strides)
        if start + layout.span > buffer.size:
            raise Error(
                f"the shape {layout.shape} of {element.name} needs {layout.span} bytes at offset "
                f"{start}, but the buffer has {buffer.size}",
                ErrorCode.OUT_OF_RANGE,
            )
        part = buffer.crop(start, layout.span)
        self = super().__new__(
            cls,
            part,
            element.buffer_format,
            element.size,
            layout.nbytes,
            layout.shape,
            layout.strides,
        )
        self._buffer, self._layout = part, layout
        if device_names.get(part._device_identity) == "cuda-pinned":
            _native.outlast_all_work(self)  # A consumer may copy from it on any stream.
        return self

    @property
    def dtype(self) -> str:
        """Its name in NumPy and PyTorch, as "float32" or "bfloat16"."""
        return self._layout.dtype.name

    @property
    def shape(self) -> tuple[int, ...]:
        return self._layout.shape

    @property
    def strides(self) -> tuple[int, ...]:
        """In bytes."""
        return self._layout.strides

    @property
    def nbytes(self) -> int:
        """The size of all its elements."""
        return self._layout.nbytes

    @property
    def address(self) -> int:
        """That of its first element, as the device sees it."""
        return self._buffer.address

    @property
    def read_only(self) -> bool:
        return self._buffer.read_only

    @property
    def buffer(self) -> Buffer:
        """A new crop over its bytes: to upload, download, record a use, or view them otherwise."""
        return self._buffer.crop()

    def __dlpack_device__(self) -> tuple[int, int]:
        if (ordinal := self._gpu_ordinal()) is not None:
            return _DLPACK_CUDA, ordinal
        if not self._buffer.mappable:
            raise BufferError(
                "DLPack cannot export the view: it is simulated or device-only memory"
            )
        return _DLPACK_CPU, 0  # Pinned memory too: PyTorch refuses DLPack's own code for that.

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> Any:
        device = self.__dlpack_device__()
        on_cpu = device[0] == _DLPACK_CPU
        if dl_device is not None and tuple(dl_device) != device:
            raise BufferError(
                f"the view is on DLPack's device {device}, and cannot move to {tuple(dl_device)}; "
                "use view.buffer.download()"
            )
        if copy and not on_cpu:
            raise BufferError("a view on a GPU is exported in place only; copy the imported array")
        versioned = max_version is not None and max_version[0] >= 1
        if self.read_only and not (versioned or copy):
            raise BufferError(
                "the view is read-only, which DLPack before 1.0 cannot say; copy it, or map the "
                "file with copy_on_write=True"
            )
        if not on_cpu:
            self._hand_to_stream(stream)
        elif stream not in (None, _UNKNOWN_STREAM):
            raise BufferError(f"the CPU has no streams, but stream={stream!r} was given")
        dtype = self._layout.dtype.dlpack
        return _native.to_dlpack(self, device, dtype, on_cpu, versioned, bool(copy))

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        if self._gpu_ordinal() is None:
            raise AttributeError("only a view on a CUDA GPU has __cuda_array_interface__")
        # The buffer's own stream may be destroyed before the consumer waits; the legacy one cannot.
        self._hand_to_stream(_LEGACY_STREAM)
        self._hand_to_stream(_UNKNOWN_STREAM)
        return {
            "version": 3,
            "shape": self.shape,
            "strides": None if self._layout.in_c_order else self.strides,
            "typestr": self._layout.dtype.typestr,
            "data": (self.address if self.nbytes else 0, self.read_only),
            "stream": _LEGACY_STREAM,
        }

    def _gpu_ordinal(self) -> int | None:
        name = device_names.get(self._buffer._device_identity, "")
        return int(name.removeprefix("cuda:")) if name.startswith("cuda:") else None

    def _hand_to_stream(self, stream: int | None) -> None:
        """The consumer's stream waits for the buffer's own, and the memory's reuse for both."""
        element = self._layout.dtype
        if self.nbytes and self.address % element.size:  # A kernel's fault would ruin the context.
            raise BufferError(f"the view is not aligned for {element.name}, so no GPU can use it")
        if stream == _UNKNOWN_STREAM:
            _native.outlast_all_work(self)
        elif stream is None or stream > 0:
            self._buffer.record_use(stream or _LEGACY_STREAM, wait=True)
        else:
            raise BufferError(f"stream={stream} names no CUDA stream; the legacy default one is 1")

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy comes here for what the buffer protocol cannot give it, such as bfloat16."""
        import numpy

        element = self._layout.dtype
        native: Any = element.name if element.buffer_format else _extended_numpy_type(element.name)
        data = memoryview(self._buffer.view())
        array = numpy.ndarray(self.shape, native, numpy.asarray(data), strides=self.strides)
        if copy is False and dtype is not None and dtype != array.dtype:
            raise ValueError(f"{self.dtype} cannot become {dtype} without a copy")
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __reduce__(self) -> tuple[Any, ...]:
        return _view_of, (self._buffer, self.dtype, self.shape, self.strides)

    def __copy__(self, *_: object) -> NoReturn:
        raise TypeError("cannot copy a memweir.View; copy an array that is made from it")

    __deepcopy__ = __copy__

    def __repr__(self) -> str:
        access = ", read-only" if self.read_only else ""
        return f"<memweir.View {self.dtype} {self.shape}, {format_size(self.nbytes)}{access}>"


def _view_of(buffer: Buffer, dtype: str, shape: Shape, strides: Shape) -> View:
    return View(buffer, dtype, shape, strides=strides)


def _extended_numpy_type(name: str) -> Any:
    try:
        return getattr(importlib.import_module("ml_dtypes"), name)
    except (ImportError, AttributeError):
        raise Error(
            f"NumPy has no {name}, and no ml_dtypes package that has it is installed; "
            "use DLPack, or view.buffer.view(...) for the bits",
            ErrorCode.UNAVAILABLE,
        ) from None
