"""What the two ways from a file into the pool have in common."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpumosaic.backends.cuda.device import Memory
from gpumosaic.images.headers import ImageError

CALL_IMAGES = 64  # enough to keep the JPEG hardware busy; larger calls only take more memory


@dataclass(eq=False)
class CudaBlock:
    """Its handles are device addresses."""

    handles: np.ndarray
    pages: list[Memory]
    finisher: Callable[["CudaBlock"], None]
    unfinished: dict["Route", int] = field(default_factory=dict)  # images that each route still has
    failures: dict[int, ImageError] = field(default_factory=dict)

    def finish(self) -> dict[int, ImageError]:
        self.finisher(self)
        return self.failures


class Job(NamedTuple):
    block: CudaBlock
    image: int  # dataset index
    address: int
    alone: bool = False  # it is suspected of failing its call


class Route(ABC):
    """Jobs wait, run in calls of many at a time, and are collected in the order in which their calls began."""

    def __init__(self, image_bytes: np.ndarray, call_bytes: int) -> None:
        self._image_bytes, self._call_bytes = image_bytes, call_bytes
        self._waiting: deque[Job] = deque()

    def add(self, job: Job) -> None:
        job.block.unfinished[self] = job.block.unfinished.get(self, 0) + 1
        self._waiting.append(job)

    def _done(self, job: Job) -> None:
        job.block.unfinished[self] -= 1

    def _call_length(self) -> int:
        """How many of the waiting jobs fit in one call. A single larger image goes alone."""
        room, length = self._call_bytes, 0
        for job in self._waiting:
            room -= self._image_bytes[job.image]
            if length and (length == CALL_IMAGES or room < 0 or job.alone or self._waiting[0].alone):
                break
            length += 1
        return length

    def _next_call(self, length: int) -> list[Job]:
        return [self._waiting.popleft() for _ in range(length)]

    @abstractmethod
    def start_calls(self) -> None: ...

    @abstractmethod
    def collect(self) -> None:
        """Wait for the oldest call, and queue its copy into the pool. Some job must be unfinished."""

    @abstractmethod
    def cancel(self) -> None:
        """Forget every job. The side stream is idle."""
