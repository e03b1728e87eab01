"""Ultralytics' validators with their loader replaced, for `val`. In training they get the trainer's."""

from pathlib import Path
from typing import Any

import torch
from ultralytics.cfg import cfg2dict
from ultralytics.models.yolo.detect import DetectionValidator

from gpumosaic.integrations.ultralytics import refusals
from gpumosaic.integrations.ultralytics.log import Log
from gpumosaic.integrations.ultralytics.placement import placement
from gpumosaic.integrations.ultralytics.recipes import validation_recipe
from gpumosaic.integrations.ultralytics.splits import open_split
from gpumosaic.integrations.ultralytics.tasks import RTDETR, RTDETR_HEAD, TASKS, on_top_of, task_of
from gpumosaic.integrations.ultralytics.val_loader import ValLoader


class Validator(DetectionValidator):
    """Pass this class as `validator=` to `val`. Each instance builds on the stock validator for its task and model.

    Attributes:
        depth: How many bits the dataset's 16-bit images use.
    """

    depth: int | None = None

    def __init__(self, dataloader: Any = None, save_dir: Any = None, args: Any = None, _callbacks: Any = None) -> None:
        given = cfg2dict(args or {})
        task = given.get("task") or task_of(given.get("model"))
        refusals.check_task(task)
        refusals.check_stock_loader_is_unpatched()
        self.__class__ = on_top_of(type(self), TASKS[task].validator)
        super().__init__(dataloader, save_dir, given | {"task": task}, _callbacks)

    def __call__(self, trainer: Any = None, model: Any = None, **options: Any) -> Any:
        if trainer is not None:
            return super().__call__(trainer, model, **options)
        head = _head_of(model or self.args.model)
        refusals.check_head(head)
        if head == RTDETR_HEAD:
            self.__class__ = on_top_of(type(self), RTDETR.validator)
        try:
            return super().__call__(trainer, model, **options)
        finally:
            if isinstance(self.dataloader, ValLoader):
                self.dataloader.close()

    def get_dataloader(self, dataset_path: str | list[str], batch_size: int) -> ValLoader:
        log = Log()
        data = open_split(dataset_path, self.args, self.data, training=False, depth=self.depth, log=log)
        if self.names and (unknown := data.classes >= len(self.names)).any():
            log.warning(f"{unknown.sum():,} objects are left out, of classes beyond the model's {len(self.names)}.")
            data = data.keep_boxes(~unknown)
        stretch = isinstance(self, RTDETR.validator)
        recipe = validation_recipe(self.args, self.data["channels"], int(self.stride), self.args.rect, stretch)
        # Each image is read once, so nothing is cached. Channels stay first: exported models read raw memory.
        options = placement(self.device, self.args, log) | {"cache": False}
        log.info(f"{len(data):,} validation images on {options['device']}")
        return ValLoader(data, recipe, batch_size, self.args, log, **options)


def _head_of(model: Any) -> str:
    """The class of a model's last layer. A file goes by its name, as on Ultralytics' command line."""
    if isinstance(model, torch.nn.Module):
        layers = getattr(model, "model", None)
        return type(layers[-1]).__name__ if isinstance(layers, torch.nn.Sequential) else ""
    return RTDETR_HEAD if "rtdetr" in Path(str(model)).stem.lower() else ""
