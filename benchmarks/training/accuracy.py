"""Compare the mAP of one model trained from scratch with Ultralytics' loader and with gpumosaic's.

python benchmarks/training/accuracy.py --work DIR

Each run takes one CPU core and leaves its score in DIR, so a stopped benchmark carries on where it was. Every score is
from the stock validation. The exit status is 1 if a mean of ours is below the stock mean by more than the stock seeds
differ among themselves.
"""

import math
import multiprocessing
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mean
from typing import Any

import click
from detection_task import write_task


@dataclass(frozen=True)
class Task:
    model: str
    metric: str  # Ultralytics' letter for boxes, masks or poses
    epochs: int
    variants: tuple[str, ...]  # beside stock and gpumosaic
    augmentation: dict[str, float] = field(default_factory=dict)


TASKS = {
    "detect": Task("yolo11n.yaml", "B", 40, ("gpumosaic-no-window", "shifted-boxes", "no-augmentation")),
    "segment": Task("yolo11n-seg.yaml", "M", 20, ("shifted-masks",), {"copy_paste": 0.3}),
    "pose": Task("yolo11n-pose.yaml", "P", 18, ("shifted-keypoints",)),
    "obb": Task("yolo11n-obb.yaml", "B", 18, ("turned-boxes",), {"degrees": 45.0}),
}
OURS = ("gpumosaic", "gpumosaic-no-window")

IMAGE_SIZE, SOURCE_SIZE, BATCH = 96, 160, 8
TRAINING_IMAGES = 8 * 8 * BATCH  # eight windows of eight steps
SHIFT = 2 / IMAGE_SIZE
# The controls that train on the stock loader's batches with one label made slightly wrong, in place.
FAULTS: dict[str, Callable[[dict[str, Any]], Any]] = {
    "shifted-boxes": lambda batch: batch["bboxes"][:, 0].add_(SHIFT),
    "shifted-masks": lambda batch: batch["masks"].copy_(batch["masks"].roll(1, dims=-1)),
    "shifted-keypoints": lambda batch: batch["keypoints"][..., 0].add_(SHIFT),
    "turned-boxes": lambda batch: batch["bboxes"][:, 4].add_(math.radians(15)),
}
CONTROLS = (*FAULTS, "no-augmentation")
TRAINING = {
    "imgsz": IMAGE_SIZE,
    "batch": BATCH,
    "nbs": BATCH,  # update the weights at every step
    "optimizer": "AdamW",
    "lr0": 0.002,
    "warmup_epochs": 1,
    "warmup_bias_lr": 0.0,
    "pretrained": False,
    "device": "cpu",
    "amp": False,
    "val": False,
    "save": False,  # the last epoch is saved all the same
    "plots": False,
}
NO_AUGMENTATION = dict.fromkeys(["mosaic", "translate", "scale", "hsv_h", "hsv_s", "hsv_v", "fliplr"], 0.0)


def training_arguments(variant: str, stock_trainer: Any) -> dict[str, Any]:
    """What a variant passes to `train` on top of the shared settings."""
    if variant in OURS:
        from gpumosaic.integrations.ultralytics import Trainer

        class WholeDatasetTrainer(Trainer):
            window = None

        return {"trainer": Trainer if variant == "gpumosaic" else WholeDatasetTrainer}
    if variant in FAULTS:

        class FaultyTrainer(stock_trainer):
            def preprocess_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
                FAULTS[variant](batch)
                return super().preprocess_batch(batch)

        return {"trainer": FaultyTrainer}
    return NO_AUGMENTATION if variant == "no-augmentation" else {}


