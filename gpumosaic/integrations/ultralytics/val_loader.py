"""A Loader in the shape that Ultralytics' validators expect."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np

from gpumosaic.datasets import Dataset
from gpumosaic.integrations.ultralytics.batches import DTYPE, batch_dict, source_entries
from gpumosaic.integrations.ultralytics.log import Log
from gpumosaic.integrations.ultralytics.splits import Split
from gpumosaic.loader.loader import Loader
from gpumosaic.recipes.evaluation import Letterbox


class ValLoader:
    """Stands in for a DataLoader. `options` are the Loader's. Ranks take turns at the batches of one process."""

    def __init__(self, data: Dataset, recipe: Letterbox, batch_size: int, args: Any, log: Log, **options: Any) -> None:
        if recipe.rect:
            # With NumPy's default sort, so that images of one shape fall into the same batches as in Ultralytics.
            data = data.subset(np.argsort(data.sizes[:, 1] / data.sizes[:, 0]))
        self.dataset, self.batch_size, self._args = Split(data), min(batch_size, len(data)), args
        self._new_loader = partial(Loader, data, recipe, self.batch_size, dtype=DTYPE, shrink="linear", **options)
        with log.taking_warnings():
            self.loader = self._new_loader()
        self.num_workers = self.loader.options.threads

    @property
    def sampler(self) -> list[int]:
        """This rank's images, in their order."""
        rank_of_image = np.arange(len(self.dataset)) // self.batch_size % self.loader.world_size
        return np.flatnonzero(rank_of_image == self.loader.rank).tolist()

    def __len__(self) -> int:
        return len(self.loader)

    def __bool__(self) -> bool:
        """Or a rank that has no batch would get a stock loader, and with it every image a second time."""
        return True

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self.loader:
            yield batch_dict(batch, self.loader.data, self._args) | source_entries(batch)

    def close(self) -> None:
        """Free the threads and the memory. Another loop takes new ones."""
        self.loader.close()
        self.loader = self._new_loader()
