"""The reader of an Ultralytics or Roboflow data.yaml."""

from collections.abc import Hashable
from pathlib import Path
from typing import Any

import yaml

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import first_existing, join, read_text
from gpumosaic.datasets.formats.splits import missing_split, spellings, split_in
from gpumosaic.datasets.formats.yolo import read_yolo
from gpumosaic.datasets.formats.yolo_rows import BOX_COLUMNS
from gpumosaic.datasets.limits import MAX_SETTINGS_BYTES
from gpumosaic.datasets.names import as_names, settle_names
from gpumosaic.errors import DatasetError

_NULLS = ("", "~", "null", "Null", "NULL")


class _StringLoader(yaml.BaseLoader):
    """Keeps each scalar as written, so a class may be called no or 007. It runs no tag and copies no alias."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"{key.value!r} is given twice", problem_mark=key.start_mark)
                seen.add(key.value)
        return super().construct_mapping(node, deep)


def read_data_yaml(draft: Draft, path: Path, split: str) -> None:
    settings = _load(path)
    key = next((key for key in spellings(split) if key in settings), None)
    if key is None:
        raise missing_split(path, split, filter(split_in, settings))
    entries = settings[key] if isinstance(settings[key], list) else [settings[key]]
    if not entries or not all(isinstance(entry, str) and entry for entry in entries):
        raise DatasetError(f"{path}: {key} must be a folder, an image list, or a list of those.")

    if draft.names is None:
        names = as_names(settings["names"], path) if "names" in settings else None
        draft.names = settle_names(names, settings.get("nc"), "nc", path)
    if draft.pose is not False and "kpt_shape" in settings:
        draft.pose, draft.pose_columns = True, _pose_columns(settings["kpt_shape"], path)
    elif draft.pose is None and settings.get("task") in ("pose", "segment", "obb"):
        draft.pose = settings["task"] == "pose"
    roots = _roots(settings.get("path", "."), path)
    read_yolo(draft, [_find(entry, roots, key, path) for entry in entries], roots)


def _load(path: Path) -> dict[str, Any]:
    try:
        settings = yaml.load(read_text(path, MAX_SETTINGS_BYTES), _StringLoader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise DatasetError(f"{path}{line}: the YAML is not valid: {error.problem}.") from error
    except (yaml.YAMLError, RecursionError) as error:
        raise DatasetError(f"{path}: the YAML is not valid: {error}.") from error
    if not isinstance(settings, dict):
        raise DatasetError(f"{path}: expected keys such as 'train: images/train' and 'names: [cat, dog]'.")
    return {key: value for key, value in settings.items() if value not in _NULLS}


def _pose_columns(shape: object, path: Path) -> int:
    match shape:
        case [str(points), "2" | "3" as values] if points.isdecimal() and len(points) < 10:
            return BOX_COLUMNS + int(points) * int(values)
    raise DatasetError(f"{path}: kpt_shape must be [keypoints, 2] or [keypoints, 3].")


def _roots(declared: object, path: Path) -> list[Path]:
    """The folders that the splits may be relative to."""
    if not isinstance(declared, str):
        raise DatasetError(f"{path}: path must be one folder.")
    if declared.startswith("~/"):
        declared = str(Path.home() / declared[2:])
    root = Path(join(path.parent, declared))
    # A `path` that leads nowhere was written for another machine, or for Ultralytics' working folder.
    return [root] if root.is_dir() else [root, path.parent, Path(join(Path.cwd(), declared))]


def _find(entry: str, roots: list[Path], key: str, path: Path) -> Path:
    readings = [entry, entry[3:]] if entry.startswith(("../", "..\\")) else [entry]  # Roboflow adds a false "../"
    found = first_existing(join(root, reading) for root in roots for reading in readings)
    if found is None:
        raise DatasetError(f"{path}: {key} points at {join(roots[0], entry)}, which does not exist. Mend the path.")
    return Path(found)
