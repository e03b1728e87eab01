"""The loader that users iterate: arguments, epochs and position."""

import atexit
import logging
import os
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, Self

import numpy as np

from gpumosaic.arguments import ArgumentError, number, switch, whole
from gpumosaic.arrays import ceil_div
from gpumosaic.batch.batch import Batch
from gpumosaic.datasets import Dataset, Problem
from gpumosaic.loader.opening import fitted, opened
from gpumosaic.loader.options import Options
from gpumosaic.loader.position import Position
from gpumosaic.loader.seeds import check_same_seed
from gpumosaic.loader.shard import Shard
from gpumosaic.loader.state import State
from gpumosaic.machine.devices import resolve_device
from gpumosaic.machine.launcher import Launch, launch
from gpumosaic.pipeline.cache import cache_budget
from gpumosaic.pipeline.failures import Failures
from gpumosaic.pipeline.feed import Feed
from gpumosaic.plan.output import OutputFormat
from gpumosaic.recipes import Recipe
from gpumosaic.sampling.orders import Order, Shuffled, Weighted
from gpumosaic.sampling.sampler import Sampler

log = logging.getLogger("gpumosaic")

MAX_BATCH = 8192
MAX_WINDOW = 1024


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


@dataclass(frozen=True)
class _Running:
    """A feed, with what was looked up to make it."""

    feed: Feed
    launch: Launch
    device: str
    close: "weakref.finalize[[], Loader]"


def checked_recipe(recipe: Any) -> Recipe[Any]:
    if not isinstance(recipe, Recipe):
        raise ArgumentError("recipe", "a recipe such as gm.Darknet(size=608)", recipe)
    return recipe


def _order(data: Dataset, recipe: Recipe[Any], weights: Any) -> Order:
    selection = recipe.selection
    if weights is None:
        return selection.order(data.sizes)
    if selection.order is not Shuffled or selection.timelines:
        raise ValueError("weights need a shuffled order, which evaluation, rect and track do not have: use subset().")
    return Weighted(data.sizes, weights)


