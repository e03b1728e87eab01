"""The CPU back end beside its peers."""

from importlib.util import find_spec

import gpumosaic as gm
from gpumosaic.bench.comparison import absence, side_by_side
from gpumosaic.bench.copies import copy_dataset
from gpumosaic.bench.peers.ultralytics import ultralytics_stream
from gpumosaic.bench.timing import race
from gpumosaic.machine.resources import usable_cores
from suite.cores import pinned
from suite.opencv_alone import decoding_stream
from suite.part import CannotRun, Findings, Setting, part, ratios, times
from suite.torchvision_detr import torchvision_stream
from suite.workloads import dataset_of, repeated, rewritten, with_task

BATCHES_OF_FILES = 64  # eight times what either loader keeps as partners


@part("cpu-peers", "One core, against the peers")
def peers(setting: Setting) -> Findings:
    """`gm.Yolo`, uint8. Every contender, with its threads and workers, is pinned to the same core. The cached ones run
    on 512 of the files. DALI runs its CPU operators; its mosaic has no zoom, and takes its partners from the batch."""
    with pinned(1):
        rates = side_by_side(setting.photos, setting.yolo(), setting.options(dtype="uint8"), setting.pace)
    pairs = {
        "from JPEG files, against Ultralytics' loader": ("files", "ultralytics"),
        "cached, against Ultralytics' loader with its RAM cache": ("cached", "ultralytics cached"),
    }
    return Findings(ratios(rates, pairs), list(rates.values()))


def _against_ultralytics(setting: Setting, cases: dict[str, tuple]) -> Findings:
    """Each case is a dataset, a recipe and the loader's options."""
    if why := absence("ultralytics"):
        raise CannotRun(why)
    found = Findings()
    for place, (name, (data, recipe, options)) in enumerate(cases.items()):
        options = {"batch_size": setting.batch // 2, "dtype": "uint8"} | options
        batch_size = options["batch_size"]
        copies = copy_dataset(repeated(data, BATCHES_OF_FILES * batch_size), setting.work / str(place))
        with pinned(1):
            peer = ultralytics_stream(copies, recipe, batch_size, "cpu", "uint8", False, setting.pace)
            ours, theirs = race([setting.stream(name, recipe, copies.data, **options), peer], setting.pace)
        found.results[name] = f"{times(ours, theirs)}: {ours} against {theirs} images/s"
    return found


@part("cpu-tasks", "Each task on one core, against Ultralytics")
def tasks(setting: Setting) -> Findings:
    """`gm.Yolo`, uint8, batch 32. Polygons are the photographs' own, and both loaders draw masks at a quarter of the
    size. For pose, 17 points are spread over every box."""
    cases = {task: (with_task(setting, task), setting.yolo(), {}) for task in ("segment", "pose", "obb")}
    cases["segment, `copy_paste=0.3`"] = cases["segment"][0], setting.yolo(copy_paste=0.3), {}
    return _against_ultralytics(setting, cases)


@part("cpu-slowest", "The slowest cases on one core, against Ultralytics")
def slowest(setting: Setting) -> Findings:
    """`gm.Yolo`, uint8, batch 32. The large files are eight of the photographs at 4000x3000 with grain added, at batch
    4. With `window=None` gpumosaic draws partners from the whole dataset, which Ultralytics does only with a cache."""
    photos, yolo = setting.photos.data, setting.yolo
    large = dataset_of(setting, rewritten(setting, (setting.scaled(4000), setting.scaled(3000))))
    cases = {
        "12-megapixel JPEG": (large, yolo(), {"batch_size": max(1, setting.batch // 16)}),
        "PNG": (dataset_of(setting, rewritten(setting, None, ".png")), yolo(), {}),
        "`window=None`": (photos, yolo(), {"window": None}),
        "`degrees=10`": (photos, yolo(degrees=10), {}),
        "`mixup=0.5`": (photos, yolo(mixup=0.5), {}),
    }
    return _against_ultralytics(setting, cases)


@part("cpu-detr", "DETR's recipe on one core")
def detr(setting: Setting) -> Findings:
    """`gm.Detr`, float32, batch 16, against the same steps as torchvision's v2 transforms on Pillow's images."""
    if not find_spec("torchvision"):
        raise CannotRun("torchvision is not installed")
    batch_size = setting.batch // 4
    with pinned(1):
        loader = setting.stream("gpumosaic", gm.Detr(setting.size), batch_size=batch_size)
        ours, theirs = race([loader, torchvision_stream(setting.photos.data, setting.size, batch_size)], setting.pace)
    return Findings({"against torchvision": times(ours, theirs)}, [ours, theirs])


@part("cpu-darknet", "Darknet's recipe on one core")
def darknet(setting: Setting) -> Findings:
    """`gm.Darknet(size=608, mosaic_prob=1)`, float32, one thread, all pinned to one core. `cv2.imdecode` is given files
    that are already in memory. The last loader adds `blur=1` and `gaussian_noise=20`."""
    with pinned(1):
        streams = [
            decoding_stream(setting.photos.data, setting.batch),
            setting.stream("gpumosaic", setting.darknet()),
            setting.stream("gpumosaic, blur and noise", setting.darknet(blur=1, gaussian_noise=20)),
        ]
        alone, loader, _ = rates = race(streams, setting.pace)
    return Findings({"time of the whole loader, over `cv2.imdecode`'s": times(alone, loader)}, rates)


@part("cpu-threads", "Threads")
def threads(setting: Setting) -> Findings:
    """`gm.Yolo`, uint8. Neither is pinned, so the thread that plans may run beside the one worker."""
    if usable_cores() < 2:
        raise CannotRun("there is only one core")
    streams = [setting.stream(f"threads={count}", setting.yolo(), threads=count, dtype="uint8") for count in (1, 2)]
    one, two = race(streams, setting.pace)
    return Findings({"two threads against one, from JPEG files": times(two, one)}, [one, two])
