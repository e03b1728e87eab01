"""The `gpumosaic` command."""

import importlib
import sys
import warnings
from typing import Any

import click

from gpumosaic.errors import DatasetError, DeviceError
from gpumosaic.machine.installation import opencv_fault

COMMANDS = {
    "preview": "Draw a sheet of augmented images with their labels.",
    "check": "Show what was read from a dataset, and what is wrong in it.",
    "bench": "Measure images/s, and find the stage that limits them.",
    "doctor": "Say which back end will run, and why.",
    "yolo": "Run Ultralytics' command line with this loader.",
}


class Commands(click.Group):
    """Imports a command only to run it, so that `doctor` and `--help` work in a broken install."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(importlib.import_module(f"gpumosaic.cli.{name}"), name) if name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="gpumosaic")
def commands() -> None:
    """YOLO mosaic batches for detector training. Without DATA, a command uses a generated dataset of shapes."""


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


def _explained(error: Exception) -> str:
    if isinstance(error, click.ClickException):
        return error.format_message()
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    if isinstance(error, MemoryError):
        return "Out of memory: lower the batch size, the size or the cache."
    return (isinstance(error, ImportError) and opencv_fault()) or str(error)


def main(arguments: list[str] | None = None) -> None:
    """What the user can mend ends in one sentence and exit status 2."""
    arguments = sys.argv[1:] if arguments is None else arguments
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            status = commands.main(arguments or ["--help"], prog_name="gpumosaic", standalone_mode=False)
        except click.Abort:
            status = 130
        except (
            click.ClickException,
            DatasetError,
            DeviceError,
            ImportError,
            MemoryError,
            OSError,
            ValueError,
        ) as error:
            click.echo(f"Error: {_explained(error)}", err=True)
            status = 2
    sys.exit(status or 0)
