"""The few array operations that NumPy, CuPy, torch and JAX spell differently.

A library is only ever looked up from one of its own arrays, so none is imported here.
"""

import math
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

Array = Any  # of NumPy, CuPy, torch or JAX
ALIGNMENT = 64  # JAX copies a host array that is aligned less
_ARRAY_TYPES = (("cupy", "ndarray"), ("torch", "Tensor"), ("jax", "Array"))


def to_host(array: Array) -> np.ndarray:
    return array if isinstance(array, np.ndarray) else array.get()


def ceil_div(dividend: Any, divisor: Any) -> Any:
    return (dividend + divisor - 1) // divisor


def corners_of(boxes: Array) -> Array:
    """cx, cy, w, h on the last axis as x0, y0, x1, y1."""
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    return module_of(boxes).concatenate([centre - half, centre + half], axis=-1)


def library_of(array: Array) -> str:
    if not isinstance(array, np.ndarray):
        for library, type_name in _ARRAY_TYPES:
            if isinstance(array, getattr(sys.modules.get(library), type_name, ())):
                return library
    return "numpy"


def module_of(array: Array) -> Any:
    library = library_of(array)
    return sys.modules["jax.numpy" if library == "jax" else library]


def device_name(array: Array) -> str:
    if library_of(array) == "numpy":
        return "cpu"
    return f"cuda:{array.device.id}" if library_of(array) == "cupy" else str(array.device)


def as_dtype(array: Array, dtype: str) -> Array:
    return array.to(getattr(module_of(array), dtype)) if library_of(array) == "torch" else array.astype(dtype)


def beside(array: Array, table: np.ndarray) -> Array:
    """A host table in the library and on the device of `array`, sent without waiting. CuPy needs `working_on`."""
    xp = module_of(array)
    if library_of(array) == "torch":
        return xp.from_numpy(table).to(array.device, non_blocking=True)
    return xp.asarray(table)


def padded_rows(array: Array, rows: int) -> Array:
    """(N, M, K) as (N, rows, K), with zeros added."""
    xp, missing = module_of(array), rows - array.shape[1]
    if library_of(array) == "torch":
        return xp.nn.functional.pad(array, (0, 0, 0, missing))
    return xp.pad(array, ((0, 0), (0, missing), (0, 0)))


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    size = math.prod(shape) * np.dtype(dtype).itemsize
    raw = np.empty(size + ALIGNMENT, np.uint8)
    return np.ndarray(shape, dtype, raw.data, -raw.ctypes.data % ALIGNMENT)


def shareable_copy(array: np.ndarray) -> np.ndarray:
    """A copy that every framework can take as it lies."""
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def current_stream(array: Array) -> Any:
    """The stream that CuPy's work on `array` now goes to; None for other libraries."""
    return sys.modules["cupy"].cuda.get_current_stream(array.device.id) if library_of(array) == "cupy" else None


@contextmanager
def working_on(array: Array, stream: Any = None) -> Iterator[None]:
    """Make a CuPy array's device current, and `stream` too, in order with the caller's own stream on both sides.

    CuPy runs operations on the current device and stream, whichever wrote the array. Its DLPack export likewise makes
    the reader wait for the current stream only.
    """
    if library_of(array) != "cupy":
        yield
        return
    with array.device:
        callers = current_stream(array)
        if stream is None or stream.ptr == callers.ptr:
            yield
            return
        stream.wait_event(callers.record())
        stream.use()  # not `with`, whose end would undo the caller's own use()
        try:
            yield
        finally:
            callers.use()
        callers.wait_event(stream.record())
