"""Run every benchmark that this machine can, and write the tables and the chart.

PHOTOS is any dataset of photographs; without it, generated shapes stand in. Linux only, as cores are pinned by
affinity. The exit status is 1 if a part failed to run.
"""

import multiprocessing
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import click

import gpumosaic as gm
from gpumosaic.bench import machine
from gpumosaic.bench.chart import save_chart
from gpumosaic.bench.copies import copy_dataset
from gpumosaic.bench.survey import LARGE_DATASET
from gpumosaic.bench.timing import Pace
from gpumosaic.datasets.shapes import demo_dataset
from gpumosaic.machine.devices import resolve_device
from suite import PARTS
from suite.page import Page, heading, section
from suite.part import BATCH, SIZE, CannotRun, Findings, Part, Setting
from suite.workloads import repeated

DOCS_PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"
GROUPS = ("gpu", "cpu", "host")
QUICK_PACE, QUICK_PATHS = Pace(seconds=0.1, repeats=1), 1024
CHARTED = "gpu-peers"
ORDER = [
    "chart",
    "method",
    *(name for group in GROUPS for name in (f"{group}-machine", *PARTS) if name.startswith(group)),
]
METHOD = f"""\
Written by `python benchmarks/run.py PHOTOS`. Unless a section says otherwise, images are {SIZE}x{SIZE} in batches of
{BATCH}, and the files are in the page cache. A rate is a median, with the range of its timings; the line under each
section gives their number and least length. Loaders that are compared are timed in turns, and a ratio is the median
over those turns. A loader warms up until its window has turned over or its cache is full. Batches made ahead are
discarded before each timing, and the device is synchronised at both ends."""


def run_part(name: str, setting: Setting) -> tuple[Findings, str]:
    multiprocessing.set_start_method(None, force=True)  # DataLoader workers start as they would in a user's script
    return PARTS[name].run(setting), machine.hardware(setting.device)


def in_new_process(part: Part, setting: Setting) -> tuple[Findings, str]:
    """No part inherits another's threads, imports or memory."""
    if part.where == "gpu" and setting.device == "cpu":
        raise CannotRun("there is no GPU")
    with tempfile.TemporaryDirectory() as work, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        setting = replace(setting, work=Path(work), device=setting.device if part.where == "gpu" else "cpu")
        return pool.submit(run_part, part.name, setting).result()


def chosen_parts(_: click.Context, __: click.Parameter, text: str) -> list[Part]:
    words = text.split(",")
    if unknown := [word for word in words if word not in (*GROUPS, *PARTS)]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join((*GROUPS, *sorted(PARTS)))}.")
    return [part for word in words for part in PARTS.values() if word in (part.name, part.where)]


def add_section(page: Page, part: Part, setting: Setting, workload: str, chart: Path) -> None:
    found, hardware = in_new_process(part, setting)
    versions = ", ".join(f"{name} {version}" for name, version in machine.versions().items())
    page.sections[part.name] = section(part, found, f"*{workload}.*")
    page.sections[f"{part.where}-machine"] = heading(part.where, f"{hardware}; {versions}.")
    if part.name == CHARTED and find_spec("matplotlib"):
        save_chart({f"gm.Yolo at {SIZE}x{SIZE}, batch {BATCH}": found.rates}, f"{hardware}\n{workload}", chart)
        page.sections["chart"] = f"![Images/s of gpumosaic and its peers]({chart.name})"
    page.save(ORDER)  # after each part, so that an interrupted run keeps what it found


@click.command(help=__doc__)
@click.argument("photos", required=False, type=Path)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default=DOCS_PAGE, help="The Markdown page.")
@click.option(
    "--only",
    "parts",
    default=",".join(GROUPS),
    callback=chosen_parts,
    help=f"With commas: {', '.join((*GROUPS, *sorted(PARTS)))}. Other sections of the page stay as they are.",
)
@click.option("--seconds", default=0.8, show_default=True, help="The least length of a timing.")
@click.option("--repeats", default=5, show_default=True, help="Timings for each rate.")
@click.option("--quick", is_flag=True, help="One short timing on fewer files: to try the suite, not to quote.")
def main(photos: Path | None, out: Path, parts: list[Part], seconds: float, repeats: int, quick: bool) -> None:
    pace, paths = (QUICK_PACE, QUICK_PATHS) if quick else (Pace(seconds, repeats), LARGE_DATASET)
    failed = []
    with ExitStack() as stack:
        try:
            device, page = resolve_device("auto"), Page(out)
            data = gm.open_dataset(source := photos or stack.enter_context(demo_dataset(128)))
        except (gm.DatasetError, gm.DeviceError, ValueError) as error:
            raise click.UsageError(str(error)) from error
        out.parent.mkdir(parents=True, exist_ok=True)
        data = data.subset(data.plain) if data.plain.any() else data  # DALI stops at a file that it dislikes
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpumosaic-benchmarks-")))
        copies = copy_dataset(repeated(replace(data, outlines=None), paths), folder)
        kind = f"photographs of {photos.name}" if photos else "generated shapes (not photographs)"
        workload = (
            f"{min(len(data), paths):,} {kind} under {paths:,} paths; "
            f"{pace.repeats} x {pace.seconds} s{', a quick run' * quick}"
        )
        setting = Setting(copies, source, folder, device, pace, quick)
        page.sections["method"] = METHOD
        for part in parts:
            start = time.perf_counter()
            try:
                add_section(page, part, setting, workload, out.with_suffix(".png"))
                click.echo(f"{page.sections[part.name]}\n[{part.name}: {time.perf_counter() - start:.0f} s]\n")
            except CannotRun as why:
                click.echo(f"{part.name} is left out: {why}")
            except Exception:  # the other parts are still worth their minutes
                traceback.print_exc()
                failed.append(part.name)
    click.echo(f"Wrote {out}." + f" Failed: {', '.join(failed)}." * bool(failed))
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
