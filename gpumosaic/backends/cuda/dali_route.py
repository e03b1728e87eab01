"""The way of ordinary JPEGs: DALI decodes them on the GPU, and a kernel makes sure that they were whole."""

import logging
from collections import Counter, deque
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from gpumosaic.backends.cuda.dali import DEPTH, DaliPipeline, release_dali_memory
from gpumosaic.backends.cuda.device import Device
from gpumosaic.backends.cuda.ingest import ingest
from gpumosaic.backends.cuda.routes import CALL_IMAGES, Job, Route
from gpumosaic.backends.cuda.scan import whole_jpegs
from gpumosaic.backends.sources import Sources
from gpumosaic.errors import DeviceError
from gpumosaic.images.decoding import probe_image
from gpumosaic.images.headers import ImageError
from gpumosaic.machine.installation import ON_CPU
from gpumosaic.machine.threads import Workers, idle

log = logging.getLogger("gpumosaic")

CALL_BYTES = 256 << 20  # of full-size pixels
# Much of a call is serial, and a pipeline's second thread nearly doubles the CPU time of an image. So threads go to
# more pipelines first.
MOST_PIPELINES = 4
MOST_REFUSALS = 16  # of good files, while they outnumber those that DALI took


class Call(NamedTuple):
    jobs: list[Job]
    pipeline: DaliPipeline


