"""Which decoded images are kept, for how long."""

import weakref
from collections import deque
from dataclasses import dataclass

import numpy as np

from gpumosaic.backends.base import Backend, Block
from gpumosaic.plan.records import NO_SOURCE

ABSENT, FOR_EVER = -1, np.iinfo(np.int64).max


@dataclass(frozen=True)
class Lease:
    """One step's sources. Holding the lease keeps them in memory, whatever the pool does meanwhile."""

    handles: np.ndarray
    blocks: list[Block]
    issued: int  # blocks up to this number must be finished before the step is rendered


class Pool:
    """An image that a step needs is decoded unless it is here, and then stays for `reach` more steps.

    That is as long as it can be asked for as a partner, so no main image costs more than one decode. The cache is the
    first images of the dataset that fit its budget: under a permutation any fixed subset does as well, and LRU never
    hits.
    """

    def __init__(self, backend: Backend, reach: int, cache_bytes: int) -> None:
        self._backend, self.reach = backend, reach
        self._bytes = backend.stored_bytes()
        self._cached_images = int(self._bytes.cumsum().searchsorted(cache_bytes, side="right"))
        self._handles = np.zeros(len(self._bytes) + 1, backend.handle_dtype)  # the last one answers NO_SOURCE
        self._last_step = np.full(len(self._bytes) + 1, ABSENT)
        self._last_step[NO_SOURCE] = FOR_EVER
        self._window: deque[tuple[int, np.ndarray, Block]] = deque()
        self._cache: list[Block] = []
        self._unfinished: deque[tuple[int, Block]] = deque()
        self._issued = 0
        self._alive: dict[int, int] = {}
        self.tried = np.zeros(len(self._bytes), bool)
        self.decodes = 0

    @property
    def held_bytes(self) -> int:
        return sum(self._alive.copy().values())

    @property
    def cache_bytes(self) -> int:
        """What the cache holds when it is full."""
        return int(self._bytes[: self._cached_images].sum())

    def bound(self, images: int) -> int:
        """The most that the cache and this many other images can take."""
        return self.cache_bytes + images * int(self._bytes[self._cached_images :].max(initial=0))

    def lease(self, step: int, sources: np.ndarray) -> Lease:
        missing = sources[self._last_step[sources] < step]
        if len(missing):
            missing = np.unique(missing)
            cached, passing = np.split(missing, [missing.searchsorted(self._cached_images)])
            if len(cached):
                self._cache.append(self._decode(cached, FOR_EVER))
            if len(passing):
                self._window.append((step + self.reach, passing, self._decode(passing, step + self.reach)))
        blocks = [block for last_step, _, block in self._window if last_step >= step]
        return Lease(self._handles[sources], blocks, self._issued)

    def _decode(self, indices: np.ndarray, last_step: int) -> Block:
        block = self._backend.decode(indices)
        self._handles[indices], self._last_step[indices], self.tried[indices] = block.handles, last_step, True
        self.decodes += len(indices)
        self._issued += 1
        self._unfinished.append((self._issued, block))
        self._alive[self._issued] = int(self._bytes[indices].sum())
        weakref.finalize(block, self._alive.pop, self._issued).atexit = False
        return block

    def settle(self, lease: Lease) -> dict[int, str]:
        """Wait for the lease's images. Returns the failures met on the way, which may be those of other steps."""
        failures: dict[int, str] = {}
        while self._unfinished and self._unfinished[0][0] <= lease.issued:
            failures |= self._unfinished[0][1].finish()
            self._unfinished.popleft()
        return failures

    def expire(self, step: int) -> None:
        """Let go of what no step from this one on can use."""
        while self._window and self._window[0][0] < step:
            self._forget(*self._window.popleft()[:2])

    def _forget(self, last_step: int, indices: np.ndarray) -> None:
        gone = indices[self._last_step[indices] <= last_step]
        self._handles[gone], self._last_step[gone] = 0, ABSENT

    def clear_window(self) -> None:
        """For a jump to another step. Decodes under way are still settled by the next lease."""
        while self._window:
            self._forget(*self._window.pop()[:2])

    def clear(self) -> None:
        self._handles[:-1], self._last_step[:-1] = 0, ABSENT
        self._window.clear()
        self._cache.clear()
        self._unfinished.clear()

    def stop_caching(self) -> None:
        self._cached_images = 0
