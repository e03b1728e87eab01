"""Ordering the decoder's work on a side stream against the renders on the consumer's."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any

import numpy as np

from gpumosaic.backends.base import Backend, Rendered, Request, Scene
from gpumosaic.backends.cuda.decoder import Decoder
from gpumosaic.backends.cuda.device import Device, Event
from gpumosaic.backends.cuda.holding import Holding
from gpumosaic.backends.cuda.labels import LabelCopies
from gpumosaic.backends.cuda.masks import fill_masks
from gpumosaic.backends.cuda.outlines import fit_outlines
from gpumosaic.backends.cuda.render import Launcher, Renderer
from gpumosaic.backends.cuda.routes import CudaBlock
from gpumosaic.backends.sources import Sources
from gpumosaic.labels.table import Labels, Rings
from gpumosaic.plan.output import OutputFormat


class CudaBackend(Backend):
    handle_dtype = np.uint64
    chunk_images = 4096
    stretch_images = 64
    stretches_in_flight = 4
    renders_ahead = False

    def __init__(
        self,
        device: Device,
        sources: Sources,
        output: OutputFormat,
        threads: int,
        largest_size: tuple[int, int],
        hw_decoder_load: float,
    ) -> None:
        super().__init__(sources, threads)
        self.xp, self._device = device.xp, device
        self._decoder = Decoder(device, sources, self._workers, threads, hw_decoder_load)
        self.renderer = Renderer(device, output, largest_size, self._workers)
        self._rendering = Holding()
        self._copies: LabelCopies | None = None  # of the latest chunk
        self.images_ahead = self._decoder.images_ahead
        self.fit_outlines, self.fill_masks = partial(fit_outlines, device), partial(fill_masks, device)

    def stored_bytes(self) -> np.ndarray:
        return self._decoder.stored_bytes

    def cache_room(self) -> int:
        return self._device.total_memory

    def working(self) -> AbstractContextManager[None]:
        return self._device.in_background()

    def on_device(self, labels: Labels) -> Labels:
        with self._device.unpooled():  # batches draw their masks from these, whenever and wherever they like
            rings = labels.rings and Rings(*map(self.xp.asarray, labels.rings))
        return labels.on(self.xp, rings)

    def decode(self, indices: np.ndarray, lasting: bool) -> CudaBlock:
        return self._decoder.decode(indices, lasting)

    def prepare(
        self, scene: Scene, requests: Sequence[Request], handles: np.ndarray, keep: Any
    ) -> list[Callable[[], Rendered]]:
        # If the consumer queues steps faster than the device runs them, this thread waits, and so bounds the memory.
        self._rendering.release(self.stretches_in_flight)
        first, launchers = requests[0].rows.start, []
        for group in [requests] if scene.plan.single_pass else [[request] for request in requests]:
            rows = slice(group[0].rows.start, group[-1].rows.stop)
            staged = self.renderer.stage(scene, rows, handles[rows.start - first : rows.stop - first])
            launchers += [self.renderer.launcher(staged, request.rows, request.size) for request in group]
        if not (copies := self._copies) or copies.labels is not scene.labels:
            self._copies = copies = LabelCopies(self._device, scene.labels)
        ready, done = self._device.record(), self._device.event()
        return [
            partial(self._render, launcher, partial(copies, request.place), ready, done, keep)
            for launcher, request in zip(launchers, requests, strict=True)
        ]

    def _render(
        self, images: Launcher, labels: Callable[[], dict[str, Any]], ready: Event, done: Event, keep: Any
    ) -> Rendered:
        try:
            return Rendered(*self._device.in_foreground(lambda: labels() | {"images": images()}, ready, done))
        finally:
            # Side-stream memory must not return to that stream while the consumer's is still to read it.
            self._rendering.add((images, keep), done)

    def rest(self) -> None:
        self._decoder.rest()
        self._device.finish_background()

    def disown(self) -> None:
        self._decoder.disown()

    def trim(self) -> None:
        self._device.finish_background()
        self._rendering.release(keep_at_most=0)
        self.renderer.release()
        self._copies = None
        self._decoder.cancel()
        self._device.trim()
