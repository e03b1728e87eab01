"""Time Ultralytics' own training loop on a few cores, fed by gpumosaic, by the stock loader, and by nothing.

python benchmarks/training/trainer_epoch.py --work DIR --data instances.json

A step is compared with the same batches already on the device, in alternating epochs of one run. An epoch with its
validation is compared with the stock loader's. Each run begins with an epoch that is not timed. The arguments are
Ultralytics' defaults, but with no pretrained weights, warm-up, checkpoints, plots or Albumentations. All runs share one
process, whose cores are limited by affinity, so this needs Linux. Nothing is downloaded. The log is DIR/training.log.
"""

import gc
import os
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import mean
from typing import Any, TextIO
from unittest import mock

import click
from detection_task import write_task
from repeated_photographs import write_repeated

MODELS = {"detect": "yolo11n", "segment": "yolo11n-seg"}
ROWS = ("step:2", "epoch:4", "epoch:16")
VALIDATION_SHARE = 0.25  # of the training images: a split of 80 to 20


class TimedEnough(Exception):
    """Ends a run before its closing validation."""


class Alternating:
    """A trainer's loader in even epochs. In odd ones, the first epoch's batches, which stayed on the device."""

    def __init__(self, loader: Any) -> None:
        self._loader, self._epoch = loader, 0
        self._kept: list[dict[str, Any]] = []

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def begin_epoch(self, epoch: int) -> None:
        self._epoch = epoch
        self._loader.begin_epoch((epoch + 1) // 2)  # it goes on where it was, as in an unbroken run

    def __iter__(self) -> Iterator[dict[str, Any]]:
        for batch in self._kept if self._epoch % 2 else self._loader:
            if self._epoch == 0:
                self._kept.append(batch)
            yield dict(batch)  # a copy, as the trainer replaces its entries


@dataclass(frozen=True)
class Runs:
    """Of one model on one dataset."""

    model: str
    arguments: dict[str, Any]
    steps: int  # in an epoch

    def epoch_seconds(self, trainer: type | None, epochs: int, *, val: bool) -> list[float]:
        """From one epoch's end to the next, so that what a loader prefetches in between is not free."""
        import torch
        from ultralytics import YOLO

        ends: list[float] = []

        def note_end(running: Any) -> None:
            if running.device.type == "cuda":
                torch.cuda.synchronize(running.device)
                if trainer and running.train_loader.loader.device == "cpu":
                    raise RuntimeError("the CPU is rendering the batches: see the log")
            ends.append(time.perf_counter())
            if len(ends) > epochs:
                raise TimedEnough

        model = YOLO(f"{self.model}.yaml")
        model.add_callback("on_fit_epoch_end", note_end)
        try:
            with suppress(TimedEnough):
                model.train(trainer=trainer, val=val, **self.arguments)
        finally:
            for name in ("train_loader", "test_loader"):  # or their workers would slow the next run
                with suppress(AttributeError):
                    getattr(model.trainer, name).close()
        return [end - start for start, end in pairwise(ends)]

    def step_cells(self, rounds: int) -> list[str]:
        from gpumosaic.integrations.ultralytics import Trainer

        class AlternatingTrainer(Trainer):
            def get_dataloader(self, path: str, batch_size: int = 16, rank: int = 0, mode: str = "train") -> Any:
                loader = super().get_dataloader(path, batch_size, rank, mode)
                return Alternating(loader) if mode == "train" else loader

        epochs = self.epoch_seconds(AlternatingTrainer, 2 * rounds, val=False)
        fixed, ours = ([1000 * seconds / self.steps for seconds in epochs[first::2]] for first in (0, 1))
        times = [f"fixed batches: {summary(fixed, 'ms')}", summary(ours, "ms")]
        return ["A step", *times, f"{mean(ours) / mean(fixed) - 1:+.1%} time"]

    def epoch_cells(self, epochs: int) -> list[str]:
        from gpumosaic.integrations.ultralytics import Trainer

        ours = self.epoch_seconds(Trainer, epochs, val=True)
        gc.collect()  # a forked worker that collected the last run's GPU tensors would crash
        stock = self.epoch_seconds(None, epochs, val=True)
        times = [f"stock: {summary(stock, 's')}", summary(ours, "s")]
        return ["An epoch with validation", *times, f"{mean(stock) / mean(ours):.2f}x as fast"]


def summary(times: list[float], unit: str) -> str:
    return f"{mean(times):.2f} {unit}" + (f" ({min(times):.2f} to {max(times):.2f})" if len(times) > 1 else "")


@contextmanager
def as_if_on(cores: list[int]) -> Iterator[None]:
    """Ultralytics counts the machine's cores for its workers, and would start too many."""
    for thread in Path("/proc/self/task").iterdir():
        with suppress(ProcessLookupError):
            os.sched_setaffinity(int(thread.name), cores)
    with mock.patch("os.cpu_count", lambda: len(cores)):
        yield


def go_offline(work: Path) -> None:
    """Call before Ultralytics is imported."""
    (work / "settings").mkdir(exist_ok=True)
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=str(work / "settings"))
    from ultralytics.data import utils
    from ultralytics.engine import trainer

    utils.check_font = lambda font: None  # it fetches one, which only plots need
    trainer.check_amp = lambda model: next(model.parameters()).is_cuda  # the real check fetches weights


