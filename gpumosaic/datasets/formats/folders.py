"""Which format a folder holds, and where in it a split lies."""

from pathlib import Path

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import IMAGE_FOLDERS, files_in, list_folder, split_path, subfolder
from gpumosaic.datasets.formats.coco import read_coco
from gpumosaic.datasets.formats.darknet_data import read_darknet_data
from gpumosaic.datasets.formats.data_yaml import read_data_yaml
from gpumosaic.datasets.formats.splits import (
    folder_of_split,
    missing_split,
    require_split,
    speaks_of,
    spellings,
    split_folders,
    split_in,
    split_named,
)
from gpumosaic.datasets.formats.voc import ANNOTATION_FOLDERS, has_image_sets, read_voc
from gpumosaic.datasets.formats.yolo import read_yolo
from gpumosaic.datasets.formats.yolo_pairs import labels_folder
from gpumosaic.errors import DatasetError

_USUAL_YAMLS = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
_COCO_WORDS = ("instances", "annotation", "coco", "labels", "result")
_SNIFFED_BYTES = 1 << 16


def read_folder(draft: Draft, folder: Path, split: str) -> None:
    if yamls := _dataset_yamls(folder):
        read_data_yaml(draft, _only(yamls, folder), split)
    elif data_files := files_in(folder, ".data"):
        read_darknet_data(draft, _only(data_files, folder), split)
    elif has_image_sets(folder):
        read_voc(draft, folder, split)
    elif jsons := _coco_jsons(folder):
        read_coco(draft, _json_of_split(jsons, folder, split))
    elif (parts := split_folders(folder)) and not _holds_images_and_labels(folder):
        read_folder(draft, folder_of_split(parts, split), split)
    elif _holds_voc(folder):
        read_voc(draft, folder, split)
    elif inner := _wrapped_folder(folder):
        read_folder(draft, inner, split)
    else:
        source = _yolo_source(folder, split)
        read_yolo(draft, [source])
        if source.is_dir():
            _refuse_mixed_splits(source, draft.paths)


def _holds_images_and_labels(folder: Path) -> bool:
    return bool(subfolder(folder, *IMAGE_FOLDERS) and subfolder(folder, *ANNOTATION_FOLDERS))


def _wrapped_folder(folder: Path) -> Path | None:
    """The dataset that an archive unpacked into a folder of its own, such as VOCdevkit/VOC2007."""
    entries = list_folder(folder)
    if len(entries) == 1 and entries[0].is_dir(follow_symlinks=False):
        inner = Path(entries[0].path)
        if any(entry.is_dir() for entry in list_folder(inner)) and inner.name.lower() not in IMAGE_FOLDERS:
            return inner
    return None


def _refuse_mixed_splits(source: Path, images: list[str]) -> None:
    """Taking everything below a folder must not put validation images into training."""
    folders = {split_path(image)[0] for image in images}
    found = {split_named(part): folder for folder in sorted(folders) for part in Path(folder).relative_to(source).parts}
    found.pop(None, None)
    if len(found) > 1:
        raise DatasetError(
            f"{source}: it holds the images of several splits, in {' and '.join(found.values())}. "
            "Open the dataset's own folder, or name each split's folders in a data.yaml."
        )


def _only(files: list[Path], folder: Path) -> Path:
    if len(files) > 1:
        names = ", ".join(str(file.relative_to(folder)) for file in files)
        raise DatasetError(f"{folder}: more than one of these could be the dataset: {names}. Open one of them.")
    return files[0]


def _head_holds(path: Path, *words: bytes) -> bool:
    """Whether one of the words is near the start of the file."""
    if not path.is_file():
        return False
    with path.open("rb") as file:
        head = file.read(_SNIFFED_BYTES)
    return any(word in head for word in words)


def _dataset_yamls(folder: Path) -> list[Path]:
    yamls = files_in(folder, ".yaml", ".yml")
    usual = [file for name in _USUAL_YAMLS for file in yamls if file.name.lower() == name]
    return usual[:1] or [file for file in yamls if _head_holds(file, b"names:")]


def _coco_jsons(folder: Path) -> list[Path]:
    """COCO files in the folder or in its annotations, unless YOLO labels were made from them."""
    inner = subfolder(folder, "annotations")
    jsons = [*files_in(folder, ".json"), *(files_in(inner, ".json") if inner else [])]
    if not jsons or subfolder(folder, "labels"):
        return []
    named = [file for file in jsons if split_in(file.name) or any(word in file.name.lower() for word in _COCO_WORDS)]
    found = [file for file in named or jsons[:20] if _head_holds(file, b'"images"', b'"annotations"', b'"categor')]
    found = found or [file for file in named if file.name.lower().endswith(".coco.json")]  # damaged, and to be named
    return [file for file in found if file.name.startswith("instances")] or found


def _json_of_split(jsons: list[Path], folder: Path, split: str) -> Path:
    if matching := [file for file in jsons if speaks_of(file.name, split)]:
        return _only(matching, folder)
    if any(split_in(file.name) for file in jsons):
        raise missing_split(folder, split, (file.name for file in jsons))
    require_split(folder, split)
    return _only(jsons, folder)


def _files_or_split_files(folder: Path, suffix: str) -> list[Path]:
    return next(filter(None, (files_in(place, suffix) for place in (folder, *split_folders(folder)))), [])


def _holds_voc(folder: Path) -> bool:
    """Whether there are xml files, and no YOLO labels that were made from them."""
    labels = subfolder(folder, "labels") or labels_folder(folder)
    if labels and _files_or_split_files(labels, ".txt"):
        return False
    places = [subfolder(folder, name) for name in (*ANNOTATION_FOLDERS, *IMAGE_FOLDERS)]
    for place in filter(None, [*places, folder]):
        xml_files = _files_or_split_files(place, ".xml")
        converted = all(file.with_suffix(".txt").exists() for file in xml_files)
        if not converted and any(_head_holds(file, b"<annotation") for file in xml_files[:20]):
            return True
    return False


def _yolo_source(folder: Path, split: str) -> Path:
    images = subfolder(folder, *IMAGE_FOLDERS) or folder
    if parts := split_folders(images):
        return folder_of_split(parts, split)
    lists = {
        file.stem: file
        for file in files_in(folder, ".txt")
        if file.stem.isalpha() and split_named(file.stem) and _head_holds(file, b"/", b"\\", b".j", b".p")
    }
    if lists:
        name = next((name for name in spellings(split) if name in lists), None)
        if name is None:
            raise missing_split(folder, split, lists)
        return lists[name]
    require_split(folder, split)
    return images
