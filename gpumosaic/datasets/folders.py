"""Which format a folder holds, and where in it a split lies."""

from pathlib import Path

from gpumosaic.datasets.coco import read_coco
from gpumosaic.datasets.darknet_data import read_darknet_data
from gpumosaic.datasets.data_yaml import read_data_yaml
from gpumosaic.datasets.draft import Draft
from gpumosaic.datasets.files import files_in, subfolder
from gpumosaic.datasets.problems import Problem
from gpumosaic.datasets.splits import missing_split, require_split, speaks_of, spellings, split_folders, split_in
from gpumosaic.datasets.voc import ANNOTATION_FOLDERS, has_image_sets, read_voc
from gpumosaic.datasets.yolo import read_yolo
from gpumosaic.datasets.yolo_pairs import labels_folder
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
    elif parts := split_folders(folder):
        read_folder(draft, _folder_of_split(parts, folder, split), split)
    elif _holds_voc(folder):
        if not _named_for(folder, split):
            remedy = f"List the split's images in ImageSets/Main/{split}.txt."
            draft.report(Problem(str(folder), "there is no ImageSets, so every split has every image", remedy=remedy))
        read_voc(draft, folder, split)
    else:
        read_yolo(draft, [_yolo_source(folder, split)])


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
    return [file for file in found if file.name.startswith("instances")] or found


def _json_of_split(jsons: list[Path], folder: Path, split: str) -> Path:
    if matching := [file for file in jsons if speaks_of(file.name, split)]:
        return _only(matching, folder)
    if any(split_in(file.name) for file in jsons):
        raise missing_split(folder, split, (file.name for file in jsons))
    require_split(folder, split)
    return _only(jsons, folder)


def _folder_of_split(parts: list[Path], folder: Path, split: str) -> Path:
    matching = [part for part in parts if speaks_of(part.name, split)]
    if not matching and (parts[0].parent / split).is_dir():
        matching = [parts[0].parent / split]
    if not matching:
        raise missing_split(folder, split, (part.name for part in parts))
    return _only(matching, folder)


def _named_for(folder: Path, split: str) -> bool:
    return split == "train" or speaks_of(folder.name, split)


def _holds_voc(folder: Path) -> bool:
    """Whether there are xml files, and no YOLO labels that were made from them."""
    labels = subfolder(folder, "labels") or labels_folder(folder)
    if labels and (files_in(labels, ".txt") or split_folders(labels)):
        return False
    places = [subfolder(folder, name) for name in (*ANNOTATION_FOLDERS, "jpegimages", "images")]
    for place in filter(None, [*places, folder]):
        xml_files = files_in(place, ".xml")
        converted = all(file.with_suffix(".txt").exists() for file in xml_files)
        if not converted and any(_head_holds(file, b"<annotation") for file in xml_files[:20]):
            return True
    return False


def _yolo_source(folder: Path, split: str) -> Path:
    images = subfolder(folder, "images", "jpegimages") or folder
    if parts := split_folders(images):
        return _folder_of_split(parts, folder, split)
    lists = {
        file.stem: file
        for file in files_in(folder, ".txt")
        if file.stem.isalpha() and split_in(file.stem) and _head_holds(file, b"/", b"\\", b".j", b".p")
    }
    if lists:
        name = next((name for name in spellings(split) if name in lists), None)
        if name is None:
            raise missing_split(folder, split, lists)
        return lists[name]
    require_split(folder, split)
    return images
