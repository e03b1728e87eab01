"""A Loader in the shape that Ultralytics' training loop expects."""

import time
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, cast

import torch
from ultralytics.utils import LOGGER

from gpumosaic.batch.batch import Batch
from gpumosaic.datasets import Dataset
from gpumosaic.integrations.ultralytics.training_set import TrainingSet
from gpumosaic.loader.loader import Loader
from gpumosaic.recipes.yolo.recipe import Yolo


class TrainLoader:
    """Stands in for a DataLoader. `options` are the Loader's."""

    drop_last = False

    def __init__(self, data: Dataset, recipe: Yolo, *, batch_size: int, threads: int, **options: Any) -> None:
        # The stock `preprocess_batch`, and any that a user wrote, divides by 255.
        self.loader = Loader(data, recipe, batch_size=batch_size, threads=threads, dtype="uint8", **options)
        self.dataset = _ClosableSet(self.loader)
        self.sampler = _Sampler(self.loader)
        self.batch_size = batch_size
        self.num_workers = threads
        # Unlike the loader's own clock, this one stops for validation.
        self._seconds_in_epochs = self._epoch_began = 0.0

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # As a generator this does nothing before the first `next`. Ultralytics relies on that: it drops one iterator
        # unused in each epoch, and on ranks above 0 makes the one it uses before it closes the mosaic.
        for batch in self.loader:
            yield as_batch_dict(batch, self.loader.data)

    def begin_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)  # Ultralytics tells the sampler only under DDP
        self._epoch_began = time.perf_counter()

    def end_epoch(self) -> None:
        self._seconds_in_epochs += time.perf_counter() - self._epoch_began

    def reset(self) -> None:
        """Ultralytics asks for prefetched mosaics to be dropped, which the change of recipe sees to."""

    def close(self) -> None:
        self.loader.close()

    def log_wait(self) -> None:
        waited, trained = self.loader.stats.waited, self._seconds_in_epochs
        LOGGER.info(
            f"gpumosaic: waited {waited:.1f} s for data in {trained:.1f} s of training ({waited / trained:.1%})"
        )


class _ClosableSet(TrainingSet):
    def __init__(self, loader: Loader) -> None:
        super().__init__(loader.data)
        self._loader = loader

    def close_mosaic(self, hyp: Any) -> None:
        self._loader.set_recipe(replace(cast(Yolo, self._loader.recipe), mosaic=0, mixup=0, cutmix=0))


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader) * self._loader.batch_size

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)


def as_batch_dict(batch: Batch, data: Dataset) -> dict[str, Any]:
    """Ultralytics' batch: all boxes in one unpadded list. The host knows its length, so nothing waits for a GPU."""
    tensors = batch.torch()
    total, counts = int(batch.host_counts.sum()), tensors.counts.long()
    image = torch.repeat_interleave(counts, output_size=total)
    slot = torch.arange(total, device=counts.device) - (counts.cumsum(0) - counts)[image]
    return {
        "img": tensors.images,
        "bboxes": tensors.boxes[image, slot],
        "cls": tensors.classes[image, slot].float()[:, None],
        "batch_idx": image.float(),
        "im_file": [data.paths[index] for index in batch.host_indices],
    }
