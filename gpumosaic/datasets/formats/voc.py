"""The reader of Pascal VOC annotations."""

import re
from collections.abc import Sequence
from dataclasses import replace
from math import nan
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import (
    IMAGE_FOLDERS,
    FileFault,
    files_in,
    is_image,
    map_files,
    read_text,
    split_path,
    subfolder,
    walk,
)
from gpumosaic.datasets.formats.splits import folder_of_split, missing_split, speaks_of, spellings, split_folders
from gpumosaic.datasets.limits import MAX_LABEL_BYTES, MAX_LIST_BYTES
from gpumosaic.datasets.names import as_names
from gpumosaic.datasets.problems import Problem, quote

ANNOTATION_FOLDERS = ("annotations", "annotation", "xmls", "xml", "labels")
_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OBJECT_TAG = re.compile(r"<object[\s>/]")


class _Object(NamedTuple):
    line: int
    name: str
    corners: list[float]


class _Annotation(NamedTuple):
    file_name: str
    size: tuple[float, float]
    objects: list[_Object]


def read_voc(draft: Draft, root: Path, split: str) -> None:
    """Read a tree of Annotations, JPEGImages and perhaps ImageSets, or a folder with xml files beside the images."""
    draft.box_format, draft.pixels = "xyxy", True
    xml_folder, xml_files = _find_xml(root)
    annotations = dict(zip(xml_files, map_files(_parse, xml_files, "Labels", draft.progress), strict=True))
    if draft.names is None:
        draft.names = _names_of_all_splits(draft, root, list(annotations.values()))
    class_of = {name: index for index, name in enumerate(draft.names)}

    image_folder = subfolder(root, *IMAGE_FOLDERS) or root
    images: dict[str, list[str]] = {}
    for path in filter(is_image, walk(image_folder)):
        images.setdefault(_key(path, image_folder), []).append(path)
    xml_of = _pair(annotations, images, xml_folder)
    draft.listed = _keys_of_split(draft, root, image_folder, split, sorted({*images, *xml_of}))
    for key in draft.listed:
        key = key.rpartition(".")[0] if key not in images and is_image(key) else key
        xml = xml_of.get(key)
        annotation = annotations[xml] if xml else None
        if isinstance(annotation, Problem):
            draft.report(replace(annotation, cause=f"the image is left out: {annotation.cause}"))
        elif image := _choose_image(draft, images.get(key, []), annotation, xml or str(image_folder / key)):
            _add(draft, image, xml, annotation, class_of)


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


def _names_of_all_splits(draft: Draft, root: Path, own: list[_Annotation | Problem]) -> list[str]:
    """Sorted names from every annotation, also those in sibling folders, so that all splits number alike."""
    family = split_folders(root.parent)
    others = [file for folder in family if folder != root for file in _find_xml(folder)[1]] if root in family else []
    everything = [*own, *map_files(_parse, others, "Other splits", draft.progress)]
    names = {item.name for parsed in everything if isinstance(parsed, _Annotation) for item in parsed.objects}
    return as_names(sorted(names - {""}), root)


def _pair(annotations: dict[str, _Annotation | Problem], images: dict[str, list[str]], folder: Path) -> dict[str, str]:
    """Each key's xml file. <filename> is often stale, so it counts only where no image has the xml's stem."""
    xml_of = {_key(xml, folder): xml for xml in annotations}
    for key, xml in list(xml_of.items()):
        annotation = annotations[xml]
        if key not in images and isinstance(annotation, _Annotation):
            stated = annotation.file_name.rpartition(".")[0]
            owner = key.rpartition(".")[0] if is_image(key) else stated
            if owner in images and owner not in xml_of:
                xml_of[owner] = xml_of.pop(key)
    return xml_of


def _image_sets(root: Path) -> Path | None:
    sets = subfolder(root, "imagesets")
    folder = sets and (subfolder(sets, "main") or sets)
    return folder if folder and files_in(folder, ".txt") else None


