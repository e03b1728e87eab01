"""gpumosaic beside its peers, and on more and more GPUs."""

import tempfile
import textwrap
from collections.abc import Collection, Mapping
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import psutil

from gpumosaic.bench.copies import Copies, copy_dataset
from gpumosaic.bench.parts import Parts
from gpumosaic.bench.peers.dali import DaliPeer
from gpumosaic.bench.peers.ultralytics import ultralytics_stream
from gpumosaic.bench.streams import copy_stream, loader_stream
from gpumosaic.bench.survey import LARGE_DATASET
from gpumosaic.bench.timing import Pace, Rate, Stream, measure, race
from gpumosaic.datasets import Dataset
from gpumosaic.loader.loader import Loader
from gpumosaic.loader.multi import MultiLoader
from gpumosaic.machine import devices
from gpumosaic.machine.resources import usable_cores
from gpumosaic.recipes import Recipe, Yolo

PEERS = {
    "ultralytics": ("Ultralytics", "ultralytics", "pip install ultralytics"),
    "dali": ("DALI", "nvidia.dali", "pip install nvidia-dali-cuda130` or, for CUDA 12, `nvidia-dali-cuda120"),
}
MOST_COPIED_PIXELS = LARGE_DATASET * 1280 * 720
CACHED_IMAGES_PER_CORE = 512  # far more than the processor's caches hold, and quick to fill
CACHED_MEMORY_SHARE = 0.1  # of free RAM, for each of the two caches


def absence(peer: str) -> str | None:
    """Why this peer cannot run, with the remedy."""
    name, module, install = PEERS[peer]
    installed = find_spec(module.partition(".")[0]) and find_spec(module)
    return None if installed else f"{name} is not installed, so it is left out: run `{install}`."


def compared_recipe(recipe: Recipe, peers: Collection[str]) -> Recipe:
    """Ultralytics has only its own recipe, on squares."""
    if "ultralytics" not in peers or (isinstance(recipe, Yolo) and recipe.width == recipe.height):
        return recipe
    return Yolo(max(recipe.width, recipe.height), recipe.channels)


def _cached_part(copies: Copies, recipe: Recipe) -> Copies:
    image_bytes = 3 * max(recipe.largest_size) ** 2
    fitting = int(psutil.virtual_memory().available * CACHED_MEMORY_SHARE / image_bytes)
    return copies.first(max(1, min(fitting, CACHED_IMAGES_PER_CORE * usable_cores())))


def side_by_side(
    copies: Copies,
    recipe: Recipe,
    options: Mapping[str, Any],
    pace: Pace,
    peers: Collection[str] = tuple(PEERS),
    **others: Stream,
) -> dict[str, Rate]:
    """Rates by role, each to a ready batch on the device. `options` are Loader's. A missing peer is left out."""
    peers = [peer for peer in peers if not absence(peer)]
    loader, cached = Loader(copies.data, recipe, **{**options, "cache": False}), _cached_part(copies, recipe)
    batch_size, device, output = loader.batch_size, loader.device, Parts(loader).output
    streams = {
        "files": loader_stream("gpumosaic", loader),
        "cached": loader_stream("gpumosaic, cached", Loader(cached.data, recipe, **{**options, "cache": True})),
        **others,
    }
    if "ultralytics" in peers:
        assert isinstance(recipe, Yolo)
        for role, files, cache in (("ultralytics", copies, False), ("ultralytics cached", cached, True)):
            streams[role] = ultralytics_stream(files, recipe, batch_size, device, output.dtype, cache, pace)
    if "dali" in peers:
        dali = DaliPeer(copies, device)
        mosaic = partial(dali.mosaic, (recipe.width, recipe.height), output)
        streams["dali"] = dali.best_stream("DALI mosaic", mosaic, [batch_size], pace)
        streams["decode only"] = dali.best_stream(
            "DALI decoding only", dali.decoding, [batch_size, 4 * batch_size], pace
        )
    streams["copy"] = copy_stream(loader)
    return dict(zip(streams, race(list(streams.values()), pace), strict=True))


def compare(
    data: Dataset, recipe: Recipe, peers: Collection[str], options: Mapping[str, Any], pace: Pace
) -> tuple[list[Rate], str]:
    """The rates on temporary copies of a sample of the files, with a sentence that says which."""
    order = np.random.default_rng(0).permutation(len(data))
    if data.plain.any():
        order = order[data.plain[order]]  # one file that a peer dislikes would end its run
    pixels = data.sizes[order].prod(axis=1, dtype=np.int64).cumsum()
    sample = data.subset(order[: min(LARGE_DATASET, max(1, pixels.searchsorted(MOST_COPIED_PIXELS)))])
    recipe = compared_recipe(recipe, peers)
    with tempfile.TemporaryDirectory(prefix="gpumosaic-bench-") as folder:
        copies = copy_dataset(sample, Path(folder))
        files = f"copies of {len(sample):,} of the files ({len(_cached_part(copies, recipe).data):,} where cached)"
        try:
            rates = list(side_by_side(copies, recipe, options, pace, peers).values())
        except RuntimeError as error:  # how both peers report a file that they cannot take
            cause = textwrap.shorten(str(error), 300)
            raise ValueError(f"The comparison stopped ({cause}): try `gpumosaic check --decode`.") from error
    return rates, f"In turns on {files}; gpumosaic runs gm.{type(recipe).__name__} at {recipe.width}x{recipe.height}."


def scaling(data: Dataset, recipe: Recipe, options: Mapping[str, Any], pace: Pace) -> list[Rate]:
    """The joint rate of one process that feeds 1, 2, 4 and so on up to all of the GPUs."""
    shared = {name: value for name, value in options.items() if name != "device" and (name != "threads" or value)}
    (gpus, _), rates = devices.driver(), []
    for count in sorted({gpus, *(1 << power for power in range(gpus.bit_length()))}):
        loader = MultiLoader(data, recipe, devices=[f"cuda:{index}" for index in range(count)], **shared)
        rates.append(measure(loader_stream(f"gpumosaic, {count} GPU{'s' * (count > 1)}", loader), pace))
    return rates
