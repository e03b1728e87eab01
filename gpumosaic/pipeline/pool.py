"""The window of decoded images."""

import math
import weakref
from collections import deque
from dataclasses import dataclass

import numpy as np

from gpumosaic.backends.base import Backend, Block
from gpumosaic.images.headers import ImageError
from gpumosaic.plan import NO_SOURCE

ABSENT, FOR_EVER = -1, np.iinfo(np.int64).max


@dataclass(frozen=True)
class Lease:
    """The sources of some steps. Holding the lease keeps them in memory, whatever the pool does meanwhile."""

    handles: np.ndarray
    blocks: list[Block]
    cache: list[Block]
    issued: int  # blocks up to this number must be finished before the steps are rendered


class Pool:
    """An image that a step needs is decoded unless it is here, and then stays for `reach` more steps.

    That is as long as it can be asked for as a partner, so no main image costs more than one decode. Images that
    `cached` marks stay for good.
    """

    def __init__(self, backend: Backend, cached: np.ndarray) -> None:
        self._backend, self._cached, self.reach = backend, cached, 0
        self._bytes = backend.stored_bytes()
        self._handles = np.zeros(len(self._bytes) + 1, backend.handle_dtype)  # the last one answers NO_SOURCE
        self._last_step = np.full(len(self._bytes) + 1, ABSENT)
        self._last_step[NO_SOURCE] = FOR_EVER
        self._window: list[tuple[int, np.ndarray, Block]] = []
        self._cache: list[Block] = []
        self._unfinished: deque[tuple[int, Block]] = deque()
        self._issued = self._bytes_in_cache = 0
        self._passing: list[tuple[weakref.ref[Block], int]] = []  # with their bytes
        self.tried = np.zeros(len(self._bytes), bool)
        self.decodes = 0

    @property
    def held_bytes(self) -> int:
        return self._bytes_in_cache + sum(size for block, size in self._passing if block() is not None)

    @property
    def cache_bytes(self) -> int:
        """What the cache holds when it is full."""
        return int(self._bytes[self._cached].sum())

    def bound(self, images: int) -> int:
        """The most that the cache and this many other images can take."""
        return self.cache_bytes + images * int(self._bytes[~self._cached].max(initial=0))

    def has_cached(self, sources: np.ndarray) -> bool:
        return bool(self._cache) and bool((self._last_step[sources] == FOR_EVER).all())

    def lease(self, steps: range, sources: np.ndarray) -> Lease:
        missing = sources[self._last_step[sources] < steps[0]]
        if len(missing):
            missing = np.unique(missing)
            lasting, passing = missing[self._cached[missing]], missing[~self._cached[missing]]
            if len(lasting):
                self._cache.append(self._decode(lasting, FOR_EVER))
                self._bytes_in_cache += int(self._bytes[lasting].sum())
            if len(passing):
                block = self._decode(passing, last_step := steps[-1] + self.reach)
                self._window.append((last_step, passing, block))
                alive = [entry for entry in self._passing if entry[0]() is not None]
                self._passing = [*alive, (weakref.ref(block), int(self._bytes[passing].sum()))]
        blocks = [block for last_step, _, block in self._window if last_step >= steps[0]]
        return Lease(self._handles[sources], blocks, self._cache, self._issued)

    def _decode(self, indices: np.ndarray, last_step: int) -> Block:
        block = self._backend.decode(indices, lasting=last_step == FOR_EVER)
        self._handles[indices], self._last_step[indices], self.tried[indices] = block.handles, last_step, True
        self.decodes += len(indices)
        self._issued += 1
        self._unfinished.append((self._issued, block))
        return block

    def settle(self, lease: Lease) -> dict[int, ImageError]:
        """Wait for the lease's images. Returns the failures met on the way, which may be those of other steps.

        After a failure every lease is void, and an image that is asked for again is decoded again.
        """
        failures: dict[int, ImageError] = {}
        while self._unfinished and self._unfinished[0][0] <= lease.issued:
            failures |= self._unfinished[0][1].finish()
            self._unfinished.popleft()
        if failures:
            failed = np.array(list(failures))
            self._bytes_in_cache -= int(self._bytes[failed[self._last_step[failed] == FOR_EVER]].sum())
            self._handles[failed], self._last_step[failed] = 0, ABSENT
        return failures

    def keep_only(self, first: int, stop: float = math.inf) -> None:
        """Let go of the window's images but those whose last step is from `first` up to `stop`.

        Decodes under way are still settled by the next lease.
        """
        for last_step, indices, _ in self._window:
            if not first <= last_step < stop:
                self._handles[gone := indices[self._last_step[indices] == last_step]] = 0
                self._last_step[gone] = ABSENT
        self._window = [entry for entry in self._window if first <= entry[0] < stop]

    def clear(self) -> None:
        self._handles[:-1], self._last_step[:-1], self._bytes_in_cache = 0, ABSENT, 0
        self._window.clear()
        self._cache = []  # leases hold the old one
        self._unfinished.clear()

    def stop_caching(self) -> None:
        self.clear()
        self._cached = np.zeros_like(self._cached)