def _keys_of_split(draft: Draft, root: Path, image_folder: Path, split: str, keys: list[str]) -> list[str]:
    if sets := _image_sets(root):
        return _listed_keys(sets, split)
    if parts := split_folders(image_folder):
        prefix = folder_of_split(parts, split).name + "/"
        return [key for key in keys if key.startswith(prefix)]
    if split != "train" and not speaks_of(root.name, split):
        remedy = f"List the split's images in ImageSets/Main/{split}.txt."
        draft.report(Problem(str(root), "there is no ImageSets, so every split has every image", remedy=remedy))
    return keys


def _listed_keys(folder: Path, split: str) -> list[str]:
    lists = {file.stem: file for file in files_in(folder, ".txt")}
    # CVAT calls the list of an unsplit task "default".
    wanted = [*spellings(split), *(["default"] if split == "train" and len(lists) == 1 else [])]
    name = next((name for name in wanted if name in lists), None)
    if name is None:
        raise missing_split(folder, split, (name for name in lists if "_" not in name))
    lines = (line.strip().replace("\\", "/") for line in read_text(lists[name], MAX_LIST_BYTES).splitlines())
    return [line for line in lines if line]


def _choose_image(draft: Draft, candidates: Sequence[str], annotation: _Annotation | None, source: str) -> str | None:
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


def _add(draft: Draft, path: str, xml: str | None, annotation: _Annotation | None, class_of: dict[str, int]) -> None:
    if annotation is None:
        draft.add_image(path)
        if not draft.unlabelled:
            remedy = "It counts as a background. If it is one, give it an xml file without objects."
            draft.report(Problem(path, "the image has no xml file", remedy=remedy))
        return
    image = draft.add_image(path, xml, annotation.size)
    for line, name, corners in annotation.objects:
        if name in class_of:
            draft.rows.fromlist([image, line, class_of[name], *corners])
        else:
            draft.reject_row(image, line, "the object's name is not among the classes", "Mend <name>.", quote(name))


def _parse(path: str) -> _Annotation | Problem:
    try:
        text = read_text(path, MAX_LABEL_BYTES)
        if "<!ENTITY" in text:  # a few nested entities can expand to gigabytes
            return Problem(path, "the xml declares entities", remedy="Remove its DOCTYPE.")
        root = ElementTree.fromstring(text.lstrip())
    except FileFault as fault:
        return fault.problem
    except ElementTree.ParseError as error:
        return Problem(path, "the xml is not valid", error.position[0], "Mend it, or export it again.", str(error))
    if root.tag.startswith("{"):
        for element in root.iter():
            element.tag = element.tag.rpartition("}")[2]  # drops the namespace
    objects = root.findall("object")
    # Objects in another place or spelling, or a second box in one, would otherwise be lost in silence.
    tags = [element.tag.lower() for element in root.iter()]
    boxes_read = sum(item.find("bndbox") is not None for item in objects) + len(root.findall("object/part//bndbox"))
    unread = (any(tag.endswith("object") for tag in tags) and not objects) or sum(
        tag.endswith("bndbox") for tag in tags
    ) > boxes_read
    if root.tag != "annotation" or unread:
        remedy = "Put each <object> directly in <annotation>, with one <bndbox>."
        return Problem(path, "the xml is not a VOC annotation", remedy=remedy)
    lines = _object_lines(text)
    return _Annotation(
        (root.findtext("filename") or "").strip().replace("\\", "/").rpartition("/")[2],
        (_number(root, "size/width"), _number(root, "size/height")),
        [
            _Object(line, (item.findtext("name") or "").strip(), [_number(item.find("bndbox"), c) for c in _CORNERS])
            for line, item in zip(lines if len(lines) == len(objects) else [0] * len(objects), objects, strict=True)
        ],
    )


def _object_lines(text: str) -> list[int]:
    """ElementTree keeps no line numbers."""
    lines, line, position = [], 1, 0
    for match in _OBJECT_TAG.finditer(text):
        line += text.count("\n", position, match.start())
        position = match.start()
        lines.append(line)
    return lines


def _number(parent: ElementTree.Element | None, tag: str) -> float:
    try:
        return nan if parent is None else float(parent.findtext(tag) or "")
    except ValueError:
        return nan