def divert_output(log: Path) -> TextIO:
    """Send all that is printed to the log, and return a stream to where it went before."""
    before = os.fdopen(os.dup(1), "w")
    with log.open("w") as file:
        os.dup2(file.fileno(), 1)
    return before


def parse_rows(_: Any, __: Any, rows: tuple[str, ...]) -> list[tuple[str, int]]:
    parsed, allowed = [row.partition(":")[::2] for row in rows], len(os.sched_getaffinity(0))
    if not all(kind in ("step", "epoch") and cores.isdecimal() and 0 < int(cores) <= allowed for kind, cores in parsed):
        raise click.BadParameter(f"each is step:CORES or epoch:CORES, and this process may use {allowed} cores.")
    return [(kind, int(cores)) for kind, cores in parsed]


@click.command(help=__doc__)
@click.option("--work", type=click.Path(file_okay=False, path_type=Path), required=True, help="For data and logs.")
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="Photographs with polygons, to repeat.")
@click.option("--task", "tasks", type=click.Choice(list(MODELS)), multiple=True, default=list(MODELS))
@click.option("--row", "rows", multiple=True, default=ROWS, show_default=True, callback=parse_rows, help="KIND:CORES.")
@click.option("--steps", type=click.IntRange(2), default=32, show_default=True, help="In an epoch.")
@click.option("--epochs", type=click.IntRange(1), default=1, show_default=True, help="Timed, for an epoch's row.")
@click.option("--rounds", type=click.IntRange(1), default=3, show_default=True, help="Pairs of epochs, for a step's.")
@click.option("--device", default="0", show_default=True, help="One GPU's number, or cpu.")
@click.option("--imgsz", default=640, show_default=True)
@click.option("--batch", default=16, show_default=True)
def main(
    work: Path,
    data: Path | None,
    tasks: tuple[str, ...],
    rows: list[tuple[str, int]],
    steps: int,
    epochs: int,
    rounds: int,
    **arguments: Any,
) -> None:
    began, cores, work = time.perf_counter(), sorted(os.sched_getaffinity(0)), work.resolve()
    work.mkdir(parents=True, exist_ok=True)
    table = divert_output(work / "training.log")
    go_offline(work)
    images = steps * arguments["batch"]
    counts = {"train": images, "val": max(1, round(VALIDATION_SHARE * images))}
    arguments |= {"project": str(work), "exist_ok": True, "warmup_epochs": 0, "augmentations": []}
    arguments |= {"pretrained": False, "save": False, "plots": False}

    title = "{train:,} training and {val:,} validation images at {imgsz} px, batch {batch}".format(
        **counts, **arguments
    )
    click.echo(f"{title}\n\n| Model | Cores | Timed | Against | gpumosaic | Result |\n|---|---|---|---|---|---|", table)
    failed = False
    for task in tasks:
        description = (
            write_repeated(work, data, task, **counts) if data else write_task(work, task, **counts, long_side=640)
        )
        runs = Runs(MODELS[task], arguments | {"data": str(description)}, steps)
        for kind, count in rows:
            try:
                with as_if_on(cores[:count]):
                    cells = runs.step_cells(rounds) if kind == "step" else runs.epoch_cells(epochs)
            except Exception:  # the other rows may still be had
                traceback.print_exc()
                failed, cells = True, [kind, "", "", "failed"]
            click.echo("| " + " | ".join([runs.model, str(count), *cells]) + " |", table)
            click.echo(f"{time.perf_counter() - began:.0f} s so far", err=True)
            gc.collect()
    raise SystemExit(failed)


if __name__ == "__main__":
    main()
