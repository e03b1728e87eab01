"""What a part of the suite is given, and what it gives back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import gpumosaic as gm
from gpumosaic.bench.copies import Copies
from gpumosaic.bench.streams import loader_stream
from gpumosaic.bench.timing import Pace, Rate, Stream

SIZE, BATCH = 640, 64


@dataclass(frozen=True)
class Setting:
    photos: Copies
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


class Result(NamedTuple):
    text: str
    met: bool | None = None


@dataclass
class Findings:
    results: list[Result] = field(default_factory=list)  # one for each of the part's targets
    rates: list[Rate] = field(default_factory=list)
    table: list[list[str]] = field(default_factory=list)  # anything else, with its header


@dataclass(frozen=True)
class Part:
    name: str  # starts with where it runs: cpu, gpu or host
    title: str
    run: Callable[[Setting], Findings]  # its docstring is the method
    targets: dict[str, str]  # by measure
    charted: bool

    @property
    def where(self) -> str:
        return self.name.partition("-")[0]


PARTS: dict[str, Part] = {}


def part(names: str, title: str, targets: dict[str, str] | None = None, charted: bool = False):
    """Register a function under one name, or under one for each back end."""

    def register(run):
        for name in names.split():
            PARTS[name] = Part(name, title, run, targets or {}, charted)
        return run

    return register


def not_measured(why: str) -> Result:
    return Result(f"not measured: {why}")


def at_least(rate: Rate, least: float) -> Result:
    return Result(f"{rate} images/s", rate.steady >= least)


def times(ours: Rate, theirs: Rate | None, least: float) -> Result:
    """`theirs` is None for a peer that is missing."""
    if theirs is None:
        return not_measured("the peer is not installed")
    return Result(f"{ours.over(theirs):.2f}x", ours.over(theirs) >= least)
