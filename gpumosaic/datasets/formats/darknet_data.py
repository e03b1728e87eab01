"""The reader of a darknet .data file."""

import re
from pathlib import Path

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import read_text
from gpumosaic.datasets.formats.image_lists import locate
from gpumosaic.datasets.formats.splits import missing_split, split_in, stored_as
from gpumosaic.datasets.formats.yolo import read_yolo
from gpumosaic.datasets.limits import MAX_SETTINGS_BYTES
from gpumosaic.datasets.names import read_names, settle_names
from gpumosaic.datasets.problems import Problem
from gpumosaic.errors import DatasetError


def read_darknet_data(draft: Draft, path: Path, split: str) -> None:
    settings = _load(path)
    bases = [path.parent, path.parent.parent]
    key = stored_as(split, settings)
    if key is None:
        raise missing_split(path, split, filter(split_in, settings))
    image_list = Path(locate(settings[key], bases))
    if not image_list.exists():
        raise DatasetError(f"{path}: {key} points at {image_list}, which does not exist. Mend the path.")
    if draft.names is None:
        names = _names(draft, locate(settings["names"], bases)) if "names" in settings else None
        draft.names = settle_names(names, settings.get("classes"), "classes", path)
    read_yolo(draft, [image_list], bases)


def _names(draft: Draft, path: str) -> list[str] | None:
    if Path(path).exists():
        return read_names(path)
    draft.report(Problem(path, "the file of class names is missing", remedy="The classes go by number: mend the path."))
    return None


def _load(path: Path) -> dict[str, str]:
    """As in darknet, the first of a repeated key counts, and a line that is no `key = value` is passed over."""
    settings: dict[str, str] = {}
    for line in read_text(path, MAX_SETTINGS_BYTES).splitlines():
        key, _, value = (part.strip() for part in line.partition("="))
        if value and not key.startswith(("#", ";")):
            settings.setdefault(key, re.split(r"\s#", value)[0].strip().strip("\"'"))
    return settings
