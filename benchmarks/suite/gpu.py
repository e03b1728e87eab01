"""The CUDA back end."""

import time
from dataclasses import replace
from itertools import islice
from unittest import mock

import numpy as np

import gpumosaic as gm
from gpumosaic.bench.comparison import scaling, side_by_side
from gpumosaic.bench.parts import Parts
from gpumosaic.bench.streams import call_stream, copy_stream
from gpumosaic.bench.timing import Stream, race
from gpumosaic.machine import devices, installation
from suite.cores import pinned
from suite.opencv_alone import decoding_stream
from suite.part import CannotRun, Findings, Setting, part, ratios, times
from suite.workloads import dataset_of, every_effect, repeated, rewritten, with_task

FEW_CORES = 2
STEP_SECONDS, STEPS, FIRST_STEPS = 0.02, 300, 10


def _confined(setting: Setting, name: str, data=None, **options) -> Stream:
    with pinned(FEW_CORES):
        stream = setting.stream(name, setting.yolo(), data, **options)
        next(stream.batches)  # its threads start here, and stay on these cores

    def batches():
        while True:
            with pinned(FEW_CORES):
                made = next(stream.batches)
            yield made

    return replace(stream, batches=batches())


@part("gpu-peers", "Against the peers")
def peers(setting: Setting) -> Findings:
    """`gm.Yolo`, float32, default settings. Each contender ends in a batch on the device, and has all cores unless its
    row says otherwise. The cached ones run on 512 files for each core. Ultralytics and DALI run at the settings that
    short trials find best. DALI's mosaic has no zoom, and takes its partners from the batch."""
    few = f"gpumosaic, {FEW_CORES} cores"
    confined = {
        "few": _confined(setting, few),
        "deterministic": _confined(setting, f"{few}, `deterministic=True`", deterministic=True),
    }
    rates = side_by_side(setting.photos, setting.yolo(), setting.options(), setting.pace, **confined)
    pairs = {
        "from JPEG files, against Ultralytics": ("files", "ultralytics"),
        f"from JPEG files on {FEW_CORES} cores, against Ultralytics on all": ("few", "ultralytics"),
        "from JPEG files, against DALI's mosaic": ("files", "dali"),
        "from JPEG files, against DALI decoding only": ("files", "decode only"),
        "cached, against Ultralytics with its RAM cache": ("cached", "ultralytics cached"),
    }
    return Findings(ratios(rates, pairs), list(rates.values()))


@part("gpu-waiting", "Time in `next()`")
def waiting(setting: Setting) -> Findings:
    """`gm.Yolo` from JPEG files, in a loop that sleeps 20 ms a step: 300 steps after the first 10."""
    found, steps = Findings(), STEPS // 20 if setting.quick else STEPS
    for name, cores in ("all cores", None), (f"{FEW_CORES} cores", FEW_CORES):
        with pinned(cores), setting.loader(setting.yolo()) as loader:
            waits, asked = [], time.perf_counter()
            for _ in islice((batch for _ in range(steps) for batch in loader), FIRST_STEPS + steps):
                waits.append(1e3 * (time.perf_counter() - asked))
                time.sleep(STEP_SECONDS)
                asked = time.perf_counter()
        found.results[name] = (
            f"{np.mean(waits[FIRST_STEPS:]):.2f} ms on average, {max(waits[FIRST_STEPS:]):.1f} at worst"
        )
    return found


@part("gpu-recipes", "Tasks, recipes and effects")
def recipes(setting: Setting) -> Findings:
    """From JPEG files, float32, against plain `gm.Yolo`. Polygons are the photographs' own, and masks are drawn at a
    quarter of the size. For pose, 17 points are spread over every box. `gm.Darknet` is at 608x608 with `mosaic_prob=1`;
    its second row adds `blur=1` and `gaussian_noise=20`."""
    stream, pasting = setting.stream, setting.yolo(copy_paste=0.3)
    tasks = {task: with_task(setting, task) for task in ("segment", "pose", "obb")}
    streams = [
        stream("`gm.Yolo`", setting.yolo()),
        *(stream(f"{task}, `copy_paste=0.3`", pasting, data) for task, data in tasks.items()),
        stream("every effect at `p=0.1`", setting.yolo(effects=every_effect(0.1))),
        stream("`gm.Detr`", gm.Detr(setting.size)),
        stream("`gm.Darknet`", setting.darknet()),
        stream("`gm.Darknet`, blur and noise", setting.darknet(blur=1, gaussian_noise=20)),
        stream("segment, cached", setting.yolo(), tasks["segment"], cache=True),
    ]
    plain, *others, _ = rates = race(streams, setting.pace)
    return Findings({rate.name: times(rate, plain) for rate in others}, rates)


@part("gpu-opencv", "Files that OpenCV decodes")
def opencv(setting: Setting) -> Findings:
    """`gm.Yolo` on two cores, against two threads of `cv2.imdecode` there, which are given files that are already in
    memory. The PNG files are eight of the photographs."""
    png, found = repeated(dataset_of(setting, rewritten(setting, None, ".png")), len(setting.photos.data)), Findings()
    for name, data in ("PNG", png), ("JPEG without DALI", setting.photos.data):
        with pinned(FEW_CORES), mock.patch.object(installation, "has_dali", lambda: False):
            alone = decoding_stream(data, setting.batch, FEW_CORES, f"{name}, `cv2.imdecode` alone")
            ours, theirs = race([setting.stream(name, setting.yolo(), data), alone], setting.pace)
        found.results[f"{name}, against `cv2.imdecode`"] = times(ours, theirs)
        found.rates += [ours, theirs]
    return found


@part("gpu-kernel", "The render kernel")
def kernel(setting: Setting) -> Findings:
    """float32. One batch's launch is repeated, with its plan and sources on the device; together with the output they
    are several times the size of the L2 cache. The copy is of that batch, from device to device."""
    found = Findings()
    for recipe in (setting.yolo(), setting.darknet(size=setting.size)):
        with setting.loader(recipe) as loader, (parts := Parts(loader)).backend.working():
            decoded = parts.decoded()
            launches = call_stream("kernel", parts.kernel(decoded), setting.batch, setting.device)
            render, copy = race([launches, copy_stream(loader)], setting.pace)
        found.results[f"`gm.{type(recipe).__name__}`"] = (
            f"{render} images/s, {times(copy, render)} the time of the copy"
        )
    return found


@part("gpu-devices", "More GPUs")
def more_devices(setting: Setting) -> Findings:
    """`gm.MultiLoader` from JPEG files with `gm.Yolo`: one process, and the rate of all its GPUs together."""
    if devices.driver()[0] < 2:
        raise CannotRun("there is only one GPU")
    return Findings(rates=scaling(setting.photos.data, setting.yolo(), setting.options(), setting.pace))
