"""What is the same on either back end, or needs no device."""

import subprocess
import sys
import time

from gpumosaic.backends.cuda import CudaBackend
from gpumosaic.bench.parts import Parts
from gpumosaic.bench.streams import call_stream
from gpumosaic.bench.timing import race
from suite import opening as generated
from suite.cores import pinned
from suite.part import Findings, Result, Setting, at_least, not_measured, part


@part("host-planning", "Planning", dict.fromkeys(["`gm.Darknet(mosaic_prob=1)`", "`gm.Yolo`"], "400,000 images/s"))
def planning(setting: Setting) -> Findings:
    """Sampling, drawing and laying out, pinned to one core, for as many images at a time as on a GPU."""
    streams = []
    for recipe in (setting.darknet(size=setting.size), setting.yolo()):
        with setting.loader(recipe) as loader:
            plan_chunk = Parts(loader).planning(CudaBackend.chunk_images)
        streams.append(call_stream(type(recipe).__name__, plan_chunk, len(plan_chunk()[0])))
    with pinned(1):
        return Findings([at_least(rate, 400_000) for rate in race(streams, setting.pace)])


@part(
    "host-opening",
    "Opening a dataset",
    {
        "YOLO folder, 100,000 images with 700,000 boxes": "under 15 s, with an index under 100 MB",
        "the same, against 10,000 images": "in proportion (taken as at most 12x)",
        "COCO json, 118,000 images with 860,000 polygons": "under 10 s and 2 GB",
        "`gpumosaic check` on the photographs, start to exit": "none",
    },
)
def opening(setting: Setting) -> Findings:
    """Generated datasets, each time in a new process. The timed open found its files in the page cache."""
    start = time.perf_counter()
    command = [sys.executable, "-m", "gpumosaic", "check", setting.photos.folder / "images"]
    if (checked := subprocess.run(command, capture_output=True, text=True)).returncode > 1:
        raise RuntimeError(checked.stderr)
    check = Result(f"{time.perf_counter() - start:.1f} s for {len(setting.photos.data):,} images")
    if setting.quick:
        return Findings([*[not_measured("left out by --quick")] * 3, check])
    small, large, coco = generated.measure()
    slower, larger = (large[key] / small[key] for key in ("wall_s", "index_mb"))
    results = [
        Result("{wall_s:.1f} s, {index_mb:.0f} MB".format(**large), large["wall_s"] < 15 and large["index_mb"] < 100),
        Result(f"{slower:.1f}x the time, {larger:.1f}x the index", max(slower, larger) <= 12),
        Result("{wall_s:.1f} s, {peak_mb:.0f} MB".format(**coco), coco["wall_s"] < 10 and coco["peak_mb"] < 2000),
    ]
    return Findings([*results, check])
