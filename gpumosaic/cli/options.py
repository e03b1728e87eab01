"""The options that choose a dataset and a recipe."""

import dataclasses
import functools
import re
from collections.abc import Callable
from contextlib import nullcontext
from typing import Any

import click

from gpumosaic.datasets.geometry.boxes import BOX_FORMATS
from gpumosaic.datasets.options import TASKS
from gpumosaic.datasets.shapes import demo_dataset
from gpumosaic.loader.opening import open_for
from gpumosaic.recipes import Darknet, Detr, Letterbox, Recipe, Stretch, Yolo

RECIPES: dict[str, Any] = {"darknet": Darknet, "yolo": Yolo, "detr": Detr, "letterbox": Letterbox, "stretch": Stretch}
DEFAULTS = {
    name: {field.name: field.default for field in dataclasses.fields(kind) if not field.kw_only}
    for name, kind in RECIPES.items()
}
FIELDS = list(dict.fromkeys(field for defaults in DEFAULTS.values() for field in defaults))
READING = ("task", "depth", "box_format", "unlabelled")
WORDS = {"true": True, "on": True, "yes": True, "false": False, "off": False, "no": False, "none": None}


def _value(text: str) -> Any:
    """A word, a number, or a pair such as 640x384. The recipe says what is wrong with anything else."""
    try:
        parts = [int(part) if part.strip().lstrip("-").isdigit() else float(part) for part in re.split("[x,]", text)]
    except ValueError:
        return WORDS.get(text.lower(), text)
    return parts[0] if len(parts) == 1 else tuple(parts)


def recipe_of(name: str, cfg: str | None, texts: dict[str, str | None]) -> Recipe:
    settings = {field: _value(text) for field, text in texts.items() if text is not None}
    if foreign := sorted(settings.keys() - DEFAULTS[name].keys()):
        owner = next(other for other in RECIPES if foreign[0] in DEFAULTS[other])
        raise click.UsageError(f"--{foreign[0].replace('_', '-')} belongs to --recipe {owner}, not {name}.")
    if cfg and name != "darknet":
        raise click.UsageError(f"--cfg gives a darknet recipe, so it does not go with --recipe {name}.")
    return Darknet.from_cfg(cfg, **settings) if cfg else RECIPES[name](**settings)


def _field_option(field: str) -> Callable[[Any], Any]:
    owners = {name: defaults[field] for name, defaults in DEFAULTS.items() if field in defaults}
    spellings = dict.fromkeys([f"--{field.replace('_', '-')}", f"--{field}"])
    is_switch = any(isinstance(default, bool) for default in owners.values())
    alone: dict[str, Any] = {"is_flag": False, "flag_value": "1"} if is_switch else {}
    summary = "; ".join(f"{name}: {default}" for name, default in owners.items())
    return click.option(*spellings, field, metavar="V", help=f"Recipe field [{summary}]", **alone)


def _with(command: Callable[..., Any], decorators: list[Callable[[Any], Any]]) -> Callable[..., Any]:
    return functools.reduce(lambda decorated, decorator: decorator(decorated), reversed(decorators), command)


def with_reading_options(command: Callable[..., Any]) -> Callable[..., Any]:
    """Adds the arguments of open_dataset that READING names."""
    return _with(
        command,
        [
            click.option("--task", type=click.Choice(TASKS), help="Which labels to read beside the boxes."),
            click.option("--depth", type=int, metavar="BITS", help="How many bits the 16-bit images use."),
            click.option("--box-format", type=click.Choice(BOX_FORMATS), help="What a COCO json's bbox holds."),
            click.option("--unlabelled", is_flag=True, help="The dataset has no labels, on purpose."),
        ],
    )


def with_data_and_recipe(command: Callable[..., Any]) -> Callable[..., Any]:
    """Put right above a command's function, which then receives an open `data` and a `recipe`."""

    @functools.wraps(command)
    def run(data: str | None, split: str | None, recipe: str, cfg: str | None, **others: Any) -> Any:
        given, reading = ({name: others.pop(name) for name in names} for names in (FIELDS, READING))
        chosen = recipe_of(recipe, cfg, given)
        with demo_dataset() if data is None else nullcontext(data) as path:
            return command(data=open_for(chosen, path, split, **reading), recipe=chosen, **others)

    return _with(
        run,
        [
            click.argument("data", required=False),
            click.option("--split", help="[default: train, or val for an evaluation recipe]"),
            with_reading_options,
            click.option("--recipe", type=click.Choice(list(RECIPES)), default="darknet", show_default=True),
            click.option("--cfg", metavar="FILE", help="Take the recipe from a darknet cfg file."),
            *map(_field_option, FIELDS),
        ],
    )
