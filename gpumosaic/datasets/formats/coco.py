"""The reader of a COCO json."""

import codecs
import json
from collections import Counter
from math import isfinite
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import files_in, first_existing, join, read_bytes, read_text
from gpumosaic.datasets.formats.splits import SPELLINGS, spellings, split_folders, split_in, without_split
from gpumosaic.datasets.limits import MAX_CLASSES, MAX_JSON_BYTES
from gpumosaic.datasets.problems import Problem, quote
from gpumosaic.errors import DatasetError

_IMAGES_TO_LOCATE = 100
_CROWD = (1, "1", "true", "True")  # True equals 1
_NO_CROWD = (0, None, "0", "false", "False", "")


# Only the fields named here are ever built, which keeps polygons out of memory. They are untyped so that one bad
# record is reported, where a type would refuse the file.
class _Image(msgspec.Struct, gc=False):
    id: Any = None
    file_name: Any = None
    coco_url: Any = None  # LVIS has no file_name
    width: Any = None
    height: Any = None

    def __post_init__(self) -> None:
        self.id = _whole(self.id)


class _Annotation(msgspec.Struct, gc=False):
    image_id: Any = None
    category_id: Any = None
    bbox: Any = None
    iscrowd: Any = 0


class _Category(msgspec.Struct):
    id: Any
    name: str | int

    def __post_init__(self) -> None:
        self.id = _whole(self.id)
        if not isinstance(self.id, int | str):
            raise ValueError("a category's id must be a whole number or a string")


class _Categories(msgspec.Struct):
    categories: list[_Category] = []


class _Coco(_Categories, kw_only=True):
    images: list[_Image | None]
    annotations: list[_Annotation | None] | None = None


Document = TypeVar("Document", bound=msgspec.Struct)


def read_coco(draft: Draft, path: Path) -> None:
    coco = _load(path, _Coco)
    draft.box_format, draft.pixels = "xywh", True
    draft.shared_label_file, draft.row_word = str(path), "annotation number"
    class_of = _number_categories(draft, path, coco.categories)
    image_of = _add_images(draft, path, [image or _Image() for image in coco.images])
    add_row = draft.rows.fromlist
    for place, annotation in enumerate(coco.annotations or [], 1):
        annotation = annotation or _Annotation()  # a null is reported as a record with nothing in it
        if annotation.iscrowd not in _NO_CROWD:
            if annotation.iscrowd not in _CROWD:
                _add_odd_annotation(draft, place, annotation, image_of, class_of)
            continue
        try:
            image = image_of[annotation.image_id]
            x, y, width, height = annotation.bbox
            if image is not None:
                add_row([image, place, class_of[annotation.category_id], x, y, width, height])
        except (KeyError, TypeError, ValueError, OverflowError):
            _add_odd_annotation(draft, place, annotation, image_of, class_of)


def _load(path: Path, shape: type[Document]) -> Document:
    try:
        try:
            return msgspec.json.decode(read_bytes(path, MAX_JSON_BYTES).removeprefix(codecs.BOM_UTF8), type=shape)
        except (msgspec.DecodeError, UnicodeDecodeError):
            pass
        # Python's own parser is slower, but it reads the NaN that Python writes, and it gives the line of a fault.
        return msgspec.convert(json.loads(read_text(path, MAX_JSON_BYTES), object_hook=_drop_polygons), shape)
    except json.JSONDecodeError as error:
        remedy = "If it is cut short, download or export it again."
        raise DatasetError(f"{path}:{error.lineno}: the json is not valid: {error.msg}. {remedy}") from error
    except (msgspec.ValidationError, ValueError, RecursionError) as error:
        raise DatasetError(
            f"{path}: this is not a COCO json of images, annotations and categories: {error}."
        ) from error


def _whole(id_: object) -> object:
    """A data frame turns 7 into 7.0."""
    return int(id_) if isinstance(id_, float) and id_.is_integer() else id_


def _drop_polygons(record: dict[str, Any]) -> dict[str, Any]:
    record.pop("segmentation", None)
    return record


def _look_up(table: dict[Any, Any], key: object) -> Any:
    """Exporters mix up 7 and "7" between the lists of one file."""
    if isinstance(key, str) and key not in table and key.isdecimal() and len(key) < 100:
        return table[int(key)]
    if isinstance(key, int | float | str):
        return table[key] if key in table else table[str(key)]
    raise KeyError(key)


def _add_odd_annotation(
    draft: Draft, place: int, annotation: _Annotation, image_of: dict[Any, int | None], class_of: dict[Any, int]
) -> None:
    try:
        image = _look_up(image_of, annotation.image_id)
    except KeyError:
        detail = f"{draft.row_word} {place}: image_id {quote(annotation.image_id)}"
        cause = "the annotation belongs to no image"
        draft.report(Problem(str(draft.shared_label_file), cause, remedy="List its image.", detail=detail))
        return
    if image is None:
        return
    if annotation.iscrowd not in _NO_CROWD:
        draft.reject_row(image, place, "iscrowd is neither 0 nor 1", "Mend it.", quote(annotation.iscrowd))
        return
    try:
        class_ = _look_up(class_of, annotation.category_id)
        box = msgspec.convert(annotation.bbox, tuple[float, float, float, float], strict=False)
    except KeyError:
        detail = f"category_id {quote(annotation.category_id)}"
        draft.reject_row(image, place, "the category is not among the classes", "Add it, or mend the id.", detail)
    except msgspec.ValidationError:
        remedy = "Write [x, y, width, height] in pixels."
        draft.reject_row(image, place, "the bbox is not four numbers", remedy, quote(annotation.bbox))
    else:
        draft.rows.fromlist([image, place, class_, *box])


