"""The stock classes behind each kind of model that the loader feeds."""

from pathlib import Path
from typing import NamedTuple

from ultralytics.models.rtdetr.train import RTDETRTrainer
from ultralytics.models.rtdetr.val import RTDETRValidator
from ultralytics.models.yolo import detect, obb, pose, segment
from ultralytics.nn.tasks import guess_model_task, load_checkpoint, yaml_model_load


class Stock(NamedTuple):
    trainer: type
    validator: type


TASKS = {
    "detect": Stock(detect.DetectionTrainer, detect.DetectionValidator),
    "segment": Stock(segment.SegmentationTrainer, segment.SegmentationValidator),
    "pose": Stock(pose.PoseTrainer, pose.PoseValidator),
    "obb": Stock(obb.OBBTrainer, obb.OBBValidator),
}
# Its task is "detect" too, so only its last layer tells.
RTDETR, RTDETR_HEAD = Stock(RTDETRTrainer, RTDETRValidator), "RTDETRDecoder"


def task_of(model_file: str | Path | None) -> str:
    """For a trainer or validator that is made by hand, without `task`. File names mislead, so the layers decide."""
    suffix = Path(model_file or "").suffix
    if suffix not in (".pt", ".yaml", ".yml"):
        return "detect"
    model = load_checkpoint(model_file)[0] if suffix == ".pt" else yaml_model_load(model_file)
    return guess_model_task(model) or "detect"


def on_top_of(ours: type, stock: type) -> type:
    """`ours`, with `stock` slipped in between it and Ultralytics' detection class.

    The result keeps the name, by which older releases import a trainer in the processes of a multi-GPU run.
    """
    if issubclass(ours, stock):
        return ours
    return type(ours.__name__, (ours, stock), {"__module__": ours.__module__, "__qualname__": ours.__qualname__})
