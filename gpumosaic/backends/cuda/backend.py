"""Ordering the decoder's work on a side stream against the renders on the consumer's."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.base import Backend
from gpumosaic.backends.cuda.dali import DEPTH
from gpumosaic.backends.cuda.decoder import CudaBlock, Decoder
from gpumosaic.backends.cuda.device import Device, Event
from gpumosaic.backends.cuda.holding import Holding
from gpumosaic.backends.cuda.render import Renderer
from gpumosaic.backends.sources import Sources
from gpumosaic.plan.output import OutputFormat
from gpumosaic.plan.records import Plan


class CudaBackend(Backend):
    handle_dtype = np.uint64
    chunk_images = 4096
    steps_in_flight = 4

    def __init__(
        self,
        device: Device,
        sources: Sources,
        output: OutputFormat,
        threads: int,
        batch_size: int,
        largest_size: tuple[int, int],
        hw_decoder_load: float,
    ) -> None:
        self.xp, self._device = device.xp, device
        self._decoder = Decoder(device, sources, threads, batch_size, hw_decoder_load)
        self._renderer = Renderer(device, output, largest_size)
        self._rendering = Holding()
        self.images_ahead = DEPTH * self._decoder.call_size

    def stored_bytes(self) -> np.ndarray:
        return self._decoder.stored_bytes

    def cache_room(self) -> int:
        return self._device.total_memory()

    def working(self) -> AbstractContextManager[None]:
        return self._device.in_background()

    def decode(self, indices: np.ndarray) -> CudaBlock:
        return self._decoder.decode(indices)

    def prepare(
        self, plan: Plan, size: tuple[int, int], handles: np.ndarray, keep: Any
    ) -> AbstractContextManager[Array]:
        # If the consumer queues steps faster than the device runs them, this thread waits, and so bounds the memory.
        self._rendering.release(self.steps_in_flight)
        render = self._renderer.stage(plan, size, handles)
        return self._rendered(render, self._device.record(), keep)

    @contextmanager
    def _rendered(self, render: Callable[[], Array], staged: Event, keep: Any) -> Iterator[Array]:
        # Side-stream memory must not return to that stream while the consumer's is still to read it.
        with self._device.in_foreground(staged, partial(self._rendering.add, (render, keep))):
            yield render()

    def trim(self) -> None:
        self._device.finish_background()
        self._rendering.release(keep_at_most=0)
        self._renderer.release()
        self._decoder.cancel()
        self._device.trim()

    def close(self) -> None:
        self._decoder.close()
