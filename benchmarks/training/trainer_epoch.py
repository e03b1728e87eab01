"""Time Ultralytics' training epochs with the stock loader, with gpumosaic's, and with no loading at all.

python benchmarks/training/trainer_epoch.py --work DIR

The run with no loading repeats one batch that is already on the device, so no loader can beat it. The exit status is 1
if gpumosaic takes over 5% longer than that. Linux only, as the cores are limited by affinity.
"""

import multiprocessing
import os
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress
from itertools import pairwise, product
from pathlib import Path
from statistics import median
from typing import Any

import click

LOADERS = ("stock", "gpumosaic", "one batch")
ALLOWED_OVERHEAD = 0.05


class TimedEnough(Exception):
    """Ends a run before its closing validation."""


class OneBatch:
    """A loader's first batch, moved to the device once and served for every step."""

    def __init__(self, loader: Any, device: Any) -> None:
        self._loader = loader
        first = next(iter(loader))
        self._batch = {key: value.to(device) if hasattr(value, "to") else value for key, value in first.items()}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return (dict(self._batch) for _ in range(len(self)))  # a copy, as the trainer replaces its entries


def trainer_class(loader: str) -> type:
    from ultralytics.models.yolo.detect import DetectionTrainer

    from gpumosaic.integrations.ultralytics import Trainer

    class OneBatchTrainer(DetectionTrainer):
        def get_dataloader(self, dataset_path: str, batch_size: int = 16, rank: int = 0, mode: str = "train") -> Any:
            stock = super().get_dataloader(dataset_path, batch_size, rank, mode)
            return OneBatch(stock, self.device) if mode == "train" else stock

    return {"stock": DetectionTrainer, "gpumosaic": Trainer, "one batch": OneBatchTrainer}[loader]


def time_epochs(loader: str, cores: list[int], timed_epochs: int, arguments: dict[str, Any]) -> list[float]:
    """Return the seconds of each epoch after the first, which pays for compiling and for filling the page cache."""
    os.sched_setaffinity(0, cores)  # before PyTorch starts its threads
    multiprocessing.set_start_method(None, force=True)  # DataLoader workers start as they would in a user's script
    import torch
    from ultralytics import YOLO

    epoch_ends: list[float] = []

    def note_epoch_end(trainer: Any) -> None:
        if trainer.device.type == "cuda":
            torch.cuda.synchronize(trainer.device)
        epoch_ends.append(time.perf_counter())
        if len(epoch_ends) > timed_epochs:
            raise TimedEnough

    model = YOLO("yolo11n.yaml")
    # From one end to the next, so that what a loader prefetches between epochs is not free.
    model.add_callback("on_train_epoch_end", note_epoch_end)
    with suppress(TimedEnough):
        model.train(
            trainer=trainer_class(loader),
            workers=0 if loader == "one batch" else len(cores),
            epochs=timed_epochs + 1,
            warmup_epochs=1,
            close_mosaic=0,
            augmentations=[],
            pretrained=False,
            val=False,
            save=False,
            plots=False,
            exist_ok=True,
            **arguments,
        )
    return [end - start for start, end in pairwise(epoch_ends)]


def generated_data(work: Path, images: int) -> Path:
    from gpumosaic.datasets.shapes import write_shapes

    description = work / f"shapes-{images}" / "data.yaml"
    return description if description.exists() else write_shapes(description.parent, images)


@click.command(help=__doc__)
@click.option("--work", type=click.Path(file_okay=False, path_type=Path), required=True, help="For data and logs.")
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="A data.yaml; by default, generated JPEGs.")
@click.option("--images", default=6400, show_default=True, help="Training images in an epoch.")
@click.option("--cores", "core_counts", type=click.IntRange(1), multiple=True, default=(4, 16), show_default=True)
@click.option("--device", default="0", show_default=True, help="One GPU's number, or cpu.")
@click.option("--imgsz", default=640, show_default=True)
@click.option("--batch", default=64, show_default=True)
@click.option("--deterministic/--no-deterministic", default=True, show_default=True, help="Ultralytics' argument.")
@click.option("--epochs", type=click.IntRange(1), default=3, show_default=True, help="Timed, after one that is not.")
def main(
    work: Path, data: Path | None, images: int, core_counts: tuple[int, ...], epochs: int, **arguments: Any
) -> None:
    cores = sorted(os.sched_getaffinity(0))
    if max(core_counts) > len(cores):
        raise click.BadParameter(f"this process may use only {len(cores)}.", param_hint="--cores")
    work = work.resolve()
    arguments |= {"data": str(data or generated_data(work, images)), "fraction": images, "project": str(work)}
    seconds = {}
    # A fresh process for each run: its own affinity, and no GPU memory or workers left from another.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        for count, loader in product(core_counts, LOADERS):
            seconds[count, loader] = pool.submit(time_epochs, loader, cores[:count], epochs, arguments).result()

    click.echo("| Cores | Loader | Seconds per epoch: median (range) | Against one batch |\n|---|---|---|---|")
    overheads = {run: median(times) / median(seconds[run[0], "one batch"]) - 1 for run, times in seconds.items()}
    for (count, loader), times in seconds.items():
        span = f"{median(times):.2f} ({min(times):.2f} to {max(times):.2f})"
        click.echo(f"| {count} | {loader} | {span} | {overheads[count, loader]:+.1%} |")
    raise SystemExit(0 if all(overheads[count, "gpumosaic"] <= ALLOWED_OVERHEAD for count in core_counts) else 1)


if __name__ == "__main__":
    main()
