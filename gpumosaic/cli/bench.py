"""`gpumosaic bench`: whether training would wait for data."""

import json
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import click

from gpumosaic.bench import machine
from gpumosaic.bench.advice import advice, size_text
from gpumosaic.bench.chart import NO_MATPLOTLIB, save_chart
from gpumosaic.bench.comparison import PEERS, absence, compare, scaling
from gpumosaic.bench.stages import PER_FILE
from gpumosaic.bench.survey import Survey, survey
from gpumosaic.bench.timing import Pace, Rate
from gpumosaic.cli.options import WORDS, with_data_and_recipe
from gpumosaic.datasets import Dataset
from gpumosaic.machine.devices import resolve_device
from gpumosaic.plan.output import DTYPES, LAYOUTS
from gpumosaic.recipes import Recipe

TEXT_WIDTH = 100
SAVED_FILE = click.Path(dir_okay=False, writable=True, path_type=Path)


def _word_or_count(_: click.Context, __: click.Parameter, text: str) -> Any:
    return int(text) if text.isdecimal() else WORDS.get(text.lower(), text)


def _peers(_: click.Context, __: click.Parameter, text: str) -> list[str]:
    peers = [name.strip() for name in text.lower().split(",") if name.strip()]
    if unknown := [name for name in peers if name not in PEERS]:
        raise click.BadParameter(f"choose from {' and '.join(PEERS)}, not {unknown[0]!r}.")
    return peers


def _survey_lines(found: Survey, pace: Pace) -> Iterator[str]:
    rate = found.rate
    yield f"steady   {rate} images/s" + f": median and range of {pace.repeats} timings" * (pace.repeats > 1)
    yield (
        f"cold     {rate.cold:,.0f} images/s over the warm-up of {rate.warm_up_images:,} images; "
        f"first batch after {rate.first_batch_seconds:.2f} s"
    )
    yield f"decodes  {rate.decodes_per_image:.2f} for each output image"
    yield f"CPU      {rate.cores:.1f} cores busy, with threads={found.threads}"
    yield (
        f"memory   {size_text(rate.memory_held or 0)} of decoded images (at most {size_text(found.memory_bound)}); "
        f"{size_text(found.process_memory)} of RAM in all"
    )
    yield f"\n{'stage':9}{'time when run alone':24}share of an output image"
    for name, seconds in found.stage_seconds.items():
        share = found.seconds_per_image[name] / sum(found.seconds_per_image.values())
        unit = "a file" if name in PER_FILE else "an image"
        yield f"{name:9}{seconds * 1e6:7,.1f} us {unit:12}{share:5.0%} {'#' * round(share * 30)}".rstrip()
    for text in advice(found):
        yield f"\n{textwrap.fill(text, TEXT_WIDTH, break_on_hyphens=False)}"


def _rate_lines(title: str, rates: Sequence[Rate]) -> Iterator[str]:
    width = max(len(rate.name) for rate in rates)
    yield f"\n{textwrap.fill(title, TEXT_WIDTH)}"
    yield f"{'':{width}}{'images/s (range)':>30}{'relative':>10}{'cores':>7}{'decodes/image':>15}"
    for rate in rates:
        figures = f"{rate!s:>30}{rate.over(rates[0]):9.2f}x{rate.cores:7.1f}{rate.decodes_per_image:15.2f}"
        yield rate.name.ljust(width) + figures


def _check_outputs(json_file: Path | None, plot: Path | None) -> None:
    """Before anything is measured, so that a slip does not cost the run."""
    if plot and plot.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise click.UsageError(f"--plot must end in .png, .svg or .pdf, not {plot.name!r}.")
    if plot and not find_spec("matplotlib"):
        raise click.UsageError(NO_MATPLOTLIB)
    for path in filter(None, (json_file, plot)):
        path.parent.mkdir(parents=True, exist_ok=True)


