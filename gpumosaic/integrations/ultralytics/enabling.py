"""Making the loader Ultralytics' default."""

import subprocess
import sys
from functools import wraps
from typing import Any

from ultralytics.engine import trainer, tuner
from ultralytics.engine.model import Model

from gpumosaic.integrations.ultralytics.log import Log
from gpumosaic.integrations.ultralytics.tasks import RTDETR, TASKS, on_top_of
from gpumosaic.integrations.ultralytics.trainer import Trainer
from gpumosaic.integrations.ultralytics.validator import Validator

OURS = {"trainer": Trainer, "validator": Validator}
FED = {stock for classes in (*TASKS.values(), RTDETR) for stock in classes}
STOCK_COMMAND, OUR_COMMAND = ["-m", "ultralytics.cfg.__init__"], ["-m", "gpumosaic", "yolo"]

_stock_class_for, _stock_tune = Model._smart_load, Model.tune


def enable() -> None:
    """Make every later `train`, `val` and `tune` in this process use the loader, unless it is given a class.

    Models that the loader cannot feed, such as classifiers, keep the stock one, and the log says so.
    """
    Model._smart_load, Model.tune = _class_for, _tune
    trainer.subprocess = tuner.subprocess = _Subprocess()


def _class_for(model: Model, key: str) -> type:
    stock = _stock_class_for(model, key)
    if key not in OURS:
        return stock
    if stock in FED:
        return on_top_of(OURS[key], stock)
    Log().warning(f"{stock.__name__} keeps the stock loader.")
    return stock


@wraps(_stock_tune)
def _tune(model: Model, use_ray: bool = False, *args: Any, **options: Any) -> Any:
    if use_ray:
        Log().warning("Ray's workers keep the stock loader. With use_ray=False every trial uses gpumosaic's.")
    return _stock_tune(model, use_ray, *args, **options)


class _Subprocess:
    """Stands in for that module where Ultralytics runs its own command line, as for each trial of `tune`."""

    def __getattr__(self, name: str) -> Any:
        return getattr(subprocess, name)

    def run(self, command: Any, **options: Any) -> Any:
        if command[1:3] == STOCK_COMMAND:
            command = [sys.executable, *OUR_COMMAND, *command[3:]]
        return subprocess.run(command, **options)
