"""The loader that users iterate: arguments, epochs and position."""

import atexit
import os
import threading
import time
import warnings
import weakref
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from gpumosaic.arguments import ArgumentError, number, switch, whole
from gpumosaic.backends.base import Backend
from gpumosaic.backends.cpu import CpuBackend
from gpumosaic.backends.sources import Sources
from gpumosaic.batch.batch import Batch
from gpumosaic.datasets import Dataset, Problem, open_dataset
from gpumosaic.errors import DatasetError
from gpumosaic.loader.position import Position
from gpumosaic.loader.state import State
from gpumosaic.machine import launcher
from gpumosaic.machine.devices import resolve_device
from gpumosaic.machine.threads import THREAD_PREFIX
from gpumosaic.pipeline.cache import cache_budget
from gpumosaic.pipeline.failures import Failures
from gpumosaic.pipeline.feed import Feed
from gpumosaic.plan.output import OutputFormat
from gpumosaic.recipes import Recipe
from gpumosaic.sampling.sampler import Sampler

MAX_BATCH = 8192
MAX_WINDOW = 1024
GPU_THREADS = 8  # the default at most: the rest of the cores are the trainer's


@dataclass(frozen=True)
class Stats:
    """Totals since the first batch was asked for. Times are in seconds."""

    batches: int = 0
    images: int = 0
    decodes: int = 0  # includes those made ahead
    waited: float = 0.0  # inside next()
    elapsed: float = 0.0  # until the latest batch was handed over

    def __str__(self) -> str:
        return f"{self.images:,} images in {self.elapsed:.1f} s, of which {self.waited:.1f} s waiting for data"


def _close_dropped(feed: Feed) -> None:
    # The garbage collector may run on one of the feed's own threads, which cannot wait for itself.
    if threading.current_thread().name.startswith(THREAD_PREFIX):
        threading.Thread(target=feed.close).start()
    else:
        feed.close()


def default_threads(device: str) -> int:
    return launcher.usable_cores() if device == "cpu" else min(launcher.usable_cores(), GPU_THREADS)


def _checked_recipe(recipe: Any) -> Recipe:
    if not isinstance(recipe, Recipe):
        raise ArgumentError("recipe", "a recipe such as gm.Darknet(size=608)", recipe)
    return recipe