@click.command(context_settings={"show_default": True})
@click.option("--batch-size", type=int, help="Images in a batch, for each GPU [default: 64, in whole track groups].")
@click.option("--device", default="auto", help="auto, cpu, cuda or cuda:N.")
@click.option("--threads", type=int, help="CPU threads [default: the loader's].")
@click.option("--dtype", type=click.Choice(DTYPES), default="float32")
@click.option("--layout", type=click.Choice(LAYOUTS), default="nchw")
@click.option(
    "--cache",
    default="false",
    is_flag=False,
    flag_value="true",
    callback=_word_or_count,
    help="true, or a size such as 8GiB. An epoch then runs first, to fill it.",
)
@click.option("--window", default="8", callback=_word_or_count, help="Steps that partners come from, or none.")
@click.option("--prefetch", type=int, default=2, help="Batches made ahead.")
@click.option("--shrink/--no-shrink", default=True, help="Shrink large images as they are decoded.")
@click.option("--hw-decoder-load", type=float, default=1.0, help="The share of files for the GPU's JPEG hardware.")
@click.option("--seconds", type=click.FloatRange(0, 3600), default=Pace.seconds, help="The least length of a timing.")
@click.option("--repeats", type=click.IntRange(1), default=Pace.repeats, help="Timings for each rate.")
@click.option("--against", default="", metavar="PEERS", callback=_peers, help="ultralytics, dali, or ultralytics,dali.")
@click.option("--devices", is_flag=True, help="Also measure on 1, 2, 4 ... of the visible GPUs.")
@click.option("--json", "json_file", type=SAVED_FILE, help="Save every figure; - prints them in place of the text.")
@click.option("--plot", type=SAVED_FILE, help="Save a chart (.png, .svg or .pdf).")
@with_data_and_recipe
def bench(
    data: Dataset,
    recipe: Recipe,
    seconds: float,
    repeats: int,
    against: list[str],
    devices: bool,
    json_file: Path | None,
    plot: Path | None,
    **options: Any,
) -> None:
    """Measure images/s on DATA, and find the stage that limits them."""
    _check_outputs(json_file, plot)
    device, pace, json_only = resolve_device(options["device"]), Pace(seconds, repeats), str(json_file) == "-"
    if devices and device == "cpu":
        raise click.UsageError("--devices compares numbers of GPUs, but this run is on the CPU.")
    for sentence in filter(None, map(absence, against)):
        click.echo(sentence, err=True)
    options |= {"world_size": 1}
    if options["batch_size"] is None:
        options["batch_size"] = recipe.selection.whole_groups(64)

    def show(lines: Iterator[str]) -> None:
        if not json_only:
            click.echo("\n".join(lines))

    found, hardware = survey(data, recipe, options, pace), machine.hardware(device)
    job = f"{type(recipe).__name__} {recipe.width}x{recipe.height}, batch {options['batch_size']}, {options['dtype']}"
    show(iter([f"{len(data):,} images; {job}; on {device} ({hardware})\n", *_survey_lines(found, pace)]))
    tables: dict[str, list[Rate]] = {}
    if peers := [peer for peer in against if not absence(peer)]:
        tables["peers"], method = compare(data, recipe, peers, options, pace)
        show(_rate_lines(method, tables["peers"]))
    if devices:
        tables["devices"] = scaling(data, recipe, options, pace)
        show(_rate_lines("From one process, all GPUs together.", tables["devices"]))

    if json_file:
        report = {
            "hardware": hardware,
            "versions": machine.versions(),
            "images": len(data),
            "recipe": {"name": type(recipe).__name__, **vars(recipe)},
            "options": options | asdict(pace),
            **vars(found),
            "limiting_stage": found.limiting_stage,
            "advice": advice(found),
            **tables,
        }
        with click.open_file(str(json_file), "w") as file:
            click.echo(json.dumps(report, indent=2, default=Rate.to_dict), file)
    if plot:
        titles = {"peers": "Against its peers", "devices": "With more GPUs"}
        save_chart({titles[name]: rates for name, rates in tables.items()} or {job: [found.rate]}, hardware, plot)
