"""Spreading the decoding and rendering of batches over threads."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from gpumosaic.arrays import shareable_copy
from gpumosaic.backends.base import Backend, Rendered, Request, Scene, without_traceback
from gpumosaic.backends.cpu.buffers import Buffers
from gpumosaic.backends.cpu.render import fill_masks, fit_outlines, render_image
from gpumosaic.backends.cpu.store import Store
from gpumosaic.backends.cpu.warp import Source
from gpumosaic.backends.sources import Sources
from gpumosaic.images.headers import ImageError
from gpumosaic.labels.table import Labels
from gpumosaic.machine.resources import usable_memory
from gpumosaic.plan.output import OutputFormat


@dataclass(eq=False)
class CpuBlock:
    handles: np.ndarray
    failures: dict[int, ImageError]
    wait: Callable[[], None]

    def finish(self) -> dict[int, ImageError]:
        self.wait()
        return self.failures


class CpuBackend(Backend):
    xp = np
    handle_dtype = object
    chunk_images = 1024
    stretch_images = 1
    stretches_in_flight = 0
    renders_ahead = True

    def __init__(self, sources: Sources, output: OutputFormat, threads: int) -> None:
        super().__init__(sources, threads)
        self._output, self._store, self._buffers = output, Store(output), Buffers()
        self.images_ahead, self.fit_outlines, self.fill_masks = 2 * threads, fit_outlines, fill_masks

    def stored_bytes(self) -> np.ndarray:
        return 3 * self.sources.sizes.prod(axis=1, dtype=np.int64)

    def cache_room(self) -> int:
        return usable_memory()

    def working(self) -> AbstractContextManager[None]:
        return nullcontext()

    def on_device(self, labels: Labels) -> Labels:
        return labels

    def decode(self, indices: np.ndarray, lasting: bool) -> CpuBlock:
        wanted, handles = indices.tolist(), np.array([Source() for _ in indices], object)
        failures: dict[int, ImageError] = {}

        def load(item: int) -> None:
            try:
                handles[item].pixels = self.sources.load(wanted[item])
            except ImageError as error:
                failures[wanted[item]] = without_traceback(error)

        return CpuBlock(handles, failures, partial(self._workers.wait, self._workers.submit(load, len(wanted))))

    def prepare(
        self, scene: Scene, requests: Sequence[Request], handles: np.ndarray, keep: Any
    ) -> list[Callable[[], Rendered]]:
        first = requests[0].rows.start
        return [self._begin(scene, request, handles[request.rows.start - first :]) for request in requests]

    def _begin(self, scene: Scene, request: Request, handles: np.ndarray) -> Callable[[], Rendered]:
        first, count = request.rows.start, request.rows.stop - request.rows.start
        images = self._buffers.empty(self._output.shape(count, request.size), self._output.dtype)
        work = self._workers.submit(
            lambda item: self._store(render_image(scene, first + item, handles[item]), images[item]), count
        )
        arrays = {name: shareable_copy(view) for name, view in scene.labels.views(request.place).items()}

        def finished() -> Rendered:
            self._workers.wait(work)
            return Rendered(arrays | {"images": images})

        return finished

    def trim(self) -> None:
        self._buffers.clear()
