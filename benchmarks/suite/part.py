"""What a part of the suite is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

import gpumosaic as gm
from gpumosaic.bench.copies import Copies
from gpumosaic.bench.streams import loader_stream
from gpumosaic.bench.timing import Pace, Rate, Stream

SIZE, BATCH = 640, 64


@dataclass(frozen=True)
class Setting:
    photos: Copies
    source: Path  # the dataset that they were copied from
    work: Path  # an empty folder
    device: str
    pace: Pace
    quick: bool = False
    size: int = SIZE  # tests lower these two, and every other size follows
    batch: int = BATCH

    def scaled(self, pixels: int) -> int:
        return pixels * self.size // SIZE

    def options(self, **changes) -> dict:
        return {"batch_size": self.batch, "device": self.device, "world_size": 1} | changes

    def loader(self, recipe, data=None, **options) -> gm.Loader:
        return gm.Loader(data or self.photos.data, recipe, **self.options(**options))

    def stream(self, name: str, recipe, data=None, **options) -> Stream:
        return loader_stream(name, self.loader(recipe, data, **options))

    def darknet(self, **changes) -> gm.Darknet:
        return gm.Darknet(**{"size": self.scaled(608), "mosaic_prob": 1} | changes)

    def yolo(self, **changes) -> gm.Yolo:
        return gm.Yolo(**{"size": self.size} | changes)


@dataclass
class Findings:
    results: dict[str, str] = field(default_factory=dict)  # by measure
    rates: list[Rate] = field(default_factory=list)


class CannotRun(Exception):
    """This machine or these photographs lack what a part needs."""


@dataclass(frozen=True)
class Part:
    name: str  # starts with where it runs: cpu, gpu or host
    title: str
    run: Callable[[Setting], Findings]  # its docstring is the method

    @property
    def where(self) -> str:
        return self.name.partition("-")[0]


PARTS: dict[str, Part] = {}


def part(names: str, title: str):
    """Register a function under one name, or under one for each back end."""

    def register(run):
        for name in names.split():
            PARTS[name] = Part(name, title, run)
        return run

    return register


def times(ours: Rate, theirs: Rate) -> str:
    return f"{ours.over(theirs):.2f}x"


def ratios(rates: dict[str, Rate], pairs: dict[str, tuple[str, str]]) -> dict[str, str]:
    """By measure, for the pairs of roles that were both timed."""
    return {name: times(*map(rates.get, roles)) for name, roles in pairs.items() if rates.keys() >= set(roles)}
