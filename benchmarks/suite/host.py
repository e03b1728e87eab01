"""What is the same on either back end, or needs no device."""

import subprocess
import sys
import time

import numpy as np

import gpumosaic as gm
from gpumosaic.backends.cuda import CudaBackend
from gpumosaic.bench.parts import Parts
from gpumosaic.bench.streams import call_stream
from gpumosaic.bench.timing import race
from suite import opening as generated
from suite.cores import pinned
from suite.part import Findings, Setting, part
from suite.workloads import dataset_of, repeated, rewritten, with_box_counts

WEIGHTED_IMAGES = 2_000_000


@part("host-planning", "Planning")
def planning(setting: Setting) -> Findings:
    """Sampling, drawing, laying out and checking, pinned to one core, for as many images at a time as on a GPU."""
    streams = []
    for recipe in (setting.darknet(size=setting.size), setting.yolo(), gm.Detr(setting.size)):
        with setting.loader(recipe) as loader:
            plan_chunk = Parts(loader).planning(CudaBackend.chunk_images)
        streams.append(call_stream(f"`gm.{type(recipe).__name__}`", plan_chunk, len(plan_chunk().plan)))
    with pinned(1):
        return Findings({rate.name: f"{rate} images/s" for rate in race(streams, setting.pace)})


@part("host-weights", "Weighted sampling")
def weights(setting: Setting) -> Findings:
    """The slowest of three epochs, from the start of the loop to its first batch, with log-normal weights. The images
    are thumbnails at 64x64, so that decoding does not hide the sampler."""
    images = WEIGHTED_IMAGES // 100 if setting.quick else WEIGHTED_IMAGES
    thumbnails = dataset_of(setting, rewritten(setting, (64, 48)))
    bare = with_box_counts(thumbnails, np.zeros(len(thumbnails), int))
    data, seconds = with_box_counts(repeated(bare, images), np.ones(images, int)), []
    with setting.loader(setting.yolo(size=64), data, weights=np.random.default_rng(0).lognormal(size=images)) as loader:
        for epoch in range(4):
            loader.set_epoch(epoch)
            start = time.perf_counter()
            next(iter(loader))
            seconds.append(time.perf_counter() - start)
    return Findings(
        {f"start of an epoch of {images:,} images": f"{max(seconds[1:]):.2f} s ({seconds[0]:.2f} for the first)"}
    )


@part("host-opening", "Opening a dataset")
def opening(setting: Setting) -> Findings:
    """Generated datasets, each time in a new process. The timed open found its files in the page cache. COCO's objects
    are ovals: polygons of 25 points, or as masks the packed run lengths of 11,003 such ovals in turn."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "gpumosaic", "check", setting.photos.folder / "images"]
    if (checked := subprocess.run(command, capture_output=True, text=True)).returncode > 1:
        raise RuntimeError(checked.stderr)
    results = {f"`gpumosaic check` on {len(setting.photos.data):,} photographs": f"{time.perf_counter() - start:.1f} s"}
    for row in [] if setting.quick else generated.measure(coco_tasks=("detect", "segment")):
        name = "{format}, {images:,} images, {boxes:,} objects, {task}".format(**row)
        results[name] = "{wall_s:.1f} s; {peak_mb:,.0f} MB at the peak, {index_mb:,.0f} MB kept".format(**row)
    return Findings(results)
