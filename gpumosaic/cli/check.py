"""`gpumosaic check`: what was read from a dataset, with what is wrong in it."""

import json
import math
import sys
import warnings
from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import asdict
from typing import Any

import click

from gpumosaic.cli.options import RECIPES, recipe_of, with_reading_options
from gpumosaic.datasets import DatasetWarning, Problem, open_dataset
from gpumosaic.datasets.audit import darknet_problems, decode_problems, describe
from gpumosaic.datasets.problems import group_by_cause, printable
from gpumosaic.datasets.shapes import demo_dataset
from gpumosaic.recipes import Darknet
from gpumosaic.recipes.base import dropped_boxes_note

_BAR_LENGTH = 40
_EXAMPLES_PER_CAUSE = 10
_SPREADS = {
    "image_width": "image width",
    "image_height": "image height",
    "box_width": "box width",
    "box_height": "box height",
    "boxes_per_image": "boxes per image",
}


@click.command()
@click.argument("data", required=False)
@click.option("--split", default="train", show_default=True, help="The split to read.")
@with_reading_options
@click.option("--decode", is_flag=True, help="Decode every image, not only its header.")
@click.option("--cfg", metavar="FILE", help="Also check the dataset against a darknet cfg.")
@click.option("--recipe", type=click.Choice(list(RECIPES)), help="Whose box filter to try [default: yolo].")
@click.option("--size", metavar="V", help="The size to try it at [default: the recipe's].")
@click.option("--json", "as_json", is_flag=True, help="Print one JSON object, with every problem.")
def check(
    data: str | None,
    split: str,
    decode: bool,
    cfg: str | None,
    recipe: str | None,
    size: str | None,
    as_json: bool,
    **reading: Any,
) -> None:
    """Show what was read from DATA, and what is wrong in it.

    DATA is a data.yaml, a darknet .data file, a COCO json, an image list or a folder; without it, a generated dataset
    of shapes. The exit status is 0 for a clean dataset, 1 if there are problems, and 2 if it is refused.
    """
    tried = recipe_of(recipe or ("darknet" if cfg else "yolo"), cfg, {"size": size})
    with demo_dataset() if data is None else nullcontext(data) as path, warnings.catch_warnings():
        warnings.simplefilter("ignore", DatasetWarning)
        dataset = open_dataset(path, split, **reading)
        problems = dataset.problems + (decode_problems(dataset) if decode else [])
    if cfg and isinstance(tried, Darknet):
        problems += darknet_problems(dataset, cfg, tried.classes, (tried.width, tried.height), tried.max)

    report = {"data": str(path), "split": split, "decoded": decode, **describe(dataset)}
    report["always_dropped"] = {
        "boxes": int(tried.always_drops(dataset).sum()),
        "note": dropped_boxes_note(tried, dataset),
    }
    if as_json:
        click.echo(json.dumps({**report, "problems": list(map(asdict, problems))}, indent=2))
    else:
        lines = [*_contents("Generated shapes" if data is None else data, report), "", *_problems(problems, decode)]
        encoding = sys.stdout.encoding or "utf-8"  # which may lack the letters of a class or file name
        click.echo("\n".join(map(printable, lines)).encode(encoding, "backslashreplace").decode(encoding))
    click.get_current_context().exit(1 if problems else 0)


def _contents(title: str, report: dict[str, Any]) -> Iterator[str]:
    yield f"{title}, split {report['split']}"
    yield "images {images:,}   backgrounds {backgrounds:,}   boxes {boxes:,}".format(**report)
    if not report["boxes"]:
        return
    if report["outlines"]:
        yield "outlines: parts {parts:,}   holes {holes:,}   points {points:,}".format(**report["outlines"])
    if keypoints := report["keypoints"]:
        yield "keypoints: per object {per_object:,}   labelled {labelled:,}   unlabelled {unlabelled:,}".format(
            **keypoints
        )
        yield f"flip_idx: {keypoints['flip_idx'] or 'none, so no image is mirrored'}"
    yield ""
    names = [printable(class_["name"]) for class_ in report["classes"]]
    name_width = max(map(len, names))
    most = max(class_["boxes"] for class_ in report["classes"])
    for index, class_ in enumerate(report["classes"]):
        bar = "#" * math.ceil(class_["boxes"] / most * _BAR_LENGTH)
        yield f"{index:4} {names[index]:{name_width}} {class_['boxes']:9,} {bar}".rstrip()
    yield ""
    yield f"{'':16}{'min':>9}{'median':>9}{'max':>9}"
    for key, label in _SPREADS.items():
        yield f"{label:16}" + "".join(f"{value:9,g}" for value in report[key].values())
    yield "Sizes are in pixels. Boxes under 32: {small:,}; 32 to 96: {medium:,}; larger: {large:,}.".format(
        **report["box_sizes"]
    )
    if note := report["always_dropped"]["note"]:
        yield note


def _problems(problems: list[Problem], decoded: bool) -> Iterator[str]:
    yield f"Problems: {len(problems):,}" if problems else "No problems."
    for cause, group in group_by_cause(problems).items():
        remedies = dict.fromkeys(problem.remedy for problem in group)
        yield ""
        yield f"{len(group):,} x {cause}. {' '.join(remedies)}".rstrip()
        for problem in group[:_EXAMPLES_PER_CAUSE]:
            yield f"  {problem.place}  {problem.detail}".rstrip()
        if len(group) > _EXAMPLES_PER_CAUSE:
            yield f"  and {len(group) - _EXAMPLES_PER_CAUSE:,} more, which --json lists"
    if not decoded:
        if problems:
            yield ""
        yield "Only the images' headers were read; --decode reads their pixels too."
