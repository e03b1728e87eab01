"""Everything that is measured of one loader on one dataset."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import psutil

from gpumosaic.bench.parts import Parts
from gpumosaic.bench.stages import PER_FILE, read_seconds, stage_seconds
from gpumosaic.bench.streams import loader_stream
from gpumosaic.bench.timing import Pace, Rate, measure
from gpumosaic.datasets import Dataset
from gpumosaic.loader.loader import Loader
from gpumosaic.recipes import Recipe

LARGE_DATASET = 8192  # images; sixteen times what the default window holds
FLATTERING_DECODES = 0.8  # per image; a large dataset needs at least 1


@dataclass(frozen=True)
class Survey:
    device: str
    threads: int
    rate: Rate
    as_if_large: Rate | None  # measured only where the dataset is so small that it flatters `rate`
    stage_seconds: dict[str, float]
    memory_bound: int
    process_memory: int
    dataset_bytes: int  # decoded
    cache_bytes: int
    cache_room: int  # the device's memory

    @property
    def seconds_per_image(self) -> dict[str, float]:
        """What each stage spends on one output image."""
        files = self.rate.decodes_per_image
        return {name: seconds * (files if name in PER_FILE else 1) for name, seconds in self.stage_seconds.items()}

    @property
    def limiting_stage(self) -> str:
        return max(self.seconds_per_image, key=self.seconds_per_image.__getitem__)


def survey(data: Dataset, recipe: Recipe, options: Mapping[str, Any], pace: Pace) -> Survey:
    """`options` are Loader's."""
    with Loader(data, recipe, **options) as loader:
        threads = loader.options.threads_on(loader.device)
        read = read_seconds(data, threads)
        parts, bound = Parts(loader), loader.memory_bound
        sizes = int(parts.backend.stored_bytes().sum()), parts.cache_bytes, parts.backend.cache_room()
        rate = measure(replace(loader_stream("gpumosaic", loader), close=lambda: None), pace)
        process_memory = psutil.Process().memory_info().rss  # before the loader gives it back
    as_if_large = None
    fits = len(data) <= loader.batch_size * (loader.window or recipe.selection.slots) and recipe.selection.slots > 1
    if (fits or rate.decodes_per_image < FLATTERING_DECODES) and not parts.cache_bytes:
        repeated = data.subset(np.resize(np.arange(len(data)), LARGE_DATASET * max(1, loader.batch_size // 64)))
        with Loader(repeated, recipe, **options) as large:
            as_if_large = measure(loader_stream("gpumosaic", large), replace(pace, seconds=pace.seconds / 2))
    with Loader(data, recipe, **options) as unused:
        stages = {"read": read, **stage_seconds(unused, Pace(pace.seconds / 4, repeats=1))}
    return Survey(loader.device, threads, rate, as_if_large, stages, bound, process_memory, *sizes)