def _number_categories(draft: Draft, path: Path, categories: list[_Category]) -> dict[Any, int]:
    """Set the names and return each id's class. The other splits count too, since one may lack a category."""
    if repeated := [id_ for id_, count in Counter(category.id for category in categories).items() if count > 1]:
        raise DatasetError(f"{path}: two categories have the id {quote(repeated[0])}. Give each its own.")
    own = _ids_by_name(categories)
    if draft.names is None:
        keys: dict[tuple[str, int], object] = {}
        for member in _family(path):
            try:
                keys |= own if member == path else _ids_by_name(_load(member, _Categories).categories)
            except DatasetError:
                cause = "this split cannot be read, so its categories are not counted"
                draft.report(Problem(str(member), cause, remedy="Mend it: the class numbers may then change."))
        order = list(keys)
    else:
        order = _keys(draft.names)
    if len(order) > MAX_CLASSES:
        raise DatasetError(f"{path}: the categories are over the limit of {MAX_CLASSES:,} classes.")
    draft.names = [name for name, _ in order]
    draft.category_ids = [own.get(key) for key in order]
    return {id_: class_ for class_, id_ in enumerate(draft.category_ids) if id_ is not None}


def _keys(names: list[str]) -> list[tuple[str, int]]:
    """Each name with its count so far: Roboflow may give a group and a class the same name."""
    seen: Counter[str] = Counter()
    keys = []
    for name in names:
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def _ids_by_name(categories: list[_Category]) -> dict[tuple[str, int], int | str]:
    ordered = sorted(categories, key=lambda c: (0, c.id, "") if isinstance(c.id, int) else (1, len(c.id), c.id))
    return dict(zip(_keys([str(c.name).strip() for c in ordered]), (c.id for c in ordered), strict=True))


def _family(path: Path) -> list[Path]:
    """The json and its other splits, train first: instances_val.json by name, or valid/x.json by folder."""
    members = {path}
    if split_in(path.name):
        pattern = without_split(path.name)
        members.update(file for file in files_in(path.parent, ".json") if without_split(file.name) == pattern)
    elif split_in(path.parent.name):
        members.update(filter(Path.is_file, (folder / path.name for folder in split_folders(path.parent.parent))))
    rank = {split: index for index, split in enumerate(SPELLINGS)}
    return sorted(members, key=lambda file: (rank.get(split_in(f"{file.parent.name}/{file.name}") or "", 0), file))


def _add_images(draft: Draft, path: Path, images: list[_Image]) -> dict[Any, int | None]:
    """Return each id's number in the draft, or None for an image that was reported."""
    entries = [_file_name(image) for image in images]
    folder = _image_folder(path, [entry for entry in entries if entry])
    id_counts = Counter(image.id for image in images if isinstance(image.id, int | str))
    name_counts = Counter(entries)
    image_of: dict[Any, int | None] = dict.fromkeys(id_counts)
    draft.image_ids = []
    for place, (image, entry) in enumerate(zip(images, entries, strict=True), 1):
        if not entry or not isinstance(image.id, int | str):
            fault = "it has no id or no file_name"
        elif id_counts[image.id] > 1:
            fault = "another image has the same id"
        elif name_counts[entry] > 1:
            fault = "another image has the same file_name"
        else:
            size = _side(image.width), _side(image.height)
            image_of[image.id] = draft.add_image(join(folder, entry), stated_size=size)
            draft.image_ids.append(image.id)
            continue
        detail = f"image number {place}: id {quote(image.id)}, {quote(entry, 200)}"
        draft.report(Problem(str(path), f"the image is left out: {fault}", None, "Give each its own.", detail))
    return image_of


def _file_name(image: _Image) -> str | None:
    if isinstance(image.file_name, str):
        return image.file_name
    return "/".join(image.coco_url.split("/")[-2:]) if isinstance(image.coco_url, str) else None


def _side(value: Any) -> float:
    try:
        return float(value) if isfinite(float(value)) else 0
    except (TypeError, ValueError, OverflowError):
        return 0


def _image_folder(path: Path, entries: list[str]) -> Path:
    """The usual place that holds most of the images. A split's own folder comes first, as splits may share names."""
    here, above = path.parent, path.parent.parent
    subsets = [path.stem.rpartition("_")[2], path.stem.partition("_")[2], path.stem]
    if split := split_in(path.stem):
        subsets += spellings(split)
    general = [here, here / "images", above / "images", here / "data", above, here / "JPEGImages", above / "JPEGImages"]
    parents = [above, above / "images", here, here / "images"]
    named = [parent / name / inner for name in filter(None, subsets) for parent in parents for inner in ("", "images")]
    places = [place for place in dict.fromkeys([*named, *general]) if place.is_dir()]
    sample = entries[:: len(entries) // _IMAGES_TO_LOCATE + 1]
    hits = [sum(first_existing([join(place, entry)]) is not None for entry in sample) for place in places]
    if sample and not any(hits):
        raise DatasetError(
            f"{path}: the images, such as {sample[0]}, are in none of {', '.join(map(str, places))}. "
            "Put them in one of these folders, or link to them from there."
        )
    return places[hits.index(max(hits))]
