"""Train Ultralytics detectors from gpumosaic's loader: `YOLO("yolo11n.pt").train(data=..., trainer=Trainer)`."""

from importlib.util import find_spec

if find_spec("ultralytics") is None:
    raise ModuleNotFoundError("The trainer needs Ultralytics: pip install ultralytics", name="ultralytics")

from gpumosaic.integrations.ultralytics.trainer import Trainer

__all__ = ["Trainer"]
