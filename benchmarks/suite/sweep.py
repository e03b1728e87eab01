"""Each feature once, on inputs that nothing was tuned to."""

from collections.abc import Iterator
from dataclasses import replace
from importlib import import_module
from importlib.util import find_spec

import numpy as np

import gpumosaic as gm
from gpumosaic.bench.streams import loader_stream
from gpumosaic.bench.timing import Stream, measure
from suite.part import Findings, Setting, part
from suite.workloads import dataset_of, every_effect, repeated, rewritten, with_box_counts

MOST_REPEATS = 3


def _streams(setting: Setting) -> Iterator[Stream]:
    """One at a time, so that only one holds memory."""
    stream, yolo, darknet, photos = setting.stream, setting.yolo, setting.darknet, setting.photos.data
    eighth, quarter = setting.batch // 8, setting.batch // 4
    yield stream("no change", yolo())
    for size in sorted({1, eighth, 4 * setting.batch}):
        yield stream(f"batch {size}", yolo(), batch_size=size)
    yield stream(f"size {setting.scaled(160)}", yolo(size=setting.scaled(160)))
    yield stream(f"size {setting.scaled(1280)}, batch {quarter}", yolo(size=setting.scaled(1280)), batch_size=quarter)
    for dtype, layout in ("float16", "nchw"), ("uint8", "nchw"), ("float32", "nhwc"):
        yield stream(f"{dtype} {layout}", yolo(), dtype=dtype, layout=layout)
    yield stream("`window=None`", yolo(), window=None)
    yield stream("`mixup=1`", yolo(mixup=1))
    yield stream("`degrees=10`", yolo(degrees=10))
    yield stream("`cutmix=1`", yolo(cutmix=1))
    for effect in [*every_effect(1), gm.effects.Call(np.invert)]:
        yield stream(f"`{type(effect).__name__}` on every image", yolo(effects=[effect]))
    yield stream("`weights=`", yolo(), weights=np.random.default_rng(0).lognormal(size=len(photos)))
    yield stream("500 boxes an image", yolo(), with_box_counts(photos, np.full(len(photos), 500)))
    png = repeated(dataset_of(setting, rewritten(setting, None, ".png")))
    yield stream(f"PNG, batch {quarter}", yolo(), png, batch_size=quarter)
    large = repeated(dataset_of(setting, rewritten(setting, (setting.scaled(4000), setting.scaled(3000)))))
    yield stream(f"12 megapixels, batch {eighth}", yolo(), large, batch_size=eighth)
    yield stream("`gm.Darknet`", darknet())
    yield stream("`gm.Darknet`, `blur=1`", darknet(blur=1))
    yield stream("`gm.Darknet`, `track=True`", darknet(track=True, mini_batch=eighth, time_steps=4))
    yield stream("`gm.Letterbox`", gm.Letterbox(setting.size))
    yield stream("`gm.Letterbox`, `rect=True`", gm.Letterbox(setting.size, rect=True))
    yield stream("`gm.Stretch`", gm.Stretch(setting.size))
    multi = gm.MultiLoader(photos, yolo(), setting.batch, devices=[setting.device], world_size=1)
    yield loader_stream("`gm.MultiLoader`, one device", multi)
    if find_spec("torch"):
        import_module("torch")  # or its import would be timed as the first batch's
        yield loader_stream("`batch.torch()`", setting.loader(yolo()), gm.Batch.torch)


@part("cpu-sweep gpu-sweep", "Feature by feature")
def sweep(setting: Setting) -> Findings:
    """From JPEG files with the default threads: `gm.Yolo`, float32 nchw, and one change in each row. `gm.Darknet` is at
    608x608 with `mosaic_prob=1`. Rows are timed one after another, with at most three timings of half the length."""
    pace = replace(setting.pace, seconds=setting.pace.seconds / 2, repeats=min(setting.pace.repeats, MOST_REPEATS))
    return Findings(rates=[measure(stream, pace) for stream in _streams(setting)])
