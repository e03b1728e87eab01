"""Loaders and plain functions as streams to be timed."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import Any

import numpy as np

from gpumosaic.backends import cuda
from gpumosaic.batch.batch import Batch
from gpumosaic.bench.parts import Parts
from gpumosaic.bench.timing import Stream
from gpumosaic.loader.loader import Loader
from gpumosaic.loader.multi import MultiLoader


def gpu_of(device: str) -> cuda.Device | None:
    """`device` is "cpu" or "cuda:N"."""
    return None if device == "cpu" else cuda.Device(int(device.removeprefix("cuda:")))


def waiter(*devices: str) -> Callable[[], None]:
    """A function that waits for every stream of these devices."""
    gpus = [gpu.xp.cuda.Device(gpu.index) for gpu in map(gpu_of, devices) if gpu]

    def wait() -> None:
        for gpu in gpus:
            gpu.synchronize()

    return wait


def call_stream(name: str, call: Callable[[], object], images: int, device: str = "cpu", decodes: int = 0) -> Stream:
    """Each call stands for a batch of `images`."""

    def batches() -> Iterator[tuple[int, int]]:
        while True:
            call()
            yield images, decodes

    return Stream(name, batches(), waiter(device))


def with_masks(batch: Batch) -> None:
    """Masks are drawn only when they are asked for, and a trainer asks."""
    if batch.mask_source:
        batch.masks()


def loader_stream(name: str, loader: Loader | MultiLoader, use: Callable[[Batch], object] = with_masks) -> Stream:
    """Epoch after epoch, with `use` called on each batch.

    The warm-up lasts while the loader still takes fresh memory: until its window has turned over, or its cache is full.
    """
    loaders = loader.loaders if isinstance(loader, MultiLoader) else [loader]
    parts = Parts(loaders[0])

    def batches() -> Iterator[tuple[int, int]]:
        decoded = 0
        for _ in count():
            for step in loader:
                shares: Sequence[Batch] = [step] if isinstance(step, Batch) else step
                images = sum(map(len, shares))
                for place in range(len(shares)):
                    use(shares[place])
                del step, shares  # or the next batch could not take this one's memory
                before, decoded = decoded, sum(each.stats.decodes for each in loaders)
                yield images, decoded - before

    return Stream(
        name,
        batches(),
        waiter(*(each.device for each in loaders)),
        ahead=parts.batches_ahead + 1,
        warm_up=len(loader) if parts.cache_bytes else parts.window_steps,
        held=lambda: sum(each.memory_held for each in loaders),
        close=loader.close,
    )


def copy_stream(loader: Loader) -> Stream:
    """Copying one of this loader's batches within its device, which no renderer can beat by much."""
    output, gpu = Parts(loader).output, gpu_of(loader.device)
    size = math.prod(output.shape(loader.batch_size, loader.recipe.largest_size)) * np.dtype(output.dtype).itemsize
    noise = np.resize(np.random.default_rng(0).integers(256, size=1 << 20, dtype=np.uint8), size)
    copy: Any = partial(np.copyto, noise.copy(), noise)
    if gpu:
        with gpu.xp.cuda.Device(gpu.index):
            target, source = gpu.xp.asarray(noise), gpu.xp.asarray(noise)

        def copy() -> None:
            with gpu.xp.cuda.Device(gpu.index):
                gpu.xp.copyto(target, source)

    return call_stream("plain copy of a batch", copy, loader.batch_size, loader.device)
