"""One GPU's streams, memory and kernels: the only place that calls CuPy's CUDA interface."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cache
from numbers import Integral
from typing import Any

import numpy as np

from gpumosaic.arguments import ArgumentError
from gpumosaic.arrays import Array
from gpumosaic.backends.cuda.kernel_source import kernel_source
from gpumosaic.machine.launcher import loaded_torch

Kernel = Callable[[tuple[int, int, int], tuple[int, int, int], tuple[Any, ...]], None]
Event = Any


def blocks(threads: Any, per_block: int) -> int:
    return -(-int(threads) // per_block)


def addresses_within(memory: Array, sizes: np.ndarray) -> np.ndarray:
    """Where pieces of these sizes start when they lie end to end in `memory`."""
    return (memory.data.ptr + sizes.cumsum() - sizes).astype(np.uint64)


@dataclass(frozen=True)
class _ForeignStream:
    pointer: int

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.pointer


@cache
def _memory_pool(cupy: Any) -> Any:
    """Apart from CuPy's default pool, so that closing a loader can empty it and leave the user's alone.

    All loaders share it for the life of the process: a pool that is dropped never frees the blocks that it had split.
    """
    return cupy.cuda.MemoryPool()


class Device:
    def __init__(self, index: int, stream: Any = None) -> None:
        import cupy

        self.xp, self.index = cupy, index
        self.dali_device: int | None = index
        self._memory = _memory_pool(cupy)
        self._modules: dict[tuple[Any, ...], Any] = {}
        self._foreign: dict[int, Any] = {}
        self._given_stream = stream  # held, so that a stream which is known only by its pointer lives on
        with self._as_current():
            self._side_stream = cupy.cuda.Stream(non_blocking=True)
            self._fixed_stream = None if stream is None else self._as_stream(stream)

    def _as_current(self) -> AbstractContextManager[Any]:
        """A thread that had no GPU yet keeps this one: going "back" to GPU 0 would create a context there."""
        device = self.xp.cuda.Device(self.index)
        if not self.xp.cuda.driver.ctxGetCurrent():
            device.use()
        return device

    def _as_stream(self, stream: Any) -> Any:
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

    def _consumer_stream(self, current: Any) -> Any:
        if self._fixed_stream is not None:
            return self._fixed_stream
        torch = loaded_torch()
        if not current.ptr and torch and torch.cuda.is_initialized():
            return self._as_stream(torch.cuda.current_stream(self.index).cuda_stream)
        return current

    @contextmanager
    def in_background(self) -> Iterator[None]:
        """Put this thread's work on the side stream, which neither waits for the trainer nor holds it up."""
        cuda = self.xp.cuda
        with self._as_current(), self._side_stream, cuda.using_allocator(self._memory.malloc):
            yield

    @contextmanager
    def in_foreground(self, after: Event, on_queued: Callable[[Event], None]) -> Iterator[None]:
        """Put work on the consumer's stream, behind `after`. `on_queued` gets the event that marks its end.

        Memory allocated here returns to that stream when it is dropped, so reads still queued there stay safe.
        """
        cuda = self.xp.cuda
        with self._as_current():
            current = cuda.get_current_stream()
            stream = self._consumer_stream(current)
            with stream, cuda.using_allocator(self._memory.malloc):
                stream.wait_event(after)
                try:
                    yield
                finally:
                    on_queued(done := self.record())
            if stream.ptr != current.ptr:
                current.wait_event(done)  # a DLPack export orders its reader behind CuPy's current stream only

    def record(self) -> Event:
        """An event for the work queued so far. A thread that waits for it sleeps rather than spins."""
        return self.xp.cuda.get_current_stream().record(self.xp.cuda.Event(block=True, disable_timing=True))

    def kernel(self, file: str, name: str, **defines: object) -> Kernel:
        key = file, name, *defines.items()
        if key not in self._modules:
            module = self.xp.RawModule(code=kernel_source(file, **defines))
            self._modules[key] = module.get_function(name)
        return self._modules[key]

    def allocate(self, size: int) -> Array:
        """At least `size` bytes. Sizes are rounded up to eight steps a doubling, so that freed blocks fit again."""
        step = 1 << max(size.bit_length() - 4, 0)
        return self.xp.empty(blocks(size, step) * step, np.uint8)

    def upload(self, *tables: np.ndarray) -> tuple[Array, list[np.uint64]]:
        """Copy contiguous tables in one transfer, without waiting. Returns their memory and each one's address."""
        memory = self.xp.asarray(np.concatenate([table.reshape(-1).view(np.uint8) for table in tables]))
        return memory, list(addresses_within(memory, np.array([table.nbytes for table in tables])))

    def total_memory(self) -> int:
        with self._as_current() as device:
            return int(device.mem_info[1])

    def finish_background(self) -> None:
        with self._as_current():
            self._side_stream.synchronize()

    def trim(self) -> None:
        with self._as_current():
            self._memory.free_all_blocks()
