"""Ultralytics' detection trainer with its training loader replaced."""

import math
from dataclasses import fields
from functools import cached_property
from typing import Any

from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.nn.tasks import yaml_model_load
from ultralytics.utils import LOGGER

from gpumosaic.datasets import Dataset
from gpumosaic.integrations.ultralytics import refusals
from gpumosaic.integrations.ultralytics.train_loader import TrainLoader
from gpumosaic.integrations.ultralytics.training_set import TrainingSet, open_training_set
from gpumosaic.machine import launcher, resources
from gpumosaic.recipes.yolo.recipe import Yolo

# The trainer closes the mosaic itself, since `time=` moves the last epoch as it runs.
_AUGMENTATION_ARGUMENTS = {field.name for field in fields(Yolo)} - {"size", "channels", "close_mosaic", "epochs"}


class Trainer(DetectionTrainer):
    """Pass this class as `trainer=` to `YOLO.train`. Validation keeps the stock loader.

    `train` rejects keywords that it does not know, so the loader's own options are attributes, set in a subclass:

        class CachingTrainer(Trainer):
            gpu_cache = "8GiB"

    Attributes:
        window: The Loader's `window`. None draws mosaic partners from the whole dataset.
        gpu_cache: The Loader's `cache` when training on a GPU: the memory that decoded images may take on each one.
    """

    window: int | None = 8
    gpu_cache: bool | str = False

    def check_resume(self, overrides: dict[str, Any]) -> None:
        # The first point at which the arguments are final, a checkpoint's included. Nothing has been written yet.
        super().check_resume(overrides)
        refusals.check_arguments(self.args)

    def get_dataset(self) -> dict[str, Any]:
        description = super().get_dataset()
        refusals.check_channels(description["channels"])
        return description

    def get_model(self, cfg: Any = None, weights: Any = None, verbose: bool = True) -> Any:
        if cfg is not None:
            refusals.check_architecture(cfg if isinstance(cfg, dict) else yaml_model_load(cfg))
        return super().get_model(cfg, weights, verbose)

    def build_dataset(self, img_path: str | list[str], mode: str = "train", batch: int | None = None) -> Any:
        if mode != "train":
            return super().build_dataset(img_path, mode, batch)
        if str(img_path) not in self._opened:
            self._opened[str(img_path)] = open_training_set(img_path, self.args, self.data)
        return TrainingSet(self._opened[str(img_path)])

    def get_dataloader(
        self, dataset_path: str | list[str], batch_size: int = 16, rank: int = 0, mode: str = "train"
    ) -> Any:
        if mode != "train":
            return super().get_dataloader(dataset_path, batch_size, rank, mode)
        data = self.build_dataset(dataset_path).data
        # `rank` counts within one machine, so it only tells whether to shard.
        rank, world_size = (0, 1) if rank == -1 else launcher.launch()[:2]
        device = str(self.device) if self.device.type == "cuda" else "cpu"
        cache = self._loader_cache(device)
        augmentation = {name: value for name, value in vars(self.args).items() if name in _AUGMENTATION_ARGUMENTS}
        LOGGER.info(f"gpumosaic: {len(data):,} training images on {device}, window={self.window}, cache={cache}")
        return TrainLoader(
            data,
            Yolo(size=self.args.imgsz, channels=self.data["channels"], **augmentation),
            batch_size=min(batch_size, math.ceil(len(data) / world_size)),  # as stock: no repeats to fill one batch
            threads=min(max(self.args.workers, 1), resources.usable_cores()),
            seed=self.args.seed,
            deterministic=self.args.deterministic,
            device=device,
            cache=cache,
            window=self.window,
            rank=rank,
            world_size=world_size,
        )

    def run_callbacks(self, event: str) -> None:
        # Registered callbacks would outlive this trainer in the model's list, and reach each DDP rank twice.
        if event == "on_train_epoch_start":
            self.train_loader.begin_epoch(self.epoch)
        elif event == "on_train_epoch_end":
            self.train_loader.end_epoch()
        elif event == "on_train_end":
            self.train_loader.log_wait()
        super().run_callbacks(event)

    def train(self) -> None:
        try:
            super().train()
        finally:
            # Ultralytics leaves it open after an error, and a notebook that keeps the trainer would keep GPU memory.
            if hasattr(self, "train_loader"):
                self.train_loader.close()

    @cached_property
    def _opened(self) -> dict[str, Dataset]:
        """Training sets by path: batch sizing and each out-of-memory retry ask for the same one again."""
        return {}

    def _loader_cache(self, device: str) -> bool | str:
        """`cache=` offers RAM or disk, so it never becomes a claim on GPU memory."""
        asked = str(self.args.cache).lower()
        in_ram = asked in ("true", "ram")
        cache = in_ram if device == "cpu" else self.gpu_cache
        if not cache and (in_ram or asked == "disk"):
            remedy = 'Pass cache="ram"' if device == "cpu" else 'Set gpu_cache = "8GiB" in a subclass of Trainer'
            LOGGER.warning(
                f"gpumosaic: cache={self.args.cache!r} applies to validation only; training images are decoded in "
                f"every epoch. {remedy} to keep them in the memory of {device}."
            )
        return cache
