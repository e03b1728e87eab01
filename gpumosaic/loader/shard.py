"""Which part of the global batch a loader makes."""

from dataclasses import dataclass
from typing import Self

from gpumosaic.arguments import whole
from gpumosaic.machine import launcher


@dataclass(frozen=True)
class Shard:
    """`rank` and `world_size` are the user's, and count processes. Each process may feed several devices."""

    rank: int | None = None
    world_size: int | None = None
    device: int = 0
    devices: int = 1

    @classmethod
    def given(cls, rank: int | None, world_size: int | None) -> Self:
        shard = cls(rank, world_size)
        shard.process(evaluates=False)
        return shard

    def process(self, evaluates: bool) -> tuple[int, int]:
        """The launcher supplies a missing half only if it agrees with the other: a guess would repeat images."""
        if self.rank is None and self.world_size is None:
            return (0, 1) if evaluates else launcher.launch()[:2]
        found, rank = launcher.launch(), self.rank
        world_size = whole("world_size", found.world_size if self.world_size is None else self.world_size, 1)
        if rank is None and world_size in (1, found.world_size):
            rank = found.rank % world_size
        return whole("rank", rank, high=world_size - 1), world_size

    def of_devices(self, evaluates: bool) -> tuple[int, int]:
        rank, world_size = self.process(evaluates)
        return rank * self.devices + self.device, world_size * self.devices
