"""The reader of Pascal VOC annotations."""

import re
from collections.abc import Sequence
from pathlib import Path

from gpumosaic.datasets.checks.draft import Draft, Notation
from gpumosaic.datasets.files import (
    ANNOTATION_FOLDERS,
    IMAGE_FOLDERS,
    files_in,
    is_image,
    map_files,
    read_text,
    split_path,
    subfolder,
    walk,
)
from gpumosaic.datasets.formats.other_labels import find_other_labels, unread_label
from gpumosaic.datasets.formats.splits import (
    folder_of_split,
    missing_split,
    require_split,
    split_folders,
    stored_as,
    unnamed_split,
)
from gpumosaic.datasets.formats.voc_xml import Annotation, add_objects, parse_annotation
from gpumosaic.datasets.limits import MAX_LIST_BYTES
from gpumosaic.datasets.names import as_names
from gpumosaic.datasets.problems import Problem, quote

_PRESENCE_FLAG = re.compile(r"\s+(?:-1|0|1)$")  # whether the image shows the class that its list is named for


def read_voc(draft: Draft, root: Path, split: str) -> None:
    """Read a tree of Annotations, JPEGImages and perhaps ImageSets, or a folder with xml files beside the images."""
    draft.notation = Notation("xyxy", pixels=True)
    xml_folder, xml_files = _find_xml(root)
    annotations = dict(
        zip(xml_files, map_files(parse_annotation, xml_files, "Labels", draft.options.progress), strict=True)
    )
    if draft.names is None:
        draft.names = _names_of_all_splits(draft, root, list(annotations.values()))
    class_of = {name: index for index, name in enumerate(draft.names)}

    image_folder = subfolder(root, *IMAGE_FOLDERS) or root
    images: dict[str, list[str]] = {}
    for path in filter(is_image, walk(image_folder)):
        images.setdefault(_key(path, image_folder), []).append(path)
    xml_of = _pair(annotations, images, xml_folder)
    draft.listed = _keys_of_split(root, image_folder, split, sorted({*images, *xml_of}))
    other_labels = find_other_labels([path for key in images.keys() - xml_of for path in images[key]], ".txt")
    for key in draft.listed:
        key = key.rpartition(".")[0] if key not in images and is_image(key) else key
        xml = xml_of.get(key)
        annotation = annotations[xml] if xml else None
        if isinstance(annotation, Problem):
            draft.report(annotation)
        elif image := _choose_image(draft, images.get(key, []), annotation, xml or str(image_folder / key)):
            if annotation:
                add_objects(draft, draft.add_image(image, xml, annotation.size), annotation, class_of)
            else:
                _add_without_xml(draft, image, other_labels.get(image))


def has_image_sets(root: Path) -> bool:
    return _image_sets(root) is not None


def _find_xml(root: Path) -> tuple[Path, list[str]]:
    """The folder of the annotations, and the xml files below it."""
    for folder in filter(None, [*(subfolder(root, name) for name in (*ANNOTATION_FOLDERS, *IMAGE_FOLDERS)), root]):
        if files := [path for path in walk(folder) if path[-4:].lower() == ".xml"]:
            return folder, files
    return root, []


def _key(path: str, folder: Path) -> str:
    """What an image, its annotation and its line in ImageSets have in common."""
    return path[len(str(folder)) + 1 :].rpartition(".")[0].replace("\\", "/")


def _names_of_all_splits(draft: Draft, root: Path, own: list[Annotation | Problem]) -> list[str]:
    """Sorted names from every annotation, also those in sibling folders, so that all splits number alike."""
    family = split_folders(root.parent)
    others = [file for folder in family if folder != root for file in _find_xml(folder)[1]] if root in family else []
    everything = [*own, *map_files(parse_annotation, others, "Other splits", draft.options.progress)]
    names = {item.name for parsed in everything if isinstance(parsed, Annotation) for item in parsed.objects}
    return as_names(sorted(names - {""}), root)


def _pair(annotations: dict[str, Annotation | Problem], images: dict[str, list[str]], folder: Path) -> dict[str, str]:
    """Each key's xml file. <filename> is often stale, so it counts only where no image has the xml's stem."""
    xml_of = {_key(xml, folder): xml for xml in annotations}
    for key, xml in list(xml_of.items()):
        annotation = annotations[xml]
        if key not in images and isinstance(annotation, Annotation):
            stated = annotation.file_name.rpartition(".")[0]
            owner = key.rpartition(".")[0] if is_image(key) else stated
            if owner in images and owner not in xml_of:
                xml_of[owner] = xml_of.pop(key)
    return xml_of


def _image_sets(root: Path) -> Path | None:
    sets = subfolder(root, "imagesets")
    folder = sets and (subfolder(sets, "main") or sets)
    return folder if folder and files_in(folder, ".txt") else None


def _keys_of_split(root: Path, image_folder: Path, split: str, keys: list[str]) -> list[str]:
    if sets := _image_sets(root):
        return _listed_keys(sets, split, set(keys))
    if parts := split_folders(image_folder):
        prefix = folder_of_split(parts, split).name + "/"
        return [key for key in keys if key.startswith(prefix)]
    require_split(root, split)
    return keys


def _listed_keys(folder: Path, split: str, known: set[str]) -> list[str]:
    lists = {file.stem: file for file in files_in(folder, ".txt")}
    if name := stored_as(split, lists) or unnamed_split(split, lists):
        return [line if line in known else _PRESENCE_FLAG.sub("", line) for line in _lines(lists[name])]
    # VoTT writes only a list for each class, such as cat_train.
    of_classes = [file for name, file in lists.items() if stored_as(split, [name.rpartition("_")[2]])]
    if not of_classes:
        raise missing_split(folder, split, dict.fromkeys(name.rpartition("_")[2] for name in lists))
    return sorted({_PRESENCE_FLAG.sub("", line) for file in of_classes for line in _lines(file)})


def _lines(path: Path) -> list[str]:
    lines = (line.strip().replace("\\", "/") for line in read_text(path, MAX_LIST_BYTES).splitlines())
    return [line for line in lines if line]


def _choose_image(draft: Draft, candidates: Sequence[str], annotation: Annotation | None, source: str) -> str | None:
    if len(candidates) > 1 and annotation:
        candidates = [path for path in candidates if Path(path).name == annotation.file_name] or candidates
    if len(candidates) == 1:
        return candidates[0]
    if candidates:
        cause = "the images are left out: they share a stem"
        draft.report(Problem(source, cause, None, "Give each a stem of its own.", ", ".join(candidates)))
    else:
        detail = f"no image has the stem {quote(split_path(source)[1] if annotation else Path(source).name, 200)}"
        draft.report(Problem(source, "the image is missing", None, "Add it, or remove it from the dataset.", detail))
    return None


def _add_without_xml(draft: Draft, path: str, other_label: str | None) -> None:
    if other_label:
        draft.report(unread_label(other_label, path, "Save it as VOC xml, like the others."))
        return
    draft.add_image(path)
    if not draft.options.unlabelled:
        remedy = "It counts as a background. If it is one, give it an xml file without objects."
        draft.report(Problem(path, "the image has no xml file", remedy=remedy))
