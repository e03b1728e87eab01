"""Feeding several devices from one process."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

from gpumosaic.arguments import ArgumentError
from gpumosaic.batch.batch import Batch
from gpumosaic.datasets import Dataset, Problem, open_dataset
from gpumosaic.loader.loader import Loader
from gpumosaic.machine import launcher
from gpumosaic.recipes import Recipe


class MultiLoader:
    """One Loader for each device, in step. Each yields its part of a global batch of `batch_size * len(devices)`.

    Other arguments are Loader's and apply to each device. `rank` and `world_size` count processes.
    """

    def __init__(
        self,
        data: Dataset | str | os.PathLike[str],
        recipe: Recipe,
        batch_size: int = 64,
        *,
        devices: Sequence[Any],
        rank: int | None = None,
        world_size: int | None = None,
        **options: Any,
    ) -> None:
        if isinstance(devices, str) or not isinstance(devices, Sequence) or not devices:
            raise ArgumentError("devices", "a list such as ['cuda:0', 'cuda:1']", devices)
        if single := options.keys() & {"device", "stream"}:
            raise ValueError(f"MultiLoader has no {single.pop()}: it renders on each of `devices`' current stream.")
        if isinstance(data, str | os.PathLike):
            data = open_dataset(data, strict=options.get("strict", False))
        options.setdefault("threads", max(1, launcher.usable_cores() // len(devices)))
        # A loader does no work until it is iterated, so this one only checks the arguments and finds the rank.
        process = Loader(data, recipe, batch_size, device="cpu", rank=rank, world_size=world_size, **options)
        first, total = process.rank * len(devices), process.world_size * len(devices)
        self._opening_problems = process.problems
        self.loaders = [
            Loader(process.data, recipe, batch_size, device=device, rank=first + place, world_size=total, **options)
            for place, device in enumerate(devices)
        ]

    def __len__(self) -> int:
        return len(self.loaders[0])

    def __iter__(self) -> Iterator[list[Batch]]:
        loops = [loader.steps() for loader in self.loaders]
        for loader in self.loaders:
            loader.start()
        yield from (list(batches) for batches in zip(*loops, strict=True) if any(batches))

    def set_epoch(self, epoch: int) -> None:
        for loader in self.loaders:
            loader.set_epoch(epoch)

    def state_dict(self) -> dict[str, Any]:
        return self.loaders[-1].state_dict()  # the last to advance: a step counts only if it was handed over whole

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        for loader in self.loaders:
            loader.load_state_dict(state)

    @property
    def problems(self) -> list[Problem]:
        by_path = {problem.path: problem for loader in self.loaders for problem in loader.problems}
        return [*self._opening_problems, *by_path.values()]

    def close(self) -> None:
        for loader in self.loaders:
            loader.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
