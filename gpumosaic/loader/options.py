"""The loader's arguments that shape its pipeline, and the feed that follows from them."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumosaic.backends.base import Backend
from gpumosaic.backends.cpu import CpuBackend
from gpumosaic.backends.sources import Sources
from gpumosaic.datasets import Dataset
from gpumosaic.machine.resources import usable_cores
from gpumosaic.pipeline.cache import cache_budget, cached_images
from gpumosaic.pipeline.failures import Failures
from gpumosaic.pipeline.feed import Feed
from gpumosaic.pipeline.stages import Stages
from gpumosaic.plan.output import OutputFormat
from gpumosaic.recipes import Recipe
from gpumosaic.sampling.orders import Order

GPU_THREADS = 8  # the default at most: the rest of the cores are the trainer's


@dataclass(frozen=True)
class Options:
    output: OutputFormat
    threads: int | None
    prefetch: int
    cache: Any
    shrink: bool | str
    stream: Any
    hw_decoder_load: float

    def threads_on(self, device: str, devices: int = 1) -> int:
        """For one of this process's `devices`."""
        cores = max(1, usable_cores() // devices)
        return self.threads or (cores if device == "cpu" else min(cores, GPU_THREADS))

    def sources(self, data: Dataset, recipe: Recipe[Any]) -> Sources:
        reduction = recipe.reduction(data.sizes) if self.shrink else np.ones_like(data.sizes)
        return Sources.of(data, reduction, recipe.channels == 1, sampled=self.shrink == "linear")

    def feed(
        self, data: Dataset, recipe: Recipe[Any], order: Order, failures: Failures, device: str, devices: int
    ) -> Feed:
        backend = self._backend(self.sources(data, recipe), recipe, device, self.threads_on(device, devices))
        budget = cache_budget(self.cache, backend.cache_room())
        cached = cached_images(backend.stored_bytes(), order.by_use(), budget) if budget else np.zeros(len(data), bool)
        return Feed(Stages(backend, self.output, failures, cached), self.prefetch)

    def _backend(self, sources: Sources, recipe: Recipe[Any], device: str, threads: int) -> Backend:
        if device == "cpu":
            return CpuBackend(sources, self.output, threads)
        from gpumosaic.backends.cuda import CudaBackend, Device

        gpu = Device(int(device.removeprefix("cuda:")), self.stream)
        return CudaBackend(gpu, sources, self.output, threads, recipe.largest_size, self.hw_decoder_load)
