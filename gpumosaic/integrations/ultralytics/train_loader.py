"""A Loader in the shape that Ultralytics' training loop expects."""

import time
from collections.abc import Iterator
from typing import Any, cast

from gpumosaic.integrations.ultralytics.batches import batch_dict
from gpumosaic.integrations.ultralytics.splits import Split
from gpumosaic.loader.loader import Loader
from gpumosaic.recipes.yolo.recipe import Yolo


class TrainLoader:
    """Stands in for a DataLoader."""

    drop_last = False

    def __init__(self, loader: Loader, args: Any) -> None:
        self.loader, self._args = loader, args
        self.dataset = _ClosableSplit(loader)
        self.sampler = _Sampler(loader)
        self.batch_size = loader.batch_size
        self.num_workers = loader.options.threads
        # Unlike the loader's own clock, this one stops for validation.
        self._seconds_in_epochs = self._epoch_began = 0.0

    def __len__(self) -> int:
        return len(self.loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        # As a generator this does nothing before the first `next`. Ultralytics relies on that: it drops one iterator
        # unused in each epoch, and on ranks above 0 makes the one it uses before it closes the mosaic.
        for batch in self.loader:
            yield batch_dict(batch, self.loader.data, self._args)

    def begin_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)  # Ultralytics tells the sampler only under DDP
        self._epoch_began = time.perf_counter()

    def end_epoch(self) -> None:
        self._seconds_in_epochs += time.perf_counter() - self._epoch_began

    def reset(self) -> None:
        """Ultralytics asks for prefetched mosaics to be dropped, which the change of recipe sees to."""

    def close(self) -> None:
        self.loader.close()

    def wait_report(self) -> str:
        waited, trained = self.loader.stats.waited, self._seconds_in_epochs
        return f"waited {waited:.1f} s for data in {trained:.1f} s of training ({waited / trained:.1%})"


class _ClosableSplit(Split):
    def __init__(self, loader: Loader) -> None:
        super().__init__(loader.data)
        self._loader = loader

    def close_mosaic(self, hyp: Any) -> None:
        self._loader.set_recipe(cast(Yolo, self._loader.recipe).closed())


class _Sampler:
    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __len__(self) -> int:
        return len(self._loader) * self._loader.batch_size

    def set_epoch(self, epoch: int) -> None:
        self._loader.set_epoch(epoch)
