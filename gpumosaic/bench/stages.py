"""The time that each stage of a loader takes when it runs alone."""

import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial

import numpy as np

from gpumosaic.bench.parts import Parts
from gpumosaic.bench.streams import call_stream
from gpumosaic.bench.timing import Pace, measure
from gpumosaic.datasets import Dataset
from gpumosaic.images.headers import open_binary
from gpumosaic.labels.packing import pack
from gpumosaic.loader.loader import Loader

PER_FILE = ("read", "decode")  # the other stages are timed per output image
FILES_READ = 256


def _read(paths: list[str]) -> None:
    for path in paths:
        with suppress(OSError), open_binary(path) as file:  # the loader reports such a file
            file.read()


def read_seconds(data: Dataset, threads: int) -> float:
    """Per file. Timed once, on files chosen afresh, since a second reading would come from the page cache."""
    paths = [data.paths[index] for index in np.random.default_rng().permutation(len(data))[:FILES_READ]]
    with ThreadPoolExecutor(threads) as pool:
        start = time.perf_counter()
        list(pool.map(_read, [paths[first::threads] for first in range(threads)]))
        return (time.perf_counter() - start) / len(paths)


def stage_seconds(loader: Loader, pace: Pace) -> dict[str, float]:
    """Wall time of the stages after reading, each with the threads that it has in this unused loader."""
    parts = Parts(loader)
    backend = parts.backend
    with backend.working():
        first, plan_chunk = parts.decoded(), parts.planning(backend.chunk_images)
        (_, plan, starts, indices), labels = plan_chunk(), parts.stages.device_labels
        stages: dict[str, tuple[Callable[[], object], int]] = {
            "decode": (lambda: backend.decode(first.indices, lasting=False).finish(), len(first.indices)),
            "plan": (plan_chunk, len(plan)),
            "render": (partial(parts.render, first), first.images),
            "boxes": (partial(pack, plan, labels, backend.fit_outlines, starts, indices), len(plan)),
        }
        return {
            name: 1 / measure(call_stream(name, call, items, loader.device), pace).steady
            for name, (call, items) in stages.items()
        }
