"""The records of a COCO json."""

import codecs
import json
from math import isfinite
from pathlib import Path
from typing import Any, Generic, TypeVar

import msgspec

from gpumosaic.datasets.files import files_in, head_holds, read_bytes, read_text, subfolder
from gpumosaic.datasets.formats.segmentation import Segmentation, as_segmentation
from gpumosaic.datasets.formats.splits import split_in
from gpumosaic.datasets.geometry.run_lengths import RunLengths
from gpumosaic.datasets.limits import MAX_JSON_BYTES
from gpumosaic.errors import DatasetError

_COCO_WORDS = ("instances", "annotation", "coco", "labels", "result")
_decode_segmentation = msgspec.json.Decoder(list[list[float] | float] | RunLengths | None, strict=False).decode
_decode_keypoints = msgspec.json.Decoder(list[float | None] | None, strict=False).decode


# Only the fields named here are ever built, which keeps polygons out of memory. They are untyped so that one bad
# record is reported, where a type would refuse the file.
class Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    coco_url: Any = None  # LVIS has no file_name
    width: Any = None
    height: Any = None

    def __post_init__(self) -> None:
        self.id = _whole(self.id)


class _Attributes(msgspec.Struct, gc=False):
    rotation: Any = None


class Annotation(msgspec.Struct, gc=False):
    image_id: Any = None
    category_id: Any = None
    # Any value fits. An array becomes a tuple, which the garbage collector soon stops visiting.
    bbox: tuple[Any, ...] | dict[str, Any] | str | int | float | bool | None = None
    iscrowd: Any = 0
    attributes: _Attributes | list[Any] | str | int | float | bool | None = None

    @property
    def rotation(self) -> float | None:
        """CVAT's turn of the box, in degrees."""
        return as_number(self.attributes.rotation) if isinstance(self.attributes, _Attributes) else None


class ShapedAnnotation(Annotation, gc=False):
    """Its long lists stay text until they are asked for: as Python objects they would take gigabytes."""

    segmentation: msgspec.Raw = msgspec.Raw(b"null")
    keypoints: msgspec.Raw = msgspec.Raw(b"null")
    area: Any = None
    bbox_mode: Any = None  # detectron2's

    def outline(self) -> Segmentation:
        """Raises one of MALFORMED for a bad one."""
        parts: Any = _decode_segmentation(self.segmentation) or []
        if isinstance(parts, RunLengths):
            return parts
        kinds = set(map(type, parts))
        if len(kinds) > 1:
            raise ValueError("it mixes numbers with lists")
        return as_segmentation([parts] if float in kinds else parts)

    def keypoint_values(self) -> list[float]:
        """Raises one of MALFORMED for a bad list."""
        return [float("nan") if value is None else value for value in _decode_keypoints(self.keypoints) or ()]


class Category(msgspec.Struct):
    id: Any
    name: str | int
    keypoints: Any = None

    def __post_init__(self) -> None:
        self.id = _whole(self.id)
        if not isinstance(self.id, int | str):
            raise ValueError("a category's id must be a whole number or a string")


class Categories(msgspec.Struct):
    categories: list[Category] = []


AnnotationType = TypeVar("AnnotationType", bound=Annotation)
Document = TypeVar("Document", bound=msgspec.Struct)


class Coco(Categories, Generic[AnnotationType], kw_only=True):
    images: list[Image | None]
    annotations: list[AnnotationType | None] | None = None


def load(path: Path, shape: type[Document]) -> Document:
    try:
        try:
            return msgspec.json.decode(read_bytes(path, MAX_JSON_BYTES).removeprefix(codecs.BOM_UTF8), type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
        # Python's own parser is slower, but it reads the NaN that Python writes, and it gives the line of a fault.
        return msgspec.convert(json.loads(read_text(path, MAX_JSON_BYTES), object_hook=_long_lists_as_text), shape)
    except json.JSONDecodeError as error:
        remedy = "If it is cut short, download or export it again."
        raise DatasetError(f"{path}:{error.lineno}: the json is not valid: {error.msg}. {remedy}") from error
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise DatasetError(
            f"{path}: this is not a COCO json of images, annotations and categories: {error}. Labels in another "
            "format are not read: export them as COCO, YOLO or Pascal VOC."
        ) from error


def coco_jsons(folder: Path) -> list[Path]:
    """COCO files in the folder or in its annotations, unless YOLO labels were made from them."""
    inner = subfolder(folder, "annotations")
    jsons = [*files_in(folder, ".json"), *(files_in(inner, ".json") if inner else [])]
    if not jsons or subfolder(folder, "labels"):
        return []
    named = [file for file in jsons if split_in(file.name) or any(word in file.name.lower() for word in _COCO_WORDS)]
    found = list(filter(looks_like_coco, named or jsons[:20]))
    found = found or [file for file in named if file.name.lower().endswith(".coco.json")]  # damaged, and to be named
    return [file for file in found if file.name.startswith("instances")] or found


def looks_like_coco(path: Path) -> bool:
    return head_holds(path, b'"images"', b'"annotations"', b'"categor')


def as_number(value: Any) -> float | None:
    """None for anything but a finite number, or the text of one."""
    try:
        return float(value) if isfinite(float(value)) else None
    except (TypeError, ValueError, OverflowError):
        return None


def _whole(id_: object) -> object:
    """A data frame turns 7 into 7.0."""
    return int(id_) if isinstance(id_, float) and id_.is_integer() else id_


def _long_lists_as_text(record: dict[str, Any]) -> dict[str, Any]:
    if "image_id" in record or "name" not in record:  # a category's keypoints are names, and stay as they are
        for key in record.keys() & {"segmentation", "keypoints"}:
            record[key] = msgspec.Raw(msgspec.json.encode(record[key]))
    return record
