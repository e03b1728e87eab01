"""What is the same on either back end, or needs no device."""

import re
import subprocess
import sys
import time
from itertools import product

import open_dataset

from gpumosaic.backends.cuda import CudaBackend
from gpumosaic.backends.cuda.kernel_source import kernel_source
from gpumosaic.backends.cuda.render import render_defines
from gpumosaic.bench.compiler import compiled
from gpumosaic.bench.parts import Parts
from gpumosaic.bench.streams import call_stream
from gpumosaic.bench.timing import pinned, race
from gpumosaic.output import OutputFormat
from suite.part import Findings, Result, Setting, at_least, not_measured, part

COMPILED_FORMATS = [("float32", "nchw"), ("float16", "nhwc"), ("uint8", "nchw")]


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
    small, large, coco = open_dataset.measure()
    slower, larger = (large[key] / small[key] for key in ("wall_s", "index_mb"))
    results = [
        Result("{wall_s:.1f} s, {index_mb:.0f} MB".format(**large), large["wall_s"] < 15 and large["index_mb"] < 100),
        Result(f"{slower:.1f}x the time, {larger:.1f}x the index", max(slower, larger) <= 12),
        Result("{wall_s:.1f} s, {peak_mb:.0f} MB".format(**coco), coco["wall_s"] < 10 and coco["peak_mb"] < 2000),
    ]
    return Findings([*results, check])


@part("host-compiler", "The render kernel, as compiled")
def compiler(setting: Setting) -> Findings:
    """NVRTC for sm_90 (H100), with CuPy's options. The general kernel serves mixup, cutmix, rotation and perspective.
    A thread renders four pixels. The widest store is read from the PTX."""
    table = [["Output", "Kernel", "Registers", "Spilled, bytes", "Stack, bytes", "Widest store, bytes"]]
    for (dtype, layout), general in product(COMPILED_FORMATS[: 1 if setting.quick else None], (False, True)):
        source = kernel_source("render.cu", **render_defines(OutputFormat.of(dtype, layout), general))
        log, ptx = compiled(source, "90")
        usage = re.search(r"for render\s.*?(\d+) bytes stack frame, (\d+) bytes spill st.*?Used (\d+) reg", log, re.S)
        stores = re.findall(r"st\.global(?:\.[a-z]+)?(?:\.v(\d))?\.[a-z](\d+)", ptx)
        widest = max(int(lanes or 1) * int(bits) // 8 for lanes, bits in stores)
        table.append([f"{dtype} {layout}", "general" if general else "common", *usage.group(3, 2, 1), str(widest)])
    return Findings(table=table)