class DaliRoute(Route):
    def __init__(
        self, device: Device, sources: Sources, workers: Workers, threads: int, hw_decoder_load: float, fallback: Route
    ) -> None:
        super().__init__(3 * sources.data.sizes.prod(axis=1, dtype=np.int64), CALL_BYTES)
        self._device, self._sources, self._workers, self._fallback = device, sources, workers, fallback
        self.most_pipelines = min(threads, MOST_PIPELINES)
        self._settings = threads // self.most_pipelines, CALL_IMAGES, hw_decoder_load
        self.takes = sources.data.plain.copy()
        self._taken = self._refused = 0
        self._made_room = False
        self._calls_of: Counter[DaliPipeline] = Counter()
        self._running: deque[Call] = deque()

    def start_calls(self, even_short: bool = False) -> None:
        """A call waits to be full, unless its images are needed now."""
        while self._waiting and len(self._running) < DEPTH * self.most_pipelines:
            length = self._call_length()
            if length == len(self._waiting) < CALL_IMAGES and not even_short:
                return
            pipeline = self._least_busy()
            self._running.append(call := Call(self._next_call(length), pipeline))
            self._calls_of[pipeline] += 1
            pipeline.start([self._sources.data.paths[job.image] for job in call.jobs])

    def _least_busy(self) -> DaliPipeline:
        if len(self._calls_of) < self.most_pipelines and all(self._calls_of.values()):
            self._calls_of[DaliPipeline(self._device.dali_device, *self._settings)] = 0
        return min(self._calls_of, key=self._calls_of.__getitem__)

    def collect(self) -> None:
        try:
            self.start_calls(even_short=not self._running)
            self._collect_oldest(start_more=True)
        except MemoryError:
            if self._made_room:
                raise
            self._made_room = True
            for pipeline in list(self._calls_of):
                self._drop(pipeline)
            self._device.release_idle_memory()
        else:
            self._made_room = False

    def drain(self) -> None:
        """Leave DALI's threads with nothing to do."""
        while self._running:
            self._collect_oldest(start_more=False)

    def _collect_oldest(self, start_more: bool) -> None:
        jobs, pipeline = self._running[0]
        try:
            images, files = self._taken_from(self._running[0])
        except RuntimeError as error:
            self._running.popleft()
            self._drop(pipeline)
            self._isolate_culprits(jobs, error)
            return
        self._running.popleft()
        self._calls_of[pipeline] -= 1
        try:
            if start_more:
                self.start_calls()
            verdicts = self._ingested(jobs, images, files)
        except MemoryError:
            self._device.finish_background()  # it may be reading DALI's memory
            self._waiting.extendleft(reversed(jobs))
            raise
        for job, good in zip(jobs, verdicts, strict=True):
            self._done(job)
            self._taken += good
            if not good:  # OpenCV says what is wrong with it, as on the CPU
                self.takes[job.image] = False
                self._fallback.add(job)

    def _taken_from(self, call: Call) -> tuple[Any, Any]:
        first = self._sources.data.paths[call.jobs[0].image]
        with self._sources.reads.of(f"{first}, or one of {len(call.jobs) - 1} more"), idle():
            return call.pipeline.take()

    def _ingested(self, jobs: list[Job], images: Any, files: Any) -> list[bool]:
        """Which pictures are right. Waits for the side stream, after which DALI may have its memory back."""
        sources, indices = self._sources, np.array([job.image for job in jobs])
        # Trust DALI's shapes, not the index: a file may have changed since.
        fits = (np.array(images.shape())[:, 1::-1] == sources.data.sizes[indices]).all(axis=1)
        if places := np.flatnonzero(fits).tolist():
            decoded, targets = [images[place].data_ptr() for place in places], [jobs[place].address for place in places]
            chosen = indices[fits]
            factors = 0 if sources.sampled else sources.factors[chosen]
            ingest(
                self._device, decoded, targets, sources.data.sizes[chosen], sources.sizes[chosen], factors, sources.grey
            )
        addresses = [files[place].data_ptr() for place in range(len(jobs))]
        whole = whole_jpegs(self._device, addresses, np.array(files.shape()).ravel())
        return (fits & (self._device.download(whole) != 0)).tolist()

    def _isolate_culprits(self, jobs: list[Job], error: RuntimeError) -> None:
        """DALI does not say which file it was. Changed ones show quickly on the CPU; failing that, try each alone."""
        sound = np.zeros(len(jobs), bool)

        def examine(item: int) -> None:
            sound[item] = self._is_sound(jobs[item].image)

        self._workers.wait(self._workers.submit(examine, len(jobs)))
        if len(jobs) == 1 and sound[0]:
            self._note_refusal(jobs[0].image, error)
        culprits = {job.image for job, is_sound in zip(jobs, sound, strict=True) if len(jobs) == 1 or not is_sound}
        # A culprit may be waiting for later steps too, and must not fail their calls as well.
        jobs = [job._replace(alone=not culprits) for job in jobs] + list(self._waiting)
        self._waiting = deque(job for job in jobs if job.image not in culprits)
        for job in jobs:
            if job.image in culprits:
                self._done(job)
                self._fallback.add(job)

    def _is_sound(self, index: int) -> bool:
        """A file that is only away keeps its route."""
        try:
            self.takes[index] = probe_image(self._sources.data.paths[index]).plain
            self._sources.load(index)
        except ImageError:
            return False
        return bool(self.takes[index])

    def _note_refusal(self, index: int, error: RuntimeError) -> None:
        path = self._sources.data.paths[index]
        log.info("%s: DALI cannot decode it, so it is decoded on the CPU.", path)
        self.takes[index] = False
        self._refused += 1
        if self._refused > max(MOST_REFUSALS, self._taken):
            raise DeviceError(f"DALI fails on good files, such as {path}: run `gpumosaic doctor`, {ON_CPU}.") from error

    def _drop(self, pipeline: DaliPipeline) -> None:
        """What it was decoding goes back in the queue."""
        for call in reversed(self._running):
            if call.pipeline is pipeline:
                self._waiting.extendleft(reversed(call.jobs))
        self._running = deque(call for call in self._running if call.pipeline is not pipeline)
        del self._calls_of[pipeline]

    def disown(self) -> None:
        for pipeline in self._calls_of.copy():
            pipeline.disown()

    def cancel(self) -> None:
        used = bool(self._calls_of)
        self._waiting.clear()
        while self._running:  # dropping a pipeline would wait for its reads too, but unseen
            with suppress(RuntimeError, MemoryError):
                self._taken_from(self._running.popleft())
        self._calls_of.clear()
        if used and self._device.dali_device is not None:
            release_dali_memory()
