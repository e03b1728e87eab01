"""One GPU's streams, memory and kernels: the only place that calls CuPy's CUDA interface."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any, Literal, TypeVar

import numpy as np

from gpumosaic.arguments import ArgumentError
from gpumosaic.arrays import Array, ceil_div
from gpumosaic.backends.cuda.kernel_source import kernel_source
from gpumosaic.machine.launcher import loaded_torch

Kernel = Callable[[tuple[int, int, int], tuple[int, int, int], tuple[Any, ...]], None]
Event = Any
Stream = Any
Memory = Any  # CuPy's MemoryPointer
# Each has a pool of its own. In a shared one a small array splits a freed batch, and the next needs the driver.
Purpose = Literal["work", "pages", "images", "labels"]
T = TypeVar("T")

ALIGNMENT = 256
WORK_SHARE, LABELS_SHARE = 1024, 16384  # of the GPU's memory, taken at once so that steady steps never need more
HIGH_PRIORITY = -1


def blocks(threads: Any, per_block: int) -> int:
    return ceil_div(int(threads), per_block)


def addresses_within(memory: Array, sizes: np.ndarray) -> np.ndarray:
    """Where pieces of these sizes start when they lie end to end in `memory`."""
    return (memory.data.ptr + sizes.cumsum() - sizes).astype(np.uint64)


def checked(name: str, array: Array, dtype: Any, *shape: int | None) -> Array:
    """A kernel sees only an address, so its launcher vouches for the rest. None stands for any length."""
    fits = len(array.shape) == len(shape) and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
    if array.dtype != dtype or not fits or not array.flags.c_contiguous:
        raise TypeError(
            f"{name} must be contiguous {np.dtype(dtype)} of shape {shape}, not {array.dtype} {array.shape}."
        )
    return array


@dataclass(frozen=True)
class _ForeignStream:
    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


@cache
def _memory_pools(cupy: Any) -> dict[str, Any]:
    """Apart from CuPy's default pool, so that closing a loader can empty them and leave the user's alone.

    All loaders share them for the life of the process: a pool that is dropped never frees the blocks that it had split.
    """
    return defaultdict(cupy.cuda.MemoryPool)


class Device:
    def __init__(self, index: int, stream: Any = None) -> None:
        import cupy

        self.xp, self.index = cupy, index
        self.dali_device: int | None = index
        self._pools, self._pinned = _memory_pools(cupy), cupy.cuda.PinnedMemoryPool()
        self._modules: dict[tuple[Any, ...], Any] = {}
        self._foreign: dict[int, Stream] = {}
        self._reserved: set[int] = set()
        self._last_stream: int | None = None
        self._given_stream = stream  # held, so that a stream which is known only by its pointer lives on
        with self._as_current() as device:
            self.total_memory = int(device.mem_info[1])
            # The background thread waits for this stream, which therefore must not queue behind the trainer's work.
            self._side_stream = cupy.cuda.Stream(non_blocking=True, priority=HIGH_PRIORITY)
            self._fixed_stream = None if stream is None else self._as_stream(stream)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy of a CuPy stream would destroy the stream a second time."""
        return type(self), (self.index,)

    def _as_current(self) -> AbstractContextManager[Any]:
        """A thread that had no GPU yet keeps this one: going "back" to GPU 0 would create a context there."""
        device = self.xp.cuda.Device(self.index)
        try:
            has_context = self.xp.cuda.driver.ctxGetCurrent()
        except self.xp.cuda.driver.CUDADriverError:  # the driver has not started yet
            has_context = False
        if not has_context:
            device.use()
        return device

    def _as_stream(self, stream: Any) -> Stream:
        if hasattr(stream, "__cuda_stream__"):
            stream = stream.__cuda_stream__()[1]
        pointer = getattr(stream, "cuda_stream", stream)
        if not isinstance(pointer, Integral):
            raise ArgumentError("stream", "a CuPy or torch stream, or the pointer of one", stream)
        if not pointer:
            return self.xp.cuda.Stream.null
        if (key := int(pointer)) not in self._foreign:
            self._foreign[key] = self.xp.cuda.Stream.from_external(_ForeignStream(key))
        return self._foreign[key]

    def _consumer_stream(self, current: Stream) -> Stream:
        if self._fixed_stream is not None:
            return self._fixed_stream
        torch = loaded_torch()
        if not current.ptr and torch and torch.cuda.is_initialized():
            return self._as_stream(torch.cuda.current_stream(self.index).cuda_stream)
        return current

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Put this thread's work on the side stream, which neither waits for the trainer nor holds it up."""
        with self._as_current(), self._side_stream, self.xp.cuda.using_allocator(self.malloc):
            self._reserve(self._side_stream, "work", WORK_SHARE)
            yield

    def in_foreground(self, work: Callable[[], T], after: Event, done: Event) -> tuple[T, Stream]:
        """Do `work` on the consumer's stream, behind `after`, and record its end in `done`.

        Memory allocated by it returns to that stream when it is dropped, so reads still queued there stay safe.
        """
        with self._as_current():
            current = self.xp.cuda.get_current_stream()
            stream = self._consumer_stream(current)
            stream.use()  # not `with`, whose end would undo the caller's own use()
            try:
                self._reserve(stream, "labels", LABELS_SHARE)
                stream.wait_event(after)
                if self._last_stream not in (None, stream.ptr):
                    stream.wait_event(done)  # recorded anew below, it must still cover what went to the other stream
                self._last_stream = stream.ptr
                result = work()
            finally:
                stream.record(done)
                current.use()
            if stream.ptr != current.ptr:
                current.wait_event(done)  # a DLPack export orders its reader behind CuPy's current stream only
        return result, stream

    def _reserve(self, stream: Stream, purpose: Purpose, share: int) -> None:
        if stream.ptr not in self._reserved:
            self._reserved.add(stream.ptr)
            self.malloc(self.total_memory // share, purpose)

    def event(self) -> Event:
        """A thread that waits for it sleeps rather than spins."""
        return self.xp.cuda.Event(block=True, disable_timing=True)

    def record(self) -> Event:
        """An event for the work queued so far."""
        return self.xp.cuda.get_current_stream().record(self.event())

    def kernel(self, file: str, name: str, **defines: object) -> Kernel:
        key = file, name, *defines.items()
        if key not in self._modules:
            module = self.xp.RawModule(code=kernel_source(file, **defines))
            self._modules[key] = module.get_function(name)
        return self._modules[key]

    def malloc(self, size: int, purpose: Purpose = "work") -> Memory:
        return self._taken_from(self._pools[purpose], size)

    def _taken_from(self, pool: Any, size: int) -> Memory:
        try:
            return pool.malloc(size)
        except MemoryError:
            self.release_idle_memory()
        return pool.malloc(size)

    def empty(self, shape: tuple[int, ...], dtype: Any, purpose: Purpose = "work") -> Array:
        return self.xp.ndarray(shape, dtype, self.malloc(math.prod(shape) * np.dtype(dtype).itemsize, purpose))

    def allocate(self, size: int) -> Array:
        """At least `size` bytes. Sizes are rounded up to four steps a doubling, so that freed blocks fit again."""
        step = 1 << max(size.bit_length() - 3, 0)
        return self.empty((ceil_div(size, step) * step,), np.uint8)

    def unpooled(self) -> AbstractContextManager[None]:
        """For arrays that any stream may read: the driver frees them only when the device is idle."""
        # A block of a pool that has been dropped goes straight back.
        return self.xp.cuda.using_allocator(lambda size: self._taken_from(self.xp.cuda.MemoryPool(), size))

    def pinned(self, size: int) -> np.ndarray:
        """Host memory that is reused once it is dropped."""
        return np.frombuffer(self._pinned.malloc(size), np.uint8, size)

    def upload_pinned(self, source: np.ndarray, room: int) -> Array:
        """Does not wait, so hold `source` until the copy is done. Equal `room` lets calls reuse each other's memory."""
        target = self.empty((room,), np.uint8)
        target.data.copy_from_host_async(source.ctypes.data, source.nbytes, self.xp.cuda.get_current_stream())
        return target

    def upload(self, *tables: np.ndarray) -> tuple[Array, list[int]]:
        """Copy contiguous tables in one transfer, without waiting. Returns their memory and each one's address."""
        offsets = [0]
        for table in tables:
            offsets.append(offsets[-1] + ceil_div(table.nbytes, 16) * 16)
        packed = np.empty(offsets[-1], np.uint8)
        for table, offset in zip(tables, offsets, strict=False):
            packed[offset : offset + table.nbytes] = table.reshape(-1).view(np.uint8)
        memory = self.xp.asarray(packed)
        return memory, [memory.data.ptr + offset for offset in offsets[:-1]]

    def download(self, array: Array) -> np.ndarray:
        """Waits for this thread's stream."""
        self.record().synchronize()  # the copy alone would spin on a core meanwhile
        return array.get()

    def finish_background(self) -> None:
        with self._as_current():
            self._side_stream.synchronize()

    def trim(self) -> None:
        with self._as_current():
            self._reserved.clear()
            for pool in (*self._pools.values(), self._pinned):
                pool.free_all_blocks()

    def release_idle_memory(self) -> None:
        """Ours, and what torch has cached but is not using."""
        for pool in list(self._pools.values()):
            pool.free_all_blocks()
        if (torch := loaded_torch()) and torch.cuda.is_initialized():
            torch.cuda.empty_cache()
