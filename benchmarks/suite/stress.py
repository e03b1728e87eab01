"""What must hold on both back ends: start-up, memory, crowded images and large worlds."""

import subprocess
import sys
from statistics import median

import numpy as np

from gpumosaic.bench.advice import size_text
from gpumosaic.bench.copies import copy_dataset
from gpumosaic.bench.streams import loader_stream
from gpumosaic.bench.timing import measure, race
from suite.part import Findings, Setting, part, times
from suite.workloads import dataset_of, repeated, rewritten, with_box_counts

FIRST_BATCH = """
import sys, time
start = time.perf_counter()
import gpumosaic as gm
from gpumosaic.arrays import to_host
folder, size, batch_size, device = sys.argv[1:]
loader = gm.Loader(folder, gm.Darknet(int(size)), int(batch_size), device=device)
to_host(next(iter(loader)).counts)
print(time.perf_counter() - start)
"""
SMALL_DATASET = 128
THUMBNAILS_PER_PHOTO = 7
WORLD = 64


@part("cpu-start gpu-start", "Start-up")
def start(setting: Setting) -> Findings:
    """`gm.Darknet(size=608)` on 128 of the files, in a new process each time. An untimed run compiles the kernels."""
    folder = copy_dataset(setting.photos.first(SMALL_DATASET).data, setting.work).folder / "images"
    command = [
        sys.executable,
        "-c",
        FIRST_BATCH,
        *map(str, (folder, setting.scaled(608), setting.batch, setting.device)),
    ]
    _, *seconds = (float(subprocess.check_output(command)) for _ in range(1 + setting.pace.repeats))
    text = f"{median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"
    return Findings({"from `import gpumosaic` to the first batch": text})


@part("cpu-extremes gpu-extremes", "Extreme datasets")
def extremes(setting: Setting) -> Findings:
    """`gm.Yolo`. One image in eight is 6000x4000 and the rest 160x120, at batch 16; memory is read after each batch.
    The boxes are timed on cached thumbnails at 160x160, where they weigh most, and the batches that hold the crowded
    image are counted too."""
    thumbnails = rewritten(setting, (setting.scaled(160), setting.scaled(120)))
    photos = rewritten(setting, (setting.scaled(6000), setting.scaled(4000)))
    mixed = repeated(dataset_of(setting, photos + thumbnails * THUMBNAILS_PER_PHOTO))
    loader, held = setting.loader(setting.yolo(), mixed, batch_size=setting.batch // 4), []
    bound = loader.memory_bound
    stream = loader_stream("24 megapixels among thumbnails", loader, lambda _: held.append(loader.memory_held))
    mixed_rate = measure(stream, setting.pace)
    results = {"memory held for the large photographs": f"{size_text(max(held))}, of a bound of {size_text(bound)}"}

    small = repeated(dataset_of(setting, thumbnails), len(setting.photos.data))
    counts, recipe, streams = np.full(len(small), 7), setting.yolo(size=max(32, setting.scaled(160))), []
    for name, first in (("7 boxes in each image", 7), ("5,000 in one of them", 5000)):
        counts[0] = first
        streams.append(setting.stream(name, recipe, with_box_counts(small, counts), cache=True))
    even, crowded = race(streams, setting.pace)
    results["rate with one image of 5,000 boxes, against without it"] = times(crowded, even)
    return Findings(results, [mixed_rate, even, crowded])


@part("cpu-ranks gpu-ranks", "One rank of many")
def ranks(setting: Setting) -> Findings:
    """`gm.Yolo`, uint8, with the same `batch_size`. The files are listed 16 times, so an epoch outlasts the window."""
    data = repeated(setting.photos.data, 16 * len(setting.photos.data))
    streams = [
        setting.stream(name, setting.yolo(), data, dtype="uint8", rank=0, world_size=size)
        for name, size in (("alone", 1), (f"rank 0 of {WORLD}", WORLD))
    ]
    alone, rank = race(streams, setting.pace)
    return Findings({f"rank 0 of {WORLD}, against a lone loader": times(rank, alone)}, [alone, rank])
