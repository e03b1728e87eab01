"""Ultralytics' trainers with their loaders replaced."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils import RANK
from ultralytics.utils.torch_utils import unwrap_model

from gpumosaic.arrays import ceil_div
from gpumosaic.datasets import Dataset
from gpumosaic.integrations.ultralytics import refusals, run_record
from gpumosaic.integrations.ultralytics.augmentations import effects_for
from gpumosaic.integrations.ultralytics.batches import DTYPE
from gpumosaic.integrations.ultralytics.log import Log
from gpumosaic.integrations.ultralytics.placement import is_short_of_memory, layout_for, note_unused_cache, placement
from gpumosaic.integrations.ultralytics.recipes import training_recipe, validation_recipe
from gpumosaic.integrations.ultralytics.splits import Split, open_split
from gpumosaic.integrations.ultralytics.tasks import RTDETR, RTDETR_HEAD, TASKS, on_top_of, task_of
from gpumosaic.integrations.ultralytics.train_loader import TrainLoader
from gpumosaic.integrations.ultralytics.val_loader import ValLoader
from gpumosaic.loader.loader import Loader
from gpumosaic.machine.launcher import launch
from gpumosaic.recipes.yolo.recipe import Yolo

LEAST_STRIDE = 32
RECT_VARIABLE = "GPUMOSAIC_RECT"  # tells the ranks of a multi-GPU run that rect=True was asked for


class Trainer(DetectionTrainer):
    """Pass this class as `trainer=` to `train`. Each instance builds on the stock trainer for its task and model.

    `train` rejects keywords that it does not know, so the loader's own options are attributes, set in a subclass:

        class BalancedTrainer(Trainer):
            gpu_cache = "8GiB"

            def weights(self, data):
                return data.repeat_factors(0.1)

    Attributes:
        window: The Loader's `window`. None draws mosaic partners from the whole dataset.
        gpu_cache: The Loader's `cache` when training on a GPU: the memory that decoded images may take on each one.
        depth: How many bits the dataset's 16-bit images use.
        weights: The Loader's `weights`, or a method that gives them for the training Dataset.
    """

    window: int | None = 8
    gpu_cache: bool | str = False
    depth: int | None = None
    weights: Any = None

    def check_resume(self, overrides: dict[str, Any]) -> None:
        # The first point at which the arguments are final, a checkpoint's included. Nothing has been written yet.
        super().check_resume(overrides)
        if self.resume:
            self._take_over_options(run_record.options_of(self.args.resume))
        elif "task" not in overrides and self.args.task == "detect":
            self.args.task = task_of(self.args.model)
        if os.environ.get(RECT_VARIABLE):
            self.args.rect = True
        refusals.check_task(self.args.task)
        refusals.check_stock_loader_is_unpatched()
        effects_for(getattr(self.args, "augmentations", None))  # for its refusals
        self.__class__ = on_top_of(type(self), TASKS[self.args.task].trainer)

    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = True) -> Any:
        if cfg is not None:
            _, _, head, _ = (cfg if isinstance(cfg, dict) else yaml_model_load(cfg))["head"][-1]
            refusals.check_head(head)
            if head == RTDETR_HEAD:
                self.__class__ = on_top_of(type(self), RTDETR.trainer)
        return super().get_model(cfg, weights, verbose)

    def get_dataset(self) -> dict[str, Any]:
        description = super().get_dataset()
        refusals.check_channels(description["channels"])
        return description

    def build_recipe(self) -> Yolo:
        """The training recipe. Override this for the settings that `train` has no argument for."""
        return training_recipe(self.args, self.data["channels"], self._batch_stride, self._stretches)

    def build_dataset(self, img_path: str | list[str], mode: str = "train", batch: int | None = None) -> Split:
        key = str(img_path), mode
        if key not in self._opened:
            self._opened[key] = open_split(
                img_path, self.args, self.data, training=mode == "train", depth=self.depth, log=self._log
            )
        return Split(self._opened[key])

    def get_dataloader(
        self, dataset_path: str | list[str], batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> TrainLoader | ValLoader:
        split = self.build_dataset(dataset_path, mode, batch_size)
        if not isinstance(split, Split):
            refusals.refuse(f"the {type(split).__name__} that build_dataset returns. {refusals.BALANCING}")
        # `rank` counts within one machine, so it only tells whether to shard.
        rank, world_size = (0, 1) if rank == -1 else launch()[:2]
        options = placement(self.device, self.args, self._log, self.gpu_cache if mode == "train" else False)
        options |= {"rank": rank, "world_size": world_size, "layout": layout_for(self.model)}
        if mode == "train":
            # As stock: no repeats to fill one batch.
            return self._train_loader(split.data, min(batch_size, ceil_div(len(split), world_size)), options)
        recipe = validation_recipe(self.args, self.data["channels"], self._batch_stride, True, self._stretches)
        return ValLoader(split.data, recipe, batch_size, self.args, self._log, **options)

    def _train_loader(self, data: Dataset, batch_size: int, options: dict[str, Any]) -> TrainLoader:
        recipe, weights = self.build_recipe(), self.weights(data) if callable(self.weights) else self.weights
        options |= {"weights": weights, "window": self.window, "seed": self.args.seed, "dtype": DTYPE}
        with self._log.taking_warnings():
            loader = Loader(data, recipe, batch_size, **options)
        note_unused_cache(options, self.args, self._log)
        notes = [f"{len(data):,} training images on {loader.device}", f"window={self.window}"]
        notes += [f"cache={options['cache']}", *(["weighted"] if weights is not None else [])]
        notes += [f"{_effect_name(effect)}(p={effect.p:g})" for effect in recipe.effects]
        self._log.info(", ".join(notes))
        if RANK in (-1, 0):
            listed = None if weights is None else np.asarray(weights, np.float64).tolist()
            own = {"window": self.window, "gpu_cache": self.gpu_cache, "depth": self.depth, "weights": listed}
            run_record.write(self.save_dir, own)
        return TrainLoader(loader, self.args)

    def validate(self) -> Any:
        results = super().validate()
        # Only the first epoch is retried for want of memory, and it ran before validation had taken any.
        if isinstance(self.test_loader, ValLoader) and is_short_of_memory(self.test_loader.loader.device):
            self.test_loader.close()
        return results

    def run_callbacks(self, event: str) -> None:
        # Registered callbacks would outlive this trainer in the model's list, and reach each DDP rank twice.
        if event == "on_train_epoch_start":
            self.train_loader.begin_epoch(self.epoch)
        elif event == "on_train_epoch_end":
            self.train_loader.end_epoch()
        elif event == "on_train_end":
            self._log.info(self.train_loader.wait_report())
        super().run_callbacks(event)

    def train(self) -> None:
        try:
            with self._rect_passed_to_ranks():
                super().train()
        finally:
            # Ultralytics leaves them open after an error, and a notebook that keeps the trainer would keep GPU memory.
            for loader in (getattr(self, name, None) for name in ("train_loader", "test_loader")):
                if isinstance(loader, TrainLoader | ValLoader):
                    loader.close()

    @contextmanager
    def _rect_passed_to_ranks(self) -> Iterator[None]:
        """Ultralytics turns rect off as it launches them, since its own loader cannot share out such batches."""
        if not (self.ddp and self.args.rect):
            yield
            return
        self.args.rect, os.environ[RECT_VARIABLE] = False, "1"
        try:
            yield
        finally:
            self.args.rect = True
            del os.environ[RECT_VARIABLE]

    def _take_over_options(self, recorded: dict[str, Any] | None) -> None:
        """A resumed run keeps the options that it began with, unless this class sets others."""
        if recorded is None:
            self._log.info(f"there is no {run_record.NAME} in this run's folder, so it had the stock loader until now.")
        for name, value in (recorded or {}).items():
            if getattr(self, name) is getattr(Trainer, name):
                setattr(self, name, value)

    @property
    def _stretches(self) -> bool:
        return isinstance(self, RTDETR.trainer)

    @property
    def _batch_stride(self) -> int:
        return max(int(unwrap_model(self.model).stride.max()), LEAST_STRIDE)

    @cached_property
    def _log(self) -> Log:
        return Log()

    @cached_property
    def _opened(self) -> dict[tuple[str, str], Dataset]:
        """Splits by path and mode: batch sizing and each out-of-memory retry ask for the same ones again."""
        return {}


def _effect_name(effect: Any) -> str:
    return getattr(getattr(effect, "function", None), "__name__", type(effect).__name__)
