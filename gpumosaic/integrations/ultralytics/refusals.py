"""What Ultralytics can be asked for that gpumosaic does not do."""

import inspect
from importlib import import_module
from typing import Any, NoReturn

from gpumosaic.integrations.ultralytics.tasks import TASKS

# Their tasks are among ours, but each trains on batches of its own kind.
FOREIGN_HEADS = {"World": "YOLO-World", "YOLOE": "YOLOE"}

BALANCING = (
    "To balance classes, give a subclass of Trainer `def weights(self, data): return data.repeat_factors(0.1)`, or "
    "any other number for each image."
)
AUGMENTING = "Pass your transforms as augmentations=[...]."
# The parts of the stock loader that recipes on the web replace, none of which runs here.
STOCK_PARTS = {
    "ultralytics.data.build.YOLODataset": BALANCING,
    "ultralytics.data.dataset.YOLODataset": BALANCING,
    "ultralytics.data.base.BaseDataset": BALANCING,
    "ultralytics.models.rtdetr.train.RTDETRDataset": BALANCING,
    "ultralytics.models.yolo.detect.train.build_yolo_dataset": BALANCING,
    "ultralytics.data.dataset.v8_transforms": AUGMENTING,
    "ultralytics.data.augment.Albumentations": AUGMENTING,
}


def refuse(what: str) -> NoReturn:
    raise ValueError(
        f"gpumosaic does not support {what}\nFor the stock loader, omit trainer=, validator= and enable(), or run "
        "`yolo` in place of `gpumosaic yolo`."
    )


def check_task(task: str) -> None:
    if task not in TASKS:
        refuse(f"task={task}: only {', '.join(TASKS)} are fed.")


def check_head(head: str) -> None:
    """`head` names the class of a model's last layer."""
    for start, family in FOREIGN_HEADS.items():
        if head.startswith(start):
            refuse(f"{family} models: only those with a fixed list of classes are fed.")


def check_channels(channels: int) -> None:
    if channels not in (1, 3):
        refuse(f"'channels: {channels}' in the data YAML: only grey and RGB images are decoded.")


def check_stock_loader_is_unpatched() -> None:
    for path, remedy in STOCK_PARTS.items():
        module, name = path.rsplit(".", 1)
        if _is_patched(getattr(import_module(module), name)):
            refuse(f"a replaced or patched {name}: the stock loader is not run, so it would have no effect. {remedy}")


def _is_patched(part: Any) -> bool:
    methods = filter(inspect.isfunction, vars(part).values()) if inspect.isclass(part) else ()
    return not all(getattr(piece, "__module__", "").startswith("ultralytics.") for piece in (part, *methods))
