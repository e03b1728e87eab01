"""Ultralytics' training and validation, fed by gpumosaic's loader: call `enable()`, or pass `trainer=Trainer`."""

from importlib.util import find_spec

if find_spec("ultralytics") is None:
    raise ModuleNotFoundError("The trainer needs Ultralytics: pip install ultralytics", name="ultralytics")

from gpumosaic.integrations.ultralytics.enabling import enable
from gpumosaic.integrations.ultralytics.trainer import Trainer
from gpumosaic.integrations.ultralytics.validator import Validator

__all__ = ["Trainer", "Validator", "enable"]
