"""The way of every file that DALI is not known to get right: threads decode into pinned memory."""

from collections import deque
from typing import NamedTuple

import numpy as np

from gpumosaic.backends.base import without_traceback
from gpumosaic.backends.cuda.device import Device
from gpumosaic.backends.cuda.holding import Holding
from gpumosaic.backends.cuda.ingest import ingest
from gpumosaic.backends.cuda.routes import CALL_IMAGES, Job, Route
from gpumosaic.backends.sources import Sources
from gpumosaic.images.headers import ImageError
from gpumosaic.machine.threads import Work, Workers

CALL_BYTES = 32 << 20
CALLS_AT_ONCE = 3


class Call(NamedTuple):
    jobs: list[Job]
    staging: np.ndarray
    offsets: list[int]  # of each image, and of their end
    work: Work


class OpenCvRoute(Route):
    def __init__(self, device: Device, sources: Sources, workers: Workers) -> None:
        image_bytes = 3 * sources.sizes.prod(axis=1, dtype=np.int64)
        largest = int(image_bytes.max())
        super().__init__(image_bytes, max(min(CALL_BYTES, CALL_IMAGES * largest), largest))
        self._device, self._sources, self._workers = device, sources, workers
        self._running: deque[Call] = deque()
        self._uploading = Holding()

    def start_calls(self) -> None:
        while self._waiting and len(self._running) < CALLS_AT_ONCE:
            self._uploading.release(keep_at_most=1)
            self._running.append(self._begun(self._next_call(self._call_length())))

    def _begun(self, jobs: list[Job]) -> Call:
        offsets = [0, *self._image_bytes[[job.image for job in jobs]].cumsum().tolist()]
        staging = self._device.pinned(self._call_bytes)

        def load(item: int) -> None:
            try:
                staging[offsets[item] : offsets[item + 1]] = self._sources.load(jobs[item].image).reshape(-1)
            except ImageError as error:
                jobs[item].block.failures[jobs[item].image] = without_traceback(error)

        return Call(jobs, staging, offsets, self._workers.submit(load, len(jobs)))

    def collect(self) -> None:
        self.start_calls()
        self._workers.wait(self._running[0].work)
        jobs, staging, offsets, _ = self._running.popleft()
        if good := [item for item, job in enumerate(jobs) if job.image not in job.block.failures]:
            uploaded = self._device.upload_pinned(staging[: offsets[-1]], self._call_bytes)
            self._uploading.add(staging, self._device.record())
            sizes = self._sources.sizes[[jobs[item].image for item in good]]
            decoded = [uploaded.data.ptr + offsets[item] for item in good]
            ingest(self._device, decoded, [jobs[item].address for item in good], sizes, sizes)
        for job in jobs:
            self._done(job)
        self.start_calls()

    def cancel(self) -> None:
        self._waiting.clear()
        self._running.clear()
        self._uploading.release(keep_at_most=0)
