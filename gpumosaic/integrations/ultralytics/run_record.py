"""The file in a run's folder that says with which options gpumosaic feeds it."""

import json
from pathlib import Path
from typing import Any

from gpumosaic import __version__

NAME = "gpumosaic.json"


def write(run_folder: Path, options: dict[str, Any]) -> None:
    unfinished = run_folder / f"{NAME}.part"
    unfinished.write_text(json.dumps({"gpumosaic": __version__, "options": options}) + "\n")
    unfinished.replace(run_folder / NAME)


def options_of(checkpoint: str) -> dict[str, Any] | None:
    """Of the run in whose `weights` folder the checkpoint lies. None if gpumosaic did not feed it."""
    file = Path(checkpoint).resolve().parent.parent / NAME
    return json.loads(file.read_text())["options"] if file.exists() else None