def _given_shard(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The launcher supplies a missing half only if it agrees with the other: a guess would repeat images."""
    found_rank, found_size = launcher.rank_and_world_size()
    world_size = whole("world_size", found_size if world_size is None else world_size, 1)
    if rank is None and world_size in (1, found_size):
        rank = found_rank % world_size
    return whole("rank", rank, high=world_size - 1), world_size


def _within_classes(data: Dataset, classes: int | None, strict: bool) -> tuple[Dataset, list[Problem]]:
    """Drop the boxes that a network with this many classes cannot learn, as darknet does."""
    if classes is None or not len(beyond := np.flatnonzero(data.classes >= classes)):
        return data, []
    cause = f"has a box whose class is not below the recipe's classes={classes}, so the box is left out"
    problems = [Problem(data.paths[i], cause) for i in np.unique(data.box_starts.searchsorted(beyond, "right") - 1)]
    summary = f"{len(beyond)} boxes have a class of {classes} or more, but the recipe has classes={classes}"
    if strict or len(beyond) == len(data.classes):
        raise DatasetError(f"{summary}: raise it in the cfg.")
    warnings.warn(f"{summary}; they are left out (see loader.problems).", stacklevel=3)
    return data.keep_boxes(data.classes < classes), problems


class Loader:
    """Batches of augmented images with their boxes. One loop is one epoch; docs/loader.md has the arguments."""

    def __init__(
        self,
        data: Dataset | str | os.PathLike[str],
        recipe: Recipe,
        batch_size: int = 64,
        *,
        seed: int = 0,
        device: Any = "auto",
        dtype: str = "float32",
        layout: str = "nchw",
        mean: Any = None,
        std: Any = None,
        threads: int | None = None,
        prefetch: int = 2,
        cache: bool | int | str = False,
        window: int | None = 8,
        shrink: bool = True,
        rank: int | None = None,
        world_size: int | None = None,
        strict: bool = False,
        stream: Any = None,
        deterministic: bool = False,
        hw_decoder_load: float = 0.65,
    ) -> None:
        self.recipe = _checked_recipe(recipe)
        self.batch_size = whole("batch_size", batch_size, 1, MAX_BATCH)
        self.seed = whole("seed", seed, high=2**64 - 1)
        self.window = None if window is None else whole("window", window, 1, MAX_WINDOW)
        self._output = OutputFormat.of(dtype, layout, recipe.channels, mean, std)
        self._threads = None if threads is None else whole("threads", threads, 1, 1024)
        self._prefetch, self._shrink = whole("prefetch", prefetch, 1, 1024), switch("shrink", shrink)
        self._hw_decoder_load = number("hw_decoder_load", hw_decoder_load, high=1) * (not deterministic)
        self._cache, self._stream = cache, stream
        cache_budget(cache, 0)
        self._shard: tuple[int, int] | None = None
        if rank is not None or world_size is not None:
            self._shard = _given_shard(rank, world_size)
        self._device = device
        resolve_device(device)

        if not isinstance(data, Dataset | str | os.PathLike):
            raise ArgumentError("data", "a Dataset or the path of one", type(data))
        data = data if isinstance(data, Dataset) else open_dataset(data, strict=strict)
        if not len(data):
            raise DatasetError("The dataset has no images.")
        if strict and data.problems:
            raise DatasetError(str(data.problems[0]))
        self.data, self._class_problems = _within_classes(data, getattr(recipe, "classes", None), strict)
        self._failures = Failures(self.data, strict)
        self._sampler()

        self._position = Position()
        self._feed: Feed | None = None
        self._closed = False
        self._stats, self._started = Stats(), 0.0

    # Until the first batch these are looked up anew, since Lightning starts its launcher after the loader is made.
    @property
    def device(self) -> str:
        return resolve_device(self._device)

    @property
    def rank(self) -> int:
        return self._rank_and_world_size()[0]

    @property
    def world_size(self) -> int:
        return self._rank_and_world_size()[1]

    def _rank_and_world_size(self) -> tuple[int, int]:
        return self._shard or ((0, 1) if self.recipe.selection.in_order else launcher.rank_and_world_size())

    def _sampler(self) -> Sampler:
        (rank, world_size), selection, size = self._rank_and_world_size(), self.recipe.selection, self.batch_size
        if size % selection.group:
            group = "a track group (mini_batch * time_steps)" if selection.timelines else "a contrastive pair"
            raise ArgumentError(
                "batch_size", f"a multiple of {selection.group}, to keep {group} whole on each GPU", size
            )
        columns = range(rank * size, (rank + 1) * size)
        return Sampler(selection, len(self.data), self.seed, size * world_size, columns, self.window)

    def __len__(self) -> int:
        sampler = self._sampler()
        skipped = sampler.columns.start if sampler.selection.in_order else 0
        return max(0, -(-(sampler.images - skipped) // sampler.global_batch))

    def __iter__(self) -> Iterator[Batch]:
        return filter(len, self.steps())

    def start(self) -> None:
        """Begin to decode the next loop's first batches now. Without this call, the first next() does."""
        sampler = self._sampler()
        epoch, step = self._position.next_loop()
        self._opened().aim(epoch * sampler.steps_per_epoch + step, self.recipe, sampler)

    def steps(self) -> Iterator[Batch]:
        """As iterating, but with a batch for every step: an empty one where an evaluation has no image left for it."""
        feed, sampler, recipe = self._opened(), self._sampler(), self.recipe
        self._started = self._started or time.perf_counter()
        for step in self._position.loop(sampler.steps_per_epoch):
            asked = time.perf_counter()
            if recipe is not self.recipe:
                sampler, recipe = self._sampler(), self.recipe
            batch = feed.take(step, recipe, sampler)
            self._position.advance()
            self._count(len(batch), asked)
            yield batch
            del batch  # so that its memory can serve the next

    def _count(self, images: int, asked: float) -> None:
        now, before = time.perf_counter(), self._stats
        waited = before.waited + now - asked
        self._stats = Stats(before.batches + bool(images), before.images + images, 0, waited, now - self._started)

    def _opened(self) -> Feed:
        if self._closed:
            raise RuntimeError("The loader is closed.")
        if self._feed is None or self._feed.inherited:
            self._shard, self._device = self._rank_and_world_size(), self.device
            reduction = self.recipe.reduction(self.data.sizes) if self._shrink else np.ones_like(self.data.sizes)
            sources = Sources.of(self.data, reduction, self.recipe.channels == 1)
            backend = self._backend(sources)
            budget = cache_budget(self._cache, backend.cache_room())
            self._feed = Feed(backend, sources, self._failures, self._output.layout, budget, self._prefetch)
            self._finalizer = weakref.finalize(self, _close_dropped, self._feed)
            atexit.register(self._finalizer)  # the latest hook runs first, so the threads stop before DALI shuts down
        return self._feed

    def _backend(self, sources: Sources) -> Backend:
        threads = self._threads or default_threads(self._device)
        if self._device == "cpu":
            return CpuBackend(sources, self._output, threads)
        from gpumosaic.backends.cuda import CudaBackend, Device

        device = Device(int(self._device.removeprefix("cuda:")), self._stream)
        largest = self.recipe.largest_size
        return CudaBackend(device, sources, self._output, threads, self.batch_size, largest, self._hw_decoder_load)

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, from its start. A position just restored within it is kept."""
        self._position.set_epoch(whole("epoch", epoch, high=2**31 - 1))

    # Lightning names the epoch through `sampler.set_epoch`, and where it finds a sampler it reads `batch_sampler`.
    batch_sampler = None

    @property
    def sampler(self) -> Self:
        return self

    def set_recipe(self, recipe: Recipe) -> None:
        """Go on with other settings, from the next batch. The position and the cache stay."""
        old, new = self.recipe, _checked_recipe(recipe)
        kept = [(type(r), r.largest_size, r.channels, r.selection.group) for r in (old, new)]
        if kept[0] != kept[1] or any(getattr(old, n, 0) != getattr(new, n, 0) for n in ("classes", "letter_box")):
            raise ValueError(
                "A recipe of another kind, size, channels, classes, letter_box or grouping needs a new loader."
            )
        self.recipe = new

    def _state(self) -> State:
        position, global_batch = self._position, self.batch_size * self.world_size
        return State(
            self.seed,
            position.epoch,
            position.step,
            global_batch,
            len(self.data),
            self.data.fingerprint,
            self.data.listing,
        )

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed over so far, as plain JSON data. It is the same on every rank."""
        return self._state().to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop finish the saved epoch, with the saved seed."""
        saved = self._state().restored(state)
        self.seed = saved.seed
        self._position.restore(saved.epoch, saved.step, self._sampler().steps_per_epoch)

    @property
    def epoch(self) -> int:
        """The epoch that is running, or the next one once a loop has ended."""
        return self._position.epoch

    @property
    def problems(self) -> list[Problem]:
        return self._class_problems + self._failures.problems

    @property
    def stats(self) -> Stats:
        return replace(self._stats, decodes=self._feed.pool.decodes) if self._feed else self._stats

    @property
    def memory_held(self) -> int:
        """Bytes of decoded images now on the loader's device."""
        return self._feed.pool.held_bytes if self._feed else 0

    @property
    def memory_bound(self) -> int:
        """The most that `memory_held` can reach."""
        return self._opened().memory_bound(self._sampler())

    def close(self) -> None:
        """Stop the threads and free the memory. Batches already handed over stay valid."""
        self._stats, self._closed = self.stats, True
        self._position.end_loop()
        if self._feed:
            self._finalizer()
            self._feed = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process starts its own threads."""
        return vars(self) | dict.fromkeys(["_feed", "_finalizer", "_stream"]) | {"_position": replace(self._position)}