def train(task: Task, variant: str, seed: int, data: Path, epochs: int, score_file: Path) -> None:
    import torch
    from ultralytics import YOLO

    model = YOLO(task.model)
    # Ultralytics picks a thread count when it picks the device, and sums depend on that count.
    for event in ("on_pretrain_routine_start", "on_val_start"):
        model.add_callback(event, lambda _: torch.set_num_threads(1))
    shared = {"data": str(data), "project": str(score_file.parent), "name": score_file.stem, "exist_ok": True}
    own = task.augmentation | training_arguments(variant, model.task_map[model.task]["trainer"])
    model.train(seed=seed, epochs=epochs, close_mosaic=epochs // 10, **shared, **TRAINING, **own)
    metrics = model.val(batch=2 * BATCH, device="cpu", plots=False, **shared)
    score_file.write_text(f"{100 * metrics.results_dict[f'metrics/mAP50-95({task.metric})']}\n")


def task_data(work: Path, name: str, source: int = SOURCE_SIZE) -> Path:
    return write_task(work, name, train=TRAINING_IMAGES, val=512, long_side=source)


def results_folder(work: Path, name: str, epochs: int | None = None, source: int = SOURCE_SIZE) -> Path:
    return work.resolve() / f"{name}-{source}-px-{epochs or TASKS[name].epochs}-epochs"


def report(name: str, scores: dict[str, list[float]]) -> bool:
    """Print a Markdown table and return whether gpumosaic kept up with the stock loader."""
    click.echo(f"\n| Loader, {name} | mAP50-95 by seed | Mean | Spread |\n|---|---|---|---|")
    spreads = {variant: max(values) - min(values) for variant, values in scores.items()}
    for variant, values in scores.items():
        by_seed = ", ".join(f"{value:.1f}" for value in values)
        spread = f"{spreads[variant]:.1f}" if len(values) > 1 else ""
        click.echo(f"| {variant} | {by_seed} | {mean(values):.1f} | {spread} |")
    if "stock" not in scores:
        return True
    floor = mean(scores["stock"]) - spreads["stock"]
    behind = [variant for variant in OURS if variant in scores and mean(scores[variant]) < floor]
    for variant in behind:
        click.echo(f"{variant} is below the stock mean less the stock spread, {floor:.1f}.")
    return not behind


@click.command(help=__doc__)
@click.option("--work", type=click.Path(file_okay=False, path_type=Path), required=True, help="For data and results.")
@click.option("--task", "names", type=click.Choice(list(TASKS)), multiple=True, default=list(TASKS), help="Repeatable.")
@click.option("--only", type=click.Choice(["stock", *OURS, *CONTROLS]), multiple=True, help="Repeatable.")
@click.option("--seeds", default=3, show_default=True, help="Runs of each loader; a control runs once.")
@click.option("--epochs", type=click.IntRange(1), help="In place of each task's own number.")
@click.option("--source", type=click.IntRange(32), default=SOURCE_SIZE, show_default=True, help="The files' long side.")
@click.option("--jobs", default=1, show_default=True, help="Runs at a time.")
def main(
    work: Path, names: tuple[str, ...], only: tuple[str, ...], seeds: int, epochs: int | None, source: int, jobs: int
) -> None:
    score_files: dict[str, dict[str, list[Path]]] = {name: {} for name in names}
    # A fresh process for each run, so that none inherits another's global state.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = []
        for name in names:
            task, data = TASKS[name], task_data(work, name, source)
            folder = results_folder(work, name, epochs, source)
            for variant in ("stock", "gpumosaic", *task.variants):
                if only and variant not in only:
                    continue
                files = [folder / f"{variant}-{seed}.txt" for seed in range(1 if variant in CONTROLS else seeds)]
                score_files[name][variant] = files
                runs += [
                    pool.submit(train, task, variant, seed, data, epochs or task.epochs, file)
                    for seed, file in enumerate(files)
                    if not file.exists()
                ]
        for run in runs:
            run.result()
    kept_up = [
        report(name, {variant: [float(file.read_text()) for file in files] for variant, files in variants.items()})
        for name, variants in score_files.items()
    ]
    raise SystemExit(0 if all(kept_up) else 1)


if __name__ == "__main__":
    main()