class Loader:
    """Batches of augmented images with their labels. One loop is one epoch; docs/loader.md has the arguments."""

    def __init__(
        self,
        data: Dataset | str | os.PathLike[str],
        recipe: Recipe[Any],
        batch_size: int = 64,
        *,
        split: str | None = None,
        weights: Any = None,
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
        shrink: bool | str = True,
        rank: int | None = None,
        world_size: int | None = None,
        strict: bool = False,
        stream: Any = None,
        deterministic: bool = False,
        hw_decoder_load: float = 1.0,
    ) -> None:
        self.recipe = checked_recipe(recipe)
        self.batch_size = whole("batch_size", batch_size, 1, MAX_BATCH)
        self.seed = whole("seed", seed, high=2**64 - 1)
        self.window = None if window is None else whole("window", window, 1, MAX_WINDOW)
        if switch("deterministic", deterministic) and 0 < number("hw_decoder_load", hw_decoder_load, high=1) < 1:
            hw_decoder_load = 1  # any other share divides a call between two decoders by the files' places in it
        self.options = Options(
            OutputFormat.of(dtype, layout, recipe.channels, mean, std),
            None if threads is None else whole("threads", threads, 1, 1024),
            whole("prefetch", prefetch, 1, 1024),
            cache,
            shrink if shrink == "linear" else switch("shrink", shrink),
            stream,
            number("hw_decoder_load", hw_decoder_load, high=1),
        )
        cache_budget(cache, 0)
        self.shard, self.position = Shard.given(rank, world_size), Position()
        self._device = device
        resolve_device(device)

        self.data, self._class_problems = fitted(opened(data, recipe, split, strict), recipe, strict)
        self._suited_recipe = recipe.suited_to(self.data)
        self._order = _order(self.data, recipe, weights)
        self._failures = Failures(self.data, self._order, strict)
        self._sampler = self.sampler_now()

        self._restored: State | None = None
        self._running: _Running | None = None
        self._closed = False
        self._stats, self._started = Stats(), 0.0

    # These are looked up anew for each loop, since a launcher may start after the loader was made, or even used.
    @property
    def device(self) -> str:
        running = self._current()
        return running.device if running else resolve_device(self._device)

    @property
    def rank(self) -> int:
        return self.shard.of_devices(self._order.evaluates)[0]

    @property
    def world_size(self) -> int:
        return self.shard.of_devices(self._order.evaluates)[1]

    def sampler_now(self) -> Sampler:
        (rank, world_size), size = self.shard.of_devices(self._order.evaluates), self.batch_size
        selection = self._suited_recipe.selection
        if size % selection.group:
            group = "a track group (mini_batch * time_steps)" if selection.timelines else "a contrastive pair"
            raise ArgumentError(
                "batch_size", f"a multiple of {selection.group}, to keep {group} whole on each GPU", size
            )
        columns = range(rank * size, (rank + 1) * size)
        return Sampler(selection, self._order, self.seed, size * world_size, columns, self.window)

    def _current(self) -> _Running | None:
        running = self._running
        return running if running and not running.feed.inherited and running.launch == launch() else None

    def feed(self) -> Feed:
        """The pipeline behind this loader, made if need be. Its threads start with the first loop."""
        if not self._closed and not self._current():
            self._stop()
            device = self.device
            feed = self.options.feed(
                self.data, self._suited_recipe, self._order, self._failures, device, self.shard.devices
            )
            close = weakref.finalize(self, feed.close)
            atexit.register(close)  # the latest hook runs first, so the threads stop before DALI shuts down
            self._running = _Running(feed, launch(), device, close)
        if self._closed or not (running := self._running):  # a signal handler may have closed it meanwhile
            raise RuntimeError("The loader is closed.")
        return running.feed

    def _stop(self) -> None:
        if running := self._running:
            stats = self.stats
            running.feed.close()  # not through the finalizer, which an interrupt would use up
            self._stats, self._running = stats, None
            running.close.detach()
            atexit.unregister(running.close)

    def __len__(self) -> int:
        sampler = self.sampler_now()
        skipped = sampler.columns.start if sampler.order.evaluates else 0
        return max(0, ceil_div(sampler.images - skipped, sampler.global_batch))

    def __iter__(self) -> Iterator[Batch]:
        return filter(len, self.steps())

    def steps(self) -> Iterator[Batch]:
        """As iterating, but with a batch for every step: an empty one where an evaluation has no image left for it."""
        return map(itemgetter(0), self.in_step([self]))

    def start(self) -> None:
        """Begin to decode the next loop's first batches now. Without this call, the first next() does."""
        feed, sampler = self.feed(), self.sampler_now()
        if self._restored:
            self._restored.check_global_batch(sampler.global_batch)
        epoch, step = self.position.next_loop(self._processes > 1)
        self._sampler = sampler
        feed.aim(epoch * sampler.steps_per_epoch + step, self._suited_recipe, sampler, new_epoch=True)

    @property
    def _processes(self) -> int:
        return self.shard.process(self._order.evaluates)[1]

    @staticmethod
    def in_step(loaders: "Sequence[Loader]") -> Iterator[list[Batch]]:
        """One loop over loaders that share a position, which moves only when all have made their batch."""
        leader, asked = loaders[0], time.perf_counter()
        for loader in loaders:
            loader.start()
        sampler, position, processes = leader._sampler, leader.position, leader._processes
        with closing(position.loop(sampler.steps_per_epoch, processes > 1)) as steps:
            for taken, (epoch, step) in enumerate(steps):
                if taken == 1 and not sampler.order.evaluates:  # a mere look at one batch may have any seed
                    check_same_seed(sampler.seed, sampler.images, sampler.global_batch, processes)
                batches = [loader._take(epoch * sampler.steps_per_epoch + step, asked) for loader in loaders]
                position.advance(epoch, step)
                yield batches
                del batches  # so that their memory can serve the next
                asked = time.perf_counter()
        for loader in loaders:
            loader._restored = None
            loader._report_losses()

    def _take(self, step: int, asked: float) -> Batch:
        self._started = self._started or asked
        feed = running.feed if (running := self._running) else self.feed()
        batch = feed.take(step, self._suited_recipe, self._sampler)
        now, before, images = time.perf_counter(), self._stats, len(batch)
        waited, elapsed = before.waited + now - asked, now - self._started
        self._stats = Stats(before.batches + (images > 0), before.images + images, before.decodes, waited, elapsed)
        return batch

    def _report_losses(self) -> None:
        if self._order.evaluates and (lost := int(self._failures.bad.sum())):
            log.warning(
                "This evaluation lacks %d of %d images, which could not be read: see loader.problems.",
                lost,
                len(self.data),
            )

    def paused(self) -> AbstractContextManager[None]:
        """Inside this block the loader keeps off the device, as the capture of a CUDA graph needs."""
        return self.feed().paused()

    def set_epoch(self, epoch: int) -> None:
        """Make the next loop this epoch, from its start. A position just restored within it is kept."""
        self.position.set_epoch(whole("epoch", epoch, high=2**31 - 1))
        if not self.position.place.restored:
            self._restored = None

    # Lightning names the epoch through `sampler.set_epoch`, and where it finds a sampler it reads `batch_sampler`.
    batch_sampler = None

    @property
    def sampler(self) -> Self:
        return self

    def set_recipe(self, recipe: Recipe[Any]) -> None:
        """Go on with other settings, from the next batch. The position stays, and the cache if it can."""
        old, new = self._suited_recipe, checked_recipe(recipe).suited_to(self.data)
        kept = [
            (type(r), r.largest_size, r.channels, r.class_limit, r.selection.group, r.selection.order)
            for r in (old, new)
        ]
        if kept[0] != kept[1]:
            raise ValueError("A recipe of another kind, size, channels, classes, order or grouping needs a new loader.")
        if not np.array_equal(self.options.sources(self.data, old).sizes, self.options.sources(self.data, new).sizes):
            self._stop()
        self.recipe, self._suited_recipe = recipe, new
        self._sampler = replace(self._sampler, selection=new.selection)

    def _state(self) -> State:
        place, data, global_batch = self.position.place, self.data, self.batch_size * self.world_size
        return State(
            self.seed,
            place.epoch,
            place.step,
            global_batch,
            len(data),
            data.fingerprint,
            data.listing,
            self._order.digest,
        )

    def state_dict(self) -> dict[str, Any]:
        """The position after the batches handed over so far, as plain JSON data. It is the same on every rank."""
        return self._state().to_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Make the next loop finish the saved epoch, with the saved seed."""
        self._restored = saved = self._state().restored(state)
        self.seed = saved.seed
        self.position.restore(saved.epoch, saved.step, self.sampler_now().steps_per_epoch)

    @property
    def epoch(self) -> int:
        """The epoch that is running, or the next one once a loop has ended or a state was loaded."""
        return self.position.epoch

    @property
    def problems(self) -> list[Problem]:
        return self._class_problems + self._failures.problems

    @property
    def stats(self) -> Stats:
        running = self._running
        return (
            replace(self._stats, decodes=self._stats.decodes + running.feed.stages.pool.decodes)
            if running
            else self._stats
        )

    @property
    def memory_held(self) -> int:
        """Bytes of decoded images now on the loader's device."""
        return self._running.feed.stages.pool.held_bytes if self._running else 0

    @property
    def memory_bound(self) -> int:
        """The most that `memory_held` can reach."""
        return self.feed().memory_bound(self.sampler_now())

    def close(self) -> None:
        """Stop the threads and free the memory. Batches already handed over stay valid."""
        self._closed = True
        self.position.end_loop()
        self._stop()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        """A copy in another process starts its own threads."""
        return vars(self) | {"_running": None, "options": replace(self.options, stream=None)}
