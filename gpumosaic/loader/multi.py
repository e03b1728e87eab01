"""Feeding several devices from one process."""

import os
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from typing import Any, Self

from gpumosaic.arguments import ArgumentError
from gpumosaic.batch.batch import Batch
from gpumosaic.datasets import Dataset, DatasetWarning, Problem
from gpumosaic.loader.loader import Loader
from gpumosaic.recipes import Recipe


class MultiLoader:
    """One Loader for each device, in step. Each yields its part of a global batch of `batch_size * len(devices)`.

    Other arguments are Loader's and apply to each device. `rank` and `world_size` count processes.
    """

    def __init__(
        self,
        data: Dataset | str | os.PathLike[str],
        recipe: Recipe[Any],
        batch_size: int = 64,
        *,
        devices: Sequence[Any],
        split: str | None = None,
        **options: Any,
    ) -> None:
        if isinstance(devices, str) or not isinstance(devices, Sequence) or not devices:
            raise ArgumentError("devices", "a list such as ['cuda:0', 'cuda:1']", devices)
        if single := options.keys() & {"device", "stream"}:
            raise ValueError(f"MultiLoader has no {single.pop()}: it renders on each of `devices`' current stream.")
        first = Loader(data, recipe, batch_size, device=devices[0], split=split, **options)
        with warnings.catch_warnings(action="ignore", category=DatasetWarning):  # the first has given them
            self.loaders = [first, *(Loader(first.data, recipe, batch_size, device=d, **options) for d in devices[1:])]
        for place, loader in enumerate(self.loaders):
            loader.shard, loader.position = replace(loader.shard, device=place, devices=len(devices)), first.position

    def __len__(self) -> int:
        return len(self.loaders[0])

    def __iter__(self) -> Iterator[list[Batch]]:
        return filter(any, Loader.in_step(self.loaders))

    @property
    def epoch(self) -> int:
        return self.loaders[0].epoch

    def set_epoch(self, epoch: int) -> None:
        for loader in self.loaders:
            loader.set_epoch(epoch)

    @contextmanager
    def paused(self) -> Iterator[None]:
        with ExitStack() as stack:
            for loader in self.loaders:
                stack.enter_context(loader.paused())
            yield

    def state_dict(self) -> dict[str, Any]:
        return self.loaders[0].state_dict()

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for loader in self.loaders:
            loader.load_state_dict(state)

    @property
    def problems(self) -> list[Problem]:
        return list(dict.fromkeys(problem for loader in self.loaders for problem in loader.problems))

    def close(self) -> None:
        for loader in self.loaders:
            loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
