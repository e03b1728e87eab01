"""Compare the mAP of one model trained from scratch with Ultralytics' loader and with gpumosaic's.

python benchmarks/training/accuracy.py --work DIR

Each run takes one CPU core and leaves its score in DIR, so a stopped benchmark carries on where it was. The exit status
is 1 if a mean of ours is below the stock mean by more than the stock seeds differ among themselves.
"""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import mean
from typing import Any

import click
from detection_task import write_task

OURS = ("gpumosaic", "gpumosaic-no-window")
CONTROLS = ("shifted-boxes", "no-augmentation")
VARIANTS = ("stock", *OURS, *CONTROLS)

BATCH = 8
TRAINING_IMAGES = 8 * 8 * BATCH  # eight windows of eight steps
BOX_SHIFT_PX = 2
TRAINING = {
    "imgsz": 96,
    "batch": BATCH,
    "nbs": BATCH,  # update the weights at every step
    "optimizer": "AdamW",
    "lr0": 0.002,
    "warmup_epochs": 1,
    "warmup_bias_lr": 0.0,
    "pretrained": False,
    "device": "cpu",
    "amp": False,
    "val": False,  # the last epoch is validated all the same
    "save": False,
    "plots": False,
}
NO_AUGMENTATION = dict.fromkeys(["mosaic", "translate", "scale", "hsv_h", "hsv_s", "hsv_v", "fliplr"], 0.0)


def training_arguments(variant: str) -> dict[str, Any]:
    """What a variant passes to `train` on top of the shared settings."""
    if variant in OURS:
        from gpumosaic.integrations.ultralytics import Trainer

        class WholeDatasetTrainer(Trainer):
            window = None

        return {"trainer": Trainer if variant == "gpumosaic" else WholeDatasetTrainer}
    if variant == "shifted-boxes":
        from ultralytics.models.yolo.detect import DetectionTrainer

        class ShiftedBoxesTrainer(DetectionTrainer):
            def preprocess_batch(self, batch: dict[str, Any]) -> dict[str, Any]:
                batch["bboxes"][:, 0] += BOX_SHIFT_PX / self.args.imgsz
                return super().preprocess_batch(batch)

        return {"trainer": ShiftedBoxesTrainer}
    return NO_AUGMENTATION if variant == "no-augmentation" else {}


def train(variant: str, seed: int, data: Path, epochs: int, score_file: Path) -> None:
    import torch
    from ultralytics import YOLO

    model = YOLO("yolo11n.yaml")
    # Ultralytics picks a thread count when it picks the device, and sums depend on that count.
    model.add_callback("on_pretrain_routine_start", lambda _: torch.set_num_threads(1))
    metrics = model.train(
        data=str(data),
        seed=seed,
        epochs=epochs,
        close_mosaic=epochs // 10,
        project=str(score_file.parent),
        name=score_file.stem,
        exist_ok=True,
        **TRAINING,
        **training_arguments(variant),
    )
    score_file.write_text(f"{100 * metrics.box.map}\n")


def report(scores: dict[str, list[float]]) -> bool:
    """Print a Markdown table and return whether gpumosaic kept up with the stock loader."""
    click.echo("| Loader | mAP50-95 by seed | Mean | Spread |\n|---|---|---|---|")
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
@click.option("--only", "variants", type=click.Choice(VARIANTS), multiple=True, default=VARIANTS, help="Repeatable.")
@click.option("--seeds", default=3, show_default=True, help="Runs of each loader; a control runs once.")
@click.option("--epochs", default=40, show_default=True)
@click.option("--jobs", default=1, show_default=True, help="Runs at a time.")
def main(work: Path, variants: tuple[str, ...], seeds: int, epochs: int, jobs: int) -> None:
    data = write_task(work, train=TRAINING_IMAGES, val=512, long_side=160)
    results = work.resolve() / f"{epochs}-epochs"
    score_files = {
        variant: [results / f"{variant}-{seed}.txt" for seed in range(1 if variant in CONTROLS else seeds)]
        for variant in variants
    }
    # A fresh process for each run, so that none inherits another's global state.
    with ProcessPoolExecutor(jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        runs = [
            pool.submit(train, variant, seed, data, epochs, file)
            for variant, files in score_files.items()
            for seed, file in enumerate(files)
            if not file.exists()
        ]
        for run in runs:
            run.result()
    scores = {variant: [float(file.read_text()) for file in files] for variant, files in score_files.items()}
    raise SystemExit(0 if report(scores) else 1)


if __name__ == "__main__":
    main()
