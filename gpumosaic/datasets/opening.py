"""`open_dataset`, which hands a path to the reader of its format."""

import os
from collections.abc import Sequence
from pathlib import Path

from gpumosaic.arguments import ArgumentError
from gpumosaic.datasets.checks.assembly import assemble
from gpumosaic.datasets.checks.draft import Draft, Names
from gpumosaic.datasets.dataset import Dataset
from gpumosaic.datasets.files import absolute
from gpumosaic.datasets.formats.coco import read_coco
from gpumosaic.datasets.formats.darknet_data import read_darknet_data
from gpumosaic.datasets.formats.data_yaml import read_data_yaml
from gpumosaic.datasets.formats.folders import read_folder
from gpumosaic.datasets.formats.splits import require_split
from gpumosaic.datasets.formats.yolo import read_yolo
from gpumosaic.datasets.names import as_names
from gpumosaic.errors import DatasetError

PathLike = str | os.PathLike[str]


def open_dataset(
    path: PathLike | Sequence[PathLike],
    split: str | None = None,
    *,
    strict: bool = False,
    unlabelled: bool = False,
    names: Names | None = None,
    pose: bool | None = None,
    progress: bool | None = None,
) -> Dataset:
    """Read a dataset's labels and image sizes. Nothing is written into it.

    A bad row or file is left out, listed in `problems` and summed up in one `DatasetWarning`. An unusable or
    ambiguous dataset raises `DatasetError`.

    Args:
        path: A data.yaml, darknet .data file, COCO json, image list, or a folder in the YOLO, COCO or VOC layout.
            A list of YOLO image folders and image lists is read whole, whatever the split.
        split: "train", "val" (also stored as "valid"), "test", or another name that the dataset has.
        strict: Raise at the first problem.
        unlabelled: Accept a dataset without any box.
        names: Class names in place of the dataset's own. For COCO and VOC they also give the numbering.
        pose: Whether long YOLO rows are boxes with keypoints (True) or polygons (False). By default data.yaml's
            `kpt_shape` tells, or else the rows do.
        progress: Whether to show progress bars; by default only on a terminal.
    """
    split = "train" if split is None else split
    if not isinstance(split, str):
        raise ArgumentError("split", "a name such as 'train' or 'val'", split)
    sources = [_existing(path)] if isinstance(path, str | os.PathLike) else [_existing(item) for item in path]
    if not sources:
        raise DatasetError("The list of folders and image lists is empty.")
    source = ", ".join(map(str, sources))
    draft = Draft(source, strict, unlabelled, progress, None if names is None else as_names(names, source), pose)
    try:
        if isinstance(path, str | os.PathLike):
            _read(draft, sources[0], split)
        else:
            read_yolo(draft, sources)
    except OSError as error:
        raise DatasetError(f"{error.filename or source}: cannot be read: {error.strerror or error}.") from error
    return assemble(draft, stacklevel=2)


def _existing(path: PathLike) -> Path:
    found = absolute(path)
    if not os.fspath(path) or not os.access(found, os.F_OK):
        raise DatasetError(f"{found if os.fspath(path) else repr(path)}: there is no such file or folder.")
    return found


def _read(draft: Draft, path: Path, split: str) -> None:
    suffix = path.suffix.lower()
    if path.is_dir():
        read_folder(draft, path, split)
    elif suffix in (".yaml", ".yml"):
        read_data_yaml(draft, path, split)
    elif suffix == ".data":
        read_darknet_data(draft, path, split)
    elif suffix == ".json":
        require_split(path, split)
        read_coco(draft, path)
    elif suffix in (".txt", ".list", ".lst"):
        require_split(path, split)
        read_yolo(draft, [path])
    else:
        raise DatasetError(
            f"{path}: this is not a dataset. Open a data.yaml, a darknet .data file, a COCO .json, a .txt list of "
            "images, or a folder. Unpack an archive first."
        )
