"""Run every benchmark that this machine can, and write the tables and the chart.

PHOTOS is any dataset of photographs; without it, generated shapes stand in. Linux only, as cores are pinned by
affinity. The exit status is 1 if a part failed to run; a missed target is only written down.
"""

import multiprocessing
import tempfile
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from importlib.util import find_spec
from pathlib import Path

import click

import gpumosaic as gm
from gpumosaic.bench import machine
from gpumosaic.bench.chart import NO_MATPLOTLIB, save_chart
from gpumosaic.bench.copies import Copies, copy_dataset
from gpumosaic.bench.survey import LARGE_DATASET
from gpumosaic.bench.timing import Pace
from gpumosaic.datasets.shapes import demo_dataset
from gpumosaic.machine.devices import resolve_device
from suite import PARTS
from suite.page import Page, section
from suite.part import BATCH, SIZE, Findings, Part, Setting
from suite.workloads import repeated

DOCS_PAGE = Path(__file__).resolve().parents[1] / "docs" / "benchmarks.md"
GROUPS = ("cpu", "gpu", "host")
PACE, QUICK_PACE = Pace(seconds=0.8, repeats=5), Pace(seconds=0.1, repeats=1)
QUICK_PATHS = 1024
ORDER = [
    "chart",
    "method",
    *(name for group in GROUPS for name, part in PARTS.items() if part.where == group),
    *(f"{group}-versions" for group in GROUPS),
]
METHOD = f"""\
Written by `python benchmarks/run.py PHOTOS`. Unless a section says otherwise, images are {SIZE}x{SIZE} in batches of
{BATCH}, and the files are in the page cache. A rate is a median, with the range of its timings; the line under each
section gives their number and least length. Loaders that are compared are timed in turns, and a ratio is the median
over those turns. A loader warms up until its window has turned over or its cache is full. Batches made ahead are
discarded before each timing, and the device is synchronised at both ends. The GPU targets are set for an H100."""


def run_part(name: str, setting: Setting) -> tuple[Findings, str]:
    multiprocessing.set_start_method(None, force=True)  # DataLoader workers start as they would in a user's script
    return PARTS[name].run(setting), machine.hardware(setting.device)


def obstacle(part: Part, device: str) -> str | None:
    return "no GPU" if part.where == "gpu" and device == "cpu" else None


def in_new_process(part: Part, photos: Copies, device: str, quick: bool) -> tuple[Findings, str]:
    """No part inherits another's threads, imports or memory."""
    with tempfile.TemporaryDirectory() as work, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        setting = Setting(
            photos, Path(work), device if part.where == "gpu" else "cpu", QUICK_PACE if quick else PACE, quick
        )
        return pool.submit(run_part, part.name, setting).result()


def chosen_parts(_: click.Context, __: click.Parameter, text: str) -> list[Part]:
    words = text.split(",")
    if unknown := [word for word in words if word not in (*GROUPS, *PARTS)]:
        raise click.BadParameter(f"{unknown[0]!r} is not one of {', '.join((*GROUPS, *sorted(PARTS)))}.")
    return [part for part in PARTS.values() if part.name in words or part.where in words]


def measured(part: Part, photos: Copies, device: str, quick: bool, workload: str) -> tuple[Findings | None, str]:
    """The findings, None after a failure, with what they were measured on."""
    if why := obstacle(part, device):
        return Findings(), f"Not measured: {why}."
    try:
        found, hardware = in_new_process(part, photos, device, quick)
    except Exception as error:  # the other parts are still worth their minutes
        traceback.print_exc()
        return None, f"Not measured: it failed with {type(error).__name__}."
    return found, f"*{hardware}; {workload}.*"


@click.command(help=__doc__)
@click.argument("photos", required=False)
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), default=DOCS_PAGE, help="The Markdown page.")
@click.option(
    "--only",
    "parts",
    default=",".join(GROUPS),
    callback=chosen_parts,
    help=f"With commas: {', '.join((*GROUPS, *sorted(PARTS)))}. Other sections of the page stay as they are.",
)
@click.option("--quick", is_flag=True, help="One short timing on fewer files: to try the suite, not to quote.")
def main(photos: str | None, out: Path, parts: list[Part], quick: bool) -> None:
    pace, paths = (QUICK_PACE, QUICK_PATHS) if quick else (PACE, LARGE_DATASET)
    failed, panels, chart = [], {}, out.with_suffix(".png")
    with ExitStack() as stack:
        try:
            device, page = resolve_device("auto"), Page(out)
            data = gm.open_dataset(photos or stack.enter_context(demo_dataset(128)))
        except (gm.DatasetError, gm.DeviceError, ValueError) as error:
            raise click.UsageError(str(error)) from error
        out.parent.mkdir(parents=True, exist_ok=True)
        data = data.subset(data.plain) if data.plain.any() else data  # DALI stops at a file that it dislikes
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="gpumosaic-benchmarks-")))
        copies = copy_dataset(repeated(data, paths), folder)
        kind = f"photographs of {Path(photos).name}" if photos else "generated shapes (not photographs)"
        workload = (
            f"{min(len(data), paths):,} {kind} under {paths:,} paths; "
            f"{pace.repeats} x {pace.seconds} s{', a quick run' * quick}"
        )
        page.sections["method"] = METHOD
        for part in PARTS.values():
            page.sections.setdefault(part.name, section(part, Findings(), "Not measured."))
        versions = ", ".join(f"{name} {version}" for name, version in machine.versions().items())
        for part in parts:
            start = time.perf_counter()
            found, circumstances = measured(part, copies, device, quick, workload)
            page.sections[part.name] = section(part, found or Findings(), circumstances)
            if found is None:
                failed.append(part.name)
            elif found != Findings():
                page.sections[f"{part.where}-versions"] = f"Versions for `--only {part.where}`: {versions}."
                if part.charted:
                    panels[f"{part.where.upper()}: {part.title}"] = found.rates
            page.save(ORDER)  # after each part, so that an interrupted run keeps what it found
            click.echo(f"{page.sections[part.name]}\n[{part.name}: {time.perf_counter() - start:.0f} s]\n")
    if panels and find_spec("matplotlib"):
        save_chart(panels, f"{machine.hardware(device)}\ngm.Yolo at {SIZE}x{SIZE}, batch {BATCH}; {workload}", chart)
        page.sections["chart"] = f"![Images/s of gpumosaic and its peers]({chart.name})"
        page.save(ORDER)
    elif panels:
        click.echo(NO_MATPLOTLIB, err=True)
    click.echo(f"Wrote {out}." + f" Failed: {', '.join(failed)}." * bool(failed))
    raise SystemExit(bool(failed))


if __name__ == "__main__":
    main()
