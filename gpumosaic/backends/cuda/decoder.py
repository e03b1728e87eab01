"""Getting files into the pool: through DALI where it can be trusted with them, else through OpenCV."""

import logging
from contextlib import suppress
from importlib import import_module

import numpy as np

from gpumosaic.backends.cuda.dali import DEPTH
from gpumosaic.backends.cuda.dali_route import DaliRoute
from gpumosaic.backends.cuda.device import Device
from gpumosaic.backends.cuda.ingest import source_bytes
from gpumosaic.backends.cuda.opencv_route import OpenCvRoute
from gpumosaic.backends.cuda.pages import Pages
from gpumosaic.backends.cuda.routes import CALL_IMAGES, CudaBlock, Job, Route
from gpumosaic.backends.sources import Sources
from gpumosaic.machine import installation
from gpumosaic.machine.threads import Workers

log = logging.getLogger("gpumosaic")

MOST_BYTES_AHEAD = 1 << 30


class Decoder:
    def __init__(
        self, device: Device, sources: Sources, workers: Workers, threads: int, hw_decoder_load: float
    ) -> None:
        self.stored_bytes = source_bytes(sources.sizes)
        # The cache has pages of its own, or one lasting image would hold a page of passing ones.
        self._pages = {lasting: Pages(device, self.stored_bytes) for lasting in (False, True)}
        self._opencv = OpenCvRoute(device, sources, workers)
        self._dali = DaliRoute(device, sources, workers, threads, hw_decoder_load, self._opencv)
        if installation.has_dali():
            import_module("nvidia.dali")  # now, so that its exit hook is older than the loader's and runs later
        else:
            self._dali.takes[:] = False
            log.warning(installation.WITHOUT_DALI)
        calls = 1 + (DEPTH * self._dali.most_pipelines if self._dali.takes.any() else 1)
        self.images_ahead = min(calls * CALL_IMAGES, int(MOST_BYTES_AHEAD / self.stored_bytes.mean()))

    def decode(self, indices: np.ndarray, lasting: bool) -> CudaBlock:
        block = CudaBlock(*self._pages[lasting].place(self.stored_bytes[indices]), self._finish)
        routes: tuple[Route, Route] = self._opencv, self._dali
        for index, address, by_dali in zip(
            indices.tolist(), block.handles.tolist(), self._dali.takes[indices].tolist(), strict=True
        ):
            routes[by_dali].add(Job(block, index, address))
        self._opencv.start_calls()
        with suppress(MemoryError):  # met again, and dealt with, when the call is collected
            self._dali.start_calls()
        return block

    def _finish(self, block: CudaBlock) -> None:
        for route in (self._dali, self._opencv):
            while block.unfinished.get(route):
                route.collect()

    def rest(self) -> None:
        self._dali.drain()

    def disown(self) -> None:
        self._dali.disown()

    def cancel(self) -> None:
        """Forget every unfinished block."""
        self._dali.cancel()
        self._opencv.cancel()
        for pages in self._pages.values():
            pages.clear()
