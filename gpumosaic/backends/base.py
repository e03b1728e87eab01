"""What the pipeline asks of a back end."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.sources import Sources
from gpumosaic.images.headers import ImageError
from gpumosaic.labels.masks import Filler
from gpumosaic.labels.outlines import Fitter, Shapes
from gpumosaic.labels.packing import Packed
from gpumosaic.labels.table import Labels, Rings
from gpumosaic.machine.threads import Workers
from gpumosaic.plan import Plan

MOST_IMAGES_PER_TASK = 8  # handing a task to a thread costs as much as rendering a thumbnail
STUCK_SECONDS = 3  # a read that has taken this long is not waited for when the loader closes


def without_traceback(error: ImageError) -> ImageError:
    """Its frames would hold the images that were being decoded."""
    return type(error)(*error.args)


class Block(Protocol):
    """Images that were asked for together. They keep their memory for as long as the block is held."""

    handles: np.ndarray  # what the renderer needs to find each image; known at once

    def finish(self) -> dict[int, ImageError]:
        """Wait until the images can be rendered. Returns the error of each dataset index that failed."""


class Scene(NamedTuple):
    """What the renderers need of a chunk."""

    plan: Plan  # in the pixels of the shrunk sources
    stencils: Shapes  # on the host, one for each of the plan's pasted objects
    rings: Rings | None  # on the device
    labels: Packed

    def stencils_of(self, start: int, stop: int) -> Shapes:
        """Those that go with `plan.part(start, stop)`."""
        rows = slice(*self.plan.pasted["image"].searchsorted([start, stop]))
        return Shapes(self.stencils.views[rows], self.stencils.rows[rows])


class Request(NamedTuple):
    """One batch of a scene."""

    rows: slice
    size: tuple[int, int]
    place: int  # among the scene's steps


class Rendered(NamedTuple):
    arrays: dict[str, Array]  # "images" and the labels, all the holder's own
    stream: Any = None  # the CuPy stream that wrote them


class Backend(ABC):
    """One background thread makes the calls inside `working()`, but for figures and where one says otherwise."""

    xp: Any  # the array module
    handle_dtype: Any
    fit_outlines: Fitter
    fill_masks: Filler
    chunk_images: int  # how many images to plan at a time
    stretch_images: int  # how many to prepare at a time, at least
    images_ahead: int  # how many to keep in the decoder's queue
    stretches_in_flight: int  # that may hold their sources after they were handed over
    renders_ahead: bool  # a render begins in `prepare`, and the consumer only waits for it

    def __init__(self, sources: Sources, threads: int) -> None:
        self.sources = sources
        self._workers = Workers(threads, MOST_IMAGES_PER_TASK, sources.reads.report_stalled)

    @abstractmethod
    def stored_bytes(self) -> np.ndarray:
        """The memory that each dataset image takes in the pool."""

    @abstractmethod
    def cache_room(self) -> int:
        """The device's memory in bytes, or this process's part of it."""

    @abstractmethod
    def working(self) -> AbstractContextManager[Any]: ...

    @abstractmethod
    def on_device(self, labels: Labels) -> Labels: ...

    @abstractmethod
    def decode(self, indices: np.ndarray, lasting: bool) -> Block:
        """Start to decode these dataset images, which are `lasting` if they are for the cache."""

    @abstractmethod
    def prepare(
        self, scene: Scene, requests: Sequence[Request], handles: np.ndarray, keep: Any
    ) -> list[Callable[[], Rendered]]:
        """Do ahead what can be done of consecutive batches. The consumer calls each result, on its own thread.

        `handles` is shaped as the tiles of those batches. `keep` is held until the device is done with them.
        """

    def rest(self) -> None:  # noqa: B027
        """Return only when nothing more will reach the device until the next call."""

    @abstractmethod
    def trim(self) -> None:
        """Forget every unfinished block, and return unused memory."""

    def is_stuck(self) -> bool:
        return self.sources.reads.any_longer_than(STUCK_SECONDS)

    def abandon(self) -> None:
        """From any thread: end every wait for the workers."""
        self._workers.abandon()

    def disown(self) -> None:  # noqa: B027
        """From any thread, once the background thread is stuck: let the process end without it."""

    def close(self) -> None:
        self._workers.close(self.is_stuck)
