"""Getting files into the pool: through DALI where it can be trusted with them, else through OpenCV."""

import logging
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.cuda.dali import DEPTH, DaliPipeline, release_dali_memory
from gpumosaic.backends.cuda.device import Device, addresses_within
from gpumosaic.backends.cuda.holding import Holding
from gpumosaic.backends.cuda.ingest import ingest, source_bytes
from gpumosaic.backends.sources import Sources
from gpumosaic.errors import DeviceError
from gpumosaic.images.headers import ImageError
from gpumosaic.machine.installation import ON_CPU
from gpumosaic.machine.threads import Workers

log = logging.getLogger("gpumosaic")

CALL_BYTES = 512 << 20  # of full-size pixels in one call to DALI; a single larger image goes alone
LEAST_CALL, MOST_CALL = 64, 256  # images; the decoders need many at a time, whatever the batch size
MOST_REFUSALS = 16  # of good files, while they outnumber those that DALI took


@dataclass(eq=False)
class CudaBlock:
    """One allocation. Its handles are device addresses."""

    memory: Array
    handles: np.ndarray
    finisher: Callable[["CudaBlock"], None]
    with_dali: int = 0  # images not yet back from it
    with_opencv: list[tuple[int, int, Future[np.ndarray]]] = field(default_factory=list)  # index, address, pixels
    failures: dict[int, str] = field(default_factory=dict)

    def finish(self) -> dict[int, str]:
        self.finisher(self)
        return self.failures


class Job(NamedTuple):
    block: CudaBlock
    image: int  # dataset index
    address: int
    alone: bool = False  # it is suspected of failing its batch


class Decoder:
    def __init__(self, device: Device, sources: Sources, threads: int, batch_size: int, hw_decoder_load: float) -> None:
        self._device, self._sources = device, sources
        self.call_size = min(max(batch_size, LEAST_CALL), MOST_CALL)
        self._settings = threads, self.call_size, hw_decoder_load
        self.stored_bytes = source_bytes(sources.sizes)
        self._decoded_bytes = 3 * sources.data.sizes.prod(axis=1, dtype=np.int64)
        self._for_dali = sources.data.plain.copy()
        self._taken = self._refused = 0
        self._pipeline: DaliPipeline | None = None
        self._waiting: deque[Job] = deque()
        self._running: deque[list[Job]] = deque()
        self._ingesting = Holding()
        self._workers = Workers(threads)

    def decode(self, indices: np.ndarray) -> CudaBlock:
        sizes = self.stored_bytes[indices]
        memory = self._device.allocate(int(sizes.sum()))
        block = CudaBlock(memory, addresses_within(memory, sizes), self._finish)
        for index, address in zip(indices.tolist(), block.handles.tolist(), strict=True):
            if self._for_dali[index]:
                block.with_dali += 1
                self._waiting.append(Job(block, index, address))
            else:
                block.with_opencv.append((index, address, self._workers.submit(self._sources.load, index)))
        self._start_calls()
        return block

    def _start_calls(self) -> None:
        while self._waiting and len(self._running) < DEPTH:
            if self._pipeline is None:
                self._pipeline = DaliPipeline(self._device.dali_device, *self._settings)
                first = self._waiting[0].image
                copies = np.clip(CALL_BYTES // self._decoded_bytes[first], 1, self.call_size)
                self._pipeline.prime([self._sources.data.paths[first]] * int(copies))
            call = [self._waiting.popleft()]
            room = CALL_BYTES - self._decoded_bytes[call[0].image]
            while self._waiting and len(call) < self.call_size and not (call[0].alone or self._waiting[0].alone):
                if (room := room - self._decoded_bytes[self._waiting[0].image]) < 0:
                    break
                call.append(self._waiting.popleft())
            self._running.append(call)
            self._pipeline.start([self._sources.data.paths[job.image] for job in call])

    def _finish(self, block: CudaBlock) -> None:
        while block.with_dali:
            self._start_calls()
            self._collect_call()
        while block.with_opencv:
            index, address, loading = block.with_opencv[-1]
            try:
                pixels = loading.result()
            except ImageError as error:
                block.failures[index] = str(error)
            else:
                uploaded, size = self._device.xp.asarray(pixels), self._sources.sizes[index : index + 1]
                ingest(self._device, [uploaded.data.ptr], size, np.ones_like(size), [address], grey=False)
            block.with_opencv.pop()

    def _collect_call(self) -> None:
        assert self._pipeline is not None
        try:
            images = self._pipeline.take()
        except RuntimeError as error:
            call = self._running.popleft()
            self._drop_pipeline()
            self._isolate_culprits(call, error)
            return
        call = self._running.popleft()
        self._start_calls()
        # Trust DALI's shapes, not the index: a file may have changed since.
        shapes, indices = np.array(images.shape()), np.array([job.image for job in call])
        sizes = self._sources.data.sizes[indices]
        fits = (shapes[:, 1::-1] == sizes).all(axis=1)
        for place in np.flatnonzero(~fits).tolist():
            self._pass_to_opencv(call[place])
        if places := np.flatnonzero(fits).tolist():
            decoded, targets = [images[place].data_ptr() for place in places], [call[place].address for place in places]
            ingest(
                self._device, decoded, sizes[fits], self._sources.factors[indices[fits]], targets, self._sources.grey
            )
            self._ingesting.add(images, self._device.record())
            self._taken += len(places)
            for place in places:
                call[place].block.with_dali -= 1
        self._ingesting.release(keep_at_most=1)

    def _isolate_culprits(self, call: list[Job], error: RuntimeError) -> None:
        """DALI does not say which file it was. Broken ones show quickly in OpenCV; failing that, try each alone."""
        readable = np.array(list(self._workers.map(self._is_readable, [job.image for job in call])))
        culprits = ~readable | (len(call) == 1)
        self._for_dali[np.array([job.image for job in call])[culprits]] = False
        # A culprit may be waiting for later steps too, and must not fail their batches as well.
        jobs = [job._replace(alone=bool(readable.all())) for job in call] + list(self._waiting)
        self._waiting = deque(job for job in jobs if self._for_dali[job.image])
        for job in jobs:
            if not self._for_dali[job.image]:
                self._pass_to_opencv(job)
        if len(call) == 1 and readable[0]:
            self._note_refusal(call[0].image, error)

    def _note_refusal(self, index: int, error: RuntimeError) -> None:
        path = self._sources.data.paths[index]
        log.info("%s: DALI cannot decode it, so it is decoded on the CPU.", path)
        self._refused += 1
        if self._refused > max(MOST_REFUSALS, self._taken):
            raise DeviceError(f"DALI fails on good files, such as {path}: run `gpumosaic doctor`, {ON_CPU}.") from error

    def _is_readable(self, index: int) -> bool:
        try:
            self._sources.load(index)
        except ImageError:
            return False
        return True

    def _pass_to_opencv(self, job: Job) -> None:
        self._for_dali[job.image] = False
        job.block.with_dali -= 1
        job.block.with_opencv.append((job.image, job.address, self._workers.submit(self._sources.load, job.image)))

    def _drop_pipeline(self) -> None:
        """What it was decoding goes back in the queue."""
        while self._running:
            self._waiting.extendleft(reversed(self._running.pop()))
        self._ingesting.release(keep_at_most=0)
        self._pipeline = None

    def cancel(self) -> None:
        """Forget every unfinished block."""
        self._drop_pipeline()
        self._waiting.clear()
        if self._device.dali_device is not None:
            release_dali_memory()

    def close(self) -> None:
        self._workers.close()
