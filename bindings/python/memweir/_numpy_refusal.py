"""Finds the cause of a MemoryError that NumPy has worded."""

import math

from memweir import _native
from memweir._errors import Error, OutOfMemoryError


def explain_memory_error(error: BaseException | None) -> Error | None:
    """The pool's latest refusal to NumPy, if `error` can have come from it. It is given once."""
    refusal = _native.take_numpy_refusal()
    if not isinstance(error, MemoryError) or isinstance(error, Error):
        return None
    shape, dtype = getattr(error, "shape", None), getattr(error, "dtype", None)
    if isinstance(refusal, OutOfMemoryError) and shape is not None and dtype is not None:
        wanted = max(math.prod(shape) * dtype.itemsize, 1)
        if wanted != refusal.details.requested_bytes:
            return None
    return refusal
