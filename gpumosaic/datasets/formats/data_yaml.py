"""The reader of an Ultralytics or Roboflow data.yaml."""

import os
from collections.abc import Hashable
from dataclasses import replace
from pathlib import Path, PureWindowsPath
from typing import Any

import yaml

from gpumosaic.arguments import ArgumentError
from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import first_existing, join, read_text, tails
from gpumosaic.datasets.formats.splits import missing_split, split_in, stored_as, unnamed_split
from gpumosaic.datasets.formats.yolo import read_yolo
from gpumosaic.datasets.keypoints import as_flip_idx, as_kpt_shape
from gpumosaic.datasets.limits import MAX_SETTINGS_BYTES
from gpumosaic.datasets.names import as_names, settle_names
from gpumosaic.datasets.options import OUTLINE_TASKS, Options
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


def read_data_yaml(draft: Draft, path: Path, split: str) -> Path | None:
    """Of a file that names the classes but no split, take the names and options, and return the folder to read."""
    settings = _load(path)
    roots = _roots(settings.get("path", "."), path)
    splits = [key for key, value in settings.items() if split_in(key) or _names_images(key, value, roots)]
    key = stored_as(split, settings) or unnamed_split(split, splits)
    if key is None and (splits or not settings.keys() & {"names", "nc"}):
        raise missing_split(path, split, splits)
    if settings.get("channels", "3") not in ("1", "3"):
        raise DatasetError(
            f"{path}: channels must be 1 or 3: multispectral images are not read. Save three of their bands as RGB."
        )
    if draft.names is None:
        names = as_names(settings["names"], path) if "names" in settings else None
        draft.names = settle_names(names, settings.get("nc"), "nc", path)
    try:
        draft.options = _with_keypoints(draft.options, settings, path)
    except ArgumentError as error:
        raise DatasetError(f"{path}: {error}") from error
    if key is None:
        return roots[0] if roots[0].is_dir() else path.parent

    entries = settings[key] if isinstance(settings[key], list) else [settings[key]]
    if not entries or not all(isinstance(entry, str) and entry for entry in entries):
        raise DatasetError(f"{path}: {key} must be a folder, an image list, or a list of those.")
    read_yolo(draft, [_find(entry, roots, key, path, alone=len(entries) == 1) for entry in entries], roots)
    return None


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


def _names_images(key: str, value: object, roots: list[Path]) -> bool:
    """Whether a key of the dataset's own, such as `night`, is a split."""
    entry = value[0] if isinstance(value, list) and value else value
    if key in ("path", "names") or not isinstance(entry, str):
        return False
    return first_existing(join(root, entry) for root in roots) is not None


def _with_keypoints(options: Options, settings: dict[str, Any], path: Path) -> Options:
    """Fill in what the caller left open about long rows."""
    if options.pose is False:
        return options
    if options.task in OUTLINE_TASKS:
        if "kpt_shape" in settings or settings.get("task") == "pose":
            raise DatasetError(
                f"{path}: it describes poses, whose rows are not outlines for task={options.task!r}. Open it with "
                "task='pose', or add pose=False if the rows are polygons all the same."
            )
        return options
    if options.kpt_shape is None and "kpt_shape" in settings:
        options = replace(options, kpt_shape=as_kpt_shape(_numbers(settings["kpt_shape"])))
    if options.task == "pose" and options.flip_idx is None and settings.get("flip_idx"):
        options = replace(options, flip_idx=as_flip_idx(_numbers(settings["flip_idx"])))
    undecided = options.pose is None and options.kpt_shape is None and options.task != "pose"
    if undecided and settings.get("task") in ("pose", *OUTLINE_TASKS):
        options = replace(options, pose=settings["task"] == "pose")
    return options


def _numbers(value: object) -> object:
    """A list's whole numbers as such. What is nested is not shown, since aliases can make it enormous."""

    def number(item: object) -> object:
        if not isinstance(item, str):
            return "..."
        return int(item) if item.isdecimal() and len(item) < 10 else item

    return list(map(number, value)) if isinstance(value, list) else number(value)


def _roots(declared: object, path: Path) -> list[Path]:
    """The folders that the splits may be relative to."""
    if not isinstance(declared, str):
        raise DatasetError(f"{path}: path must be one folder.")
    if declared.startswith("~/"):
        declared = str(Path.home() / declared[2:])
    root = Path(join(path.parent, declared))
    if root.is_dir():
        return [root]
    # It was written for another machine, or for Ultralytics' working folder.
    moved = (path.parent / tail for tail in tails(declared))
    return [root, path.parent, Path(join(Path.cwd(), declared)), *filter(os.path.isdir, moved)]


def _find(entry: str, roots: list[Path], key: str, path: Path, alone: bool) -> Path:
    readings = [entry, entry[3:]] if entry.startswith(("../", "..\\")) else [entry]  # Roboflow adds a false "../"
    found = first_existing(join(root, reading) for root in roots for reading in readings)
    found = found or first_existing(join(path.parent, tail) for tail in _moved_readings(entry, path, alone))
    if found is None:
        raise DatasetError(f"{path}: {key} points at {join(roots[0], entry)}, which does not exist. Mend the path.")
    return Path(found)


def _moved_readings(entry: str, path: Path, alone: bool) -> list[str]:
    """The ends of a path written elsewhere that cannot be taken for another split, or for another part of this one."""
    ends = tails(entry)
    below_own_folder = [end.partition("/")[2] for end in ends if end.startswith(f"{path.parent.name}/")]
    is_absolute = bool(PureWindowsPath(entry).anchor)
    with_split = [end for end in ends if split_in(end)] if is_absolute and alone else []
    return [*below_own_folder, *with_split]
