"""The CPU back end's targets."""

from functools import partial
from itertools import cycle, islice

import cv2
import numpy as np

from gpumosaic.bench.comparison import side_by_side
from gpumosaic.bench.streams import call_stream
from gpumosaic.bench.timing import race
from gpumosaic.machine.resources import usable_cores
from suite.cores import pinned
from suite.part import Findings, Result, Setting, not_measured, part, times

FILES_IN_MEMORY = 1024


@part(
    "cpu-peers",
    "One core, against the peers",
    {
        "from JPEG files, against Ultralytics' loader": "2x",
        "cached, against Ultralytics' loader with its RAM cache": "2x",
    },
    charted=True,
)
def peers(setting: Setting) -> Findings:
    """`gm.Yolo`, uint8. Every contender, with its threads and workers, is pinned to the same core. The cached ones run
    on 512 of the files. DALI runs its CPU operators; its mosaic has no zoom, and takes its partners from the batch."""
    with pinned(1):
        rates = side_by_side(setting.photos, setting.yolo(), setting.options(dtype="uint8"), setting.pace)
    results = [times(rates["files"], rates.get("ultralytics"), 2)]
    results.append(times(rates["cached"], rates.get("ultralytics cached"), 2))
    return Findings(results, list(rates.values()))


@part("cpu-threads", "Threads", {"two threads against one, from JPEG files": "1.8x"})
def threads(setting: Setting) -> Findings:
    """`gm.Yolo`, uint8. Neither is pinned, so the thread that plans may run beside the one worker."""
    if usable_cores() < 2:
        return Findings([not_measured("there is only one core")])
    streams = [setting.stream(f"threads={count}", setting.yolo(), threads=count, dtype="uint8") for count in (1, 2)]
    one, two = race(streams, setting.pace)
    return Findings([times(two, one, 1.8)], [one, two])


def _decode_files(files, count: int) -> None:
    for file in islice(files, count):
        cv2.imdecode(file, cv2.IMREAD_COLOR)


@part("cpu-darknet", "Darknet's recipe on one core", {"time of the whole loader, over `cv2.imdecode`'s": "at most 5x"})
def darknet(setting: Setting) -> Findings:
    """`gm.Darknet(size=608, mosaic_prob=1)`, float32, one thread, all pinned to one core. `cv2.imdecode` is given files
    that are already in memory. The last loader adds `blur=1` and `gaussian_noise=20`."""
    files = cycle([np.fromfile(path, np.uint8) for path in setting.photos.data.paths[:FILES_IN_MEMORY]])
    with pinned(1):
        decoding = partial(_decode_files, files, setting.batch)
        streams = [
            call_stream("`cv2.imdecode` alone", decoding, setting.batch, decodes=setting.batch),
            setting.stream("gpumosaic", setting.darknet()),
            setting.stream("gpumosaic, blur and noise", setting.darknet(blur=1, gaussian_noise=20)),
        ]
        alone, loader, _ = rates = race(streams, setting.pace)
    return Findings([Result(f"{alone.over(loader):.2f}x", alone.over(loader) <= 5)], rates)
