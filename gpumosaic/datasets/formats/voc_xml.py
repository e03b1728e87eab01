"""One Pascal VOC xml file."""

import re
from dataclasses import replace
from math import isfinite, nan
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import FileFault, read_text
from gpumosaic.datasets.formats.segmentation import add_turned_row
from gpumosaic.datasets.geometry.boxes import centred
from gpumosaic.datasets.limits import MAX_LABEL_BYTES
from gpumosaic.datasets.problems import Problem, quote

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_OBJECT_TAG = re.compile(r"<object[\s>/]")


class _Object(NamedTuple):
    line: int
    name: str
    corners: list[float]
    rotation: float | None  # CVAT's, in degrees


class Annotation(NamedTuple):
    file_name: str
    size: tuple[float, float]
    objects: list[_Object]


def parse_annotation(path: str) -> Annotation | Problem:
    """The problem is one that leaves the image out."""
    parsed = _parse(path)
    return replace(parsed, cause=f"the image is left out: {parsed.cause}") if isinstance(parsed, Problem) else parsed


def add_objects(
    draft: Draft, image: int, annotation: Annotation, class_of: dict[str, int], size: tuple[int, int] | None = None
) -> None:
    """As corners in pixels; or, given the image's `size`, as YOLO's rows."""
    for line, name, corners, rotation in annotation.objects:
        if name not in class_of:
            draft.reject_row(image, line, "the object's name is not among the classes", "Mend <name>.", quote(name))
        elif rotation is None or not add_turned_row(
            draft, image, line, class_of[name], centred(*corners), rotation, size
        ):
            box = corners if size is None else centred(*(np.array(corners) / (size * 2)).clip(0, 1))
            draft.objects.rows.fromlist([image, line, class_of[name], *box])


def _parse(path: str) -> Annotation | Problem:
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
    return Annotation(
        (root.findtext("filename") or "").strip().replace("\\", "/").rpartition("/")[2],
        (_number(root, "size/width"), _number(root, "size/height")),
        [
            _object(line, item)
            for line, item in zip(lines if len(lines) == len(objects) else [0] * len(objects), objects, strict=True)
        ],
    )


def _object(line: int, item: ElementTree.Element) -> _Object:
    box, attributes = item.find("bndbox"), item.find("attributes")
    rotation = nan if attributes is None else _number(attributes.find("attribute[name='rotation']"), "value")
    name = (item.findtext("name") or "").strip()
    return _Object(line, name, [_number(box, corner) for corner in _CORNERS], rotation if isfinite(rotation) else None)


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
