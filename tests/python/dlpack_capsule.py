"""A DLPack consumer, written from the specification with ctypes."""

import ctypes
from ctypes import POINTER, c_char_p, c_int32, c_int64, c_uint32, c_uint64, c_void_p, py_object


class Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Unversioned(ctypes.Structure):
    _fields_ = (("tensor", Tensor), ("context", c_void_p), ("deleter", c_void_p))


class Versioned(ctypes.Structure):
    _fields_ = (
        ("version", c_uint32 * 2),
        ("context", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", Tensor),
    )


def _python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


_get_name = _python_function("PyCapsule_GetName", c_char_p, py_object)
_set_name = _python_function("PyCapsule_SetName", ctypes.c_int, py_object, c_char_p)
_get_pointer = _python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
_KINDS = {
    b"dltensor": (Unversioned, b"used_dltensor"),
    b"dltensor_versioned": (Versioned, b"used_dltensor_versioned"),
}


def consume(capsule):
    """Takes the tensor over. The caller must `delete` it."""
    name = _get_name(capsule)
    struct, used_name = _KINDS[name]
    managed = struct.from_address(_get_pointer(capsule, name))
    _set_name(capsule, used_name)
    return managed


def delete(managed):
    """Without the GIL."""
    ctypes.CFUNCTYPE(None, c_void_p)(managed.deleter)(ctypes.addressof(managed))
