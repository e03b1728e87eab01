"""Which format a file or folder holds, and where in it a split lies."""

from pathlib import Path

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import (
    ANNOTATION_FOLDERS,
    IMAGE_FOLDERS,
    IMAGE_SUFFIXES,
    files_in,
    head_holds,
    list_folder,
    split_path,
    subfolder,
)
from gpumosaic.datasets.formats.coco import read_coco
from gpumosaic.datasets.formats.coco_file import coco_jsons
from gpumosaic.datasets.formats.darknet_data import read_darknet_data
from gpumosaic.datasets.formats.data_yaml import read_data_yaml
from gpumosaic.datasets.formats.splits import (
    folder_of_split,
    missing_split,
    require_split,
    speaks_of,
    split_folders,
    split_in,
    split_named,
    stored_as,
)
from gpumosaic.datasets.formats.voc import has_image_sets, read_voc
from gpumosaic.datasets.formats.yolo import read_yolo
from gpumosaic.datasets.formats.yolo_pairs import labels_folder
from gpumosaic.errors import DatasetError

_USUAL_YAMLS = ("data.yaml", "data.yml", "dataset.yaml", "dataset.yml")
_YAML_SUFFIXES = (".yaml", ".yml")


def read_path(draft: Draft, path: Path, split: str) -> None:
    suffix = path.suffix.lower()
    if path.is_dir():
        _read_folder(draft, path, split)
    elif suffix in _YAML_SUFFIXES:
        if undescribed := read_data_yaml(draft, path, split):
            _read_layout(draft, undescribed, split)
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


def is_description(path: Path) -> bool:
    """Whether this is a file that stands for a whole dataset, with its class names."""
    return path.suffix.lower() in (*_YAML_SUFFIXES, ".data", ".json") and not path.is_dir()


def holds_coco_or_voc(folder: Path) -> bool:
    if coco_jsons(folder) or _holds_voc(folder):
        return True
    return any(map(holds_coco_or_voc, filter(None, [*split_folders(folder), _wrapped_folder(folder)])))


def _read_folder(draft: Draft, folder: Path, split: str) -> None:
    if descriptions := _dataset_yamls(folder) or files_in(folder, ".data"):
        read_path(draft, _only(descriptions, folder), split)
    else:
        _read_layout(draft, folder, split)


def _read_layout(draft: Draft, folder: Path, split: str) -> None:
    if has_image_sets(folder):
        read_voc(draft, folder, split)
    elif jsons := coco_jsons(folder):
        read_coco(draft, _json_of_split(jsons, folder, split))
    elif (parts := split_folders(folder)) and not _holds_images_and_labels(folder):
        _read_folder(draft, folder_of_split(parts, split), split)
    elif _holds_voc(folder):
        read_voc(draft, folder, split)
    elif inner := _wrapped_folder(folder):
        _read_folder(draft, inner, split)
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


def _dataset_yamls(folder: Path) -> list[Path]:
    yamls = files_in(folder, *_YAML_SUFFIXES)
    usual = [file for name in _USUAL_YAMLS for file in yamls if file.name.lower() == name]
    return usual[:1] or [file for file in yamls if head_holds(file, b"names:")]


def _json_of_split(jsons: list[Path], folder: Path, split: str) -> Path:
    if matching := [file for file in jsons if speaks_of(file.name, split)]:
        return _only(matching, folder)
    if any(split_in(file.name) for file in jsons):
        raise missing_split(folder, split, (file.name for file in jsons))
    require_split(folder, split)
    return _only(jsons, folder)


def _files_or_split_files(folder: Path, *suffixes: str) -> list[Path]:
    return next(filter(None, (files_in(place, *suffixes) for place in (folder, *split_folders(folder)))), [])


def _holds_voc(folder: Path) -> bool:
    """Whether there are xml files, and they are neither the source of YOLO labels nor strays among them."""
    labels = subfolder(folder, "labels") or labels_folder(folder)
    if labels and _files_or_split_files(labels, ".txt"):
        return False
    places = [subfolder(folder, name) for name in (*ANNOTATION_FOLDERS, *IMAGE_FOLDERS)]
    for place in filter(None, [*places, folder]):
        xml_files = _files_or_split_files(place, ".xml")
        converted = all(file.with_suffix(".txt").exists() for file in xml_files)
        if not converted and any(head_holds(file, b"<annotation") for file in xml_files[:20]):
            return not _mostly_yolo(subfolder(folder, *IMAGE_FOLDERS) or folder, xml_files)
    return False


def _mostly_yolo(image_folder: Path, xml_files: list[Path]) -> bool:
    """A labelling tool can be switched between the formats at any image."""
    with_xml = {file.stem for file in xml_files}
    with_txt = {file.stem for file in _files_or_split_files(image_folder, ".txt")}
    if only_txt := with_txt - with_xml:
        only_txt &= {file.stem for file in _files_or_split_files(image_folder, *IMAGE_SUFFIXES)}
    return len(only_txt) >= max(len(with_xml - with_txt), 1)


def _yolo_source(folder: Path, split: str) -> Path:
    images = subfolder(folder, *IMAGE_FOLDERS) or folder
    if parts := split_folders(images):
        return folder_of_split(parts, split)
    lists = {
        file.stem: file
        for file in files_in(folder, ".txt")
        if file.stem.isalpha() and split_named(file.stem) and head_holds(file, b"/", b"\\", b".j", b".p")
    }
    if lists:
        name = stored_as(split, lists)
        if name is None:
            raise missing_split(folder, split, lists)
        return lists[name]
    require_split(folder, split)
    return images
