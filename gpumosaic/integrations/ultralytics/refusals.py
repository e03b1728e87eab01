"""What Ultralytics can be asked for that gpumosaic does not do."""

from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from ultralytics.utils import LOGGER

# Their task is "detect" too, but each trains on batches of its own kind.
FOREIGN_HEADS = {"RTDETRDecoder": "RT-DETR", "WorldDetect": "YOLO-World", "YOLOEDetect": "YOLOE"}


def check_arguments(args: Any) -> None:
    _refuse(*_unsupported_arguments(args))
    # Hosted notebooks come with the package, so having it is no request for its transforms.
    if getattr(args, "augmentations", None) is None and find_spec("albumentations"):
        LOGGER.warning(
            "gpumosaic: Albumentations is installed, so the stock loader would apply Blur, MedianBlur, ToGray and "
            "CLAHE, each to 1% of images. This run does not."
        )


def check_channels(channels: int) -> None:
    if channels not in (1, 3):
        _refuse(f"'channels: {channels}' in the data YAML: only grey and RGB images are decoded.")


def check_architecture(architecture: dict[str, Any]) -> None:
    """`architecture` is a parsed model YAML."""
    _, _, head, _ = architecture["head"][-1]
    if head in FOREIGN_HEADS:
        _refuse(f"{FOREIGN_HEADS[head]} models: only YOLO detectors with a fixed list of classes are fed.")


def _unsupported_arguments(args: Any) -> Iterator[str]:
    if args.task != "detect":
        yield f"task={args.task}: only upright boxes are moved with the image (task=detect)."
    if args.rect:
        yield "rect=True: every batch is imgsz x imgsz. Pass rect=False."
    if args.copy_paste:
        yield f"copy_paste={args.copy_paste}: it cuts objects out along polygons. Pass copy_paste=0."
    if getattr(args, "augmentations", None):
        yield "augmentations=[...]: Albumentations transforms are not run. Pass augmentations=[]."


def _refuse(*reasons: str) -> None:
    if reasons:
        listed = "".join(f"\n  - {reason}" for reason in reasons)
        raise ValueError(f"gpumosaic's Trainer does not support{listed}\nOmit trainer= to use the stock loader.")
