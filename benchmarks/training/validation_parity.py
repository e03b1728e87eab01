"""Compare the mAP that the same weights get from Ultralytics' validation loader and from gpumosaic's.

python benchmarks/training/validation_parity.py --work DIR                        after accuracy.py, with its weights
python benchmarks/training/validation_parity.py --work DIR --weights W --data D   Ultralytics writes .cache files in D

The exit status is 1 if a score differs by more than 0.3.
"""

import os
from collections.abc import Iterator
from pathlib import Path

import click
from accuracy import SOURCE_SIZE, TASKS, results_folder, task_data
from detection_task import write_task

ALLOWED_DIFFERENCE = 0.3
LARGE_IMAGES, LARGE_SIDE = 256, 2000
METRICS = {"B": "boxes", "M": "masks", "P": "poses"}


def scores(weights: Path, data: Path, validator: type | None, work: Path, device: str) -> dict[str, float]:
    from ultralytics import YOLO

    places = {"data": str(data), "project": str(work.resolve()), "name": "validation", "exist_ok": True}
    results = YOLO(weights).val(validator=validator, device=device, plots=False, **places).results_dict
    keys = {name: f"metrics/mAP50-95({letter})" for letter, name in METRICS.items()}
    return {name: 100 * results[key] for name, key in keys.items() if key in results}


def generated_cases(work: Path, names: tuple[str, ...]) -> Iterator[tuple[str, Path, Path]]:
    """A title, the weights and the data.yaml."""
    for name in names:
        weights = results_folder(work, name) / "stock-0/weights/last.pt"
        if not weights.exists():
            raise click.UsageError(f"First run accuracy.py --work {work} --task {name} --only stock --seeds 1")
        yield f"{name}, {SOURCE_SIZE} px", weights, task_data(work, name)
        large = write_task(work, name, train=1, val=LARGE_IMAGES, long_side=LARGE_SIDE)
        yield f"{name}, {LARGE_SIDE:,} px", weights, large


@click.command(help=__doc__)
@click.option("--work", type=click.Path(file_okay=False, path_type=Path), required=True, help="For data and results.")
@click.option("--task", "names", type=click.Choice(list(TASKS)), multiple=True, default=list(TASKS), help="Repeatable.")
@click.option("--weights", type=click.Path(exists=True, path_type=Path), help="Your own, in place of the tasks.")
@click.option("--data", type=click.Path(exists=True, path_type=Path), help="The data.yaml for your weights.")
@click.option("--device", default="cpu", show_default=True)
def main(work: Path, names: tuple[str, ...], weights: Path | None, data: Path | None, device: str) -> None:
    if (weights is None) != (data is None):
        raise click.UsageError("--weights and --data go together.")
    os.environ.setdefault("YOLO_VERBOSE", "false")
    from gpumosaic.integrations.ultralytics import Validator

    click.echo("| Images | mAP50-95 of | Stock | gpumosaic | Difference |\n|---|---|---|---|---|")
    differences = []
    for title, model, description in [(str(data), weights, data)] if weights and data else generated_cases(work, names):
        stock, ours = (scores(model, description, validator, work, device) for validator in (None, Validator))
        for metric, expected in stock.items():
            differences.append(ours[metric] - expected)
            click.echo(f"| {title} | {metric} | {expected:.2f} | {ours[metric]:.2f} | {differences[-1]:+.2f} |")
    raise SystemExit(0 if max(map(abs, differences)) <= ALLOWED_DIFFERENCE else 1)


if __name__ == "__main__":
    main()
