"""The reader of a COCO json."""

from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gpumosaic.arguments import ArgumentError
from gpumosaic.datasets.checks.draft import Draft, Notation
from gpumosaic.datasets.formats.coco_boxes import box_format_of
from gpumosaic.datasets.formats.coco_classes import number_categories
from gpumosaic.datasets.formats.coco_file import Annotation, Category, Coco, Image, ShapedAnnotation, load
from gpumosaic.datasets.formats.coco_images import add_images
from gpumosaic.datasets.formats.segmentation import BAD_OUTLINE, MALFORMED, add_outlined_row, add_turned_row
from gpumosaic.datasets.keypoints import as_kpt_shape, flip_idx_of
from gpumosaic.datasets.options import OUTLINE_TASKS
from gpumosaic.datasets.problems import Problem, quote
from gpumosaic.errors import DatasetError

_CROWD = (1, "1", "true", "True")  # True equals 1
_NO_CROWD = (0, None, "0", "false", "False", "")
_KEYPOINT_VALUES = 3
_ANNOTATIONS_TO_JUDGE = 1000


def read_coco(draft: Draft, path: Path) -> None:
    boxes_only = draft.options.task in (None, "detect")
    coco: Coco[Any] = load(path, Coco[Annotation] if boxes_only else Coco[ShapedAnnotation])
    draft.notation = Notation("xywh", pixels=True, row_word="annotation number", shared_label_file=str(path))
    class_of = number_categories(draft, path, coco.categories)
    image_of = add_images(draft, path, [image or Image() for image in coco.images])
    annotations: list[Any] = coco.annotations or []
    keypoint_counts = _settle_keypoints(draft, coco, class_of) if draft.options.task == "pose" else {}
    reader = _Reader(draft, image_of, class_of, keypoint_counts)
    add_row = draft.objects.rows.fromlist
    nothing: Any = ShapedAnnotation()  # a null is reported as a record with nothing in it
    for place, record in enumerate(annotations, 1):
        annotation = record or nothing
        # Nearly every box is ordinary, and takes this quick way.
        if boxes_only and annotation.iscrowd == 0 and not (annotation.attributes and annotation.rotation):
            try:
                x, y, width, height = annotation.bbox
                if (image := image_of[annotation.image_id]) is not None:
                    add_row([image, place, class_of[annotation.category_id], x, y, width, height])
                continue
            except (KeyError, TypeError, ValueError, OverflowError):
                pass
        reader.add(place, annotation)
    del coco, annotations  # judging the boxes may parse the file again
    draft.notation = replace(draft.notation, box_format=draft.options.box_format or box_format_of(draft, path))


@dataclass(frozen=True)
class _Reader:
    draft: Draft
    image_of: dict[Any, int | None]  # None for an image that was reported
    class_of: dict[Any, int]
    keypoint_counts: dict[int, int]  # by class, where its category names them

    def add(self, place: int, annotation: ShapedAnnotation) -> None:
        """Add any annotation that is an object, or report it. The geometry is looked at only if the task needs it."""
        draft = self.draft
        if annotation.iscrowd in _CROWD or (image := self._image(place, annotation)) is None:
            return
        if annotation.iscrowd not in _NO_CROWD:
            draft.reject_row(image, place, "iscrowd is neither 0 nor 1", "Mend it.", quote(annotation.iscrowd))
            return
        try:
            class_ = _look_up(self.class_of, annotation.category_id)
        except KeyError:
            detail = f"category_id {quote(annotation.category_id)}"
            draft.reject_row(image, place, "the category is not among the classes", "Add it, or mend the id.", detail)
            return
        if draft.options.task in OUTLINE_TASKS:
            self._add_outlined(image, place, class_, annotation)
        elif draft.options.task == "pose":
            self._add_posed(image, place, class_, annotation)
        else:
            self._add_box(image, place, class_, annotation)

    def _image(self, place: int, annotation: Annotation) -> int | None:
        try:
            return _look_up(self.image_of, annotation.image_id)
        except KeyError:
            notation = self.draft.notation
            detail = f"{notation.row_word} {place}: image_id {quote(annotation.image_id)}"
            cause = "the annotation belongs to no image"
            self.draft.report(Problem(str(notation.shared_label_file), cause, remedy="List its image.", detail=detail))
            return None

    def _add_box(self, image: int, place: int, class_: int, annotation: Annotation) -> bool:
        try:
            x, y, width, height = map(float, annotation.bbox if isinstance(annotation.bbox, tuple) else ())
        except MALFORMED:
            remedy = "Write [x, y, width, height] in pixels."
            self.draft.reject_row(image, place, "the bbox is not four numbers", remedy, quote(annotation.bbox))
            return False
        degrees, centred = annotation.rotation, (x + width / 2, y + height / 2, width, height)
        if degrees is None or not add_turned_row(self.draft, image, place, class_, centred, degrees):
            self.draft.objects.rows.fromlist([image, place, class_, x, y, width, height])
        return True

    def _add_outlined(self, image: int, place: int, class_: int, annotation: ShapedAnnotation) -> None:
        try:
            outline = annotation.outline()
        except MALFORMED as error:
            remedy = "Write each polygon as [x1, y1, x2, y2, x3, y3, ...] in pixels."
            self.draft.reject_row(image, place, BAD_OUTLINE, remedy, str(error))
            return
        if not add_outlined_row(self.draft, image, place, class_, outline):
            self._add_box(image, place, class_, annotation)

    def _add_posed(self, image: int, place: int, class_: int, annotation: ShapedAnnotation) -> None:
        """An object without keypoints is ordinary in COCO. A category with fewer than the others is padded."""
        most = self.draft.kpt_shape()[0]
        count = min(self.keypoint_counts.get(class_, most), most)
        try:
            values = annotation.keypoint_values()
            if len(values) not in (0, count * _KEYPOINT_VALUES):
                raise ValueError(f"it has {len(values)} values")
        except MALFORMED as error:
            cause = f"the keypoints are not {count} times x, y, v"
            self.draft.reject_row(image, place, cause, "Mend them, or the category's keypoints.", str(error))
            return
        if self._add_box(image, place, class_, annotation):
            self.draft.objects.add_keypoints(values + [0] * (most * _KEYPOINT_VALUES - len(values)))


def _look_up(table: dict[Any, Any], key: object) -> Any:
    """Exporters mix up 7 and "7" between the lists of one file."""
    if isinstance(key, str) and key not in table and key.isdecimal() and len(key) < 100:
        return table[int(key)]
    if isinstance(key, int | float | str):
        return table[key] if key in table else table[str(key)]
    raise KeyError(key)


def _settle_keypoints(draft: Draft, coco: Coco[ShapedAnnotation], class_of: dict[Any, int]) -> dict[int, int]:
    """Fill in `kpt_shape` and `flip_idx`. Return the number of keypoints of each class that names them."""
    layouts = {class_of[c.id]: names for c in coco.categories if c.id in class_of and (names := _keypoint_names(c))}
    options = draft.options
    count = options.kpt_shape[0] if options.kpt_shape else max(map(len, layouts.values()), default=0)
    count = count or _usual_keypoint_count(coco.annotations or [])
    if not count:
        raise DatasetError(f"{draft.source}: task='pose' needs keypoints, and the json has none.")
    # One flip_idx serves all classes, so they must agree on it.
    flips = {flip_idx_of(names) if len(names) == count else None for names in layouts.values()}
    flip_idx = options.flip_idx or (flips.pop() if len(flips) == 1 else None)
    try:
        draft.options = replace(options, kpt_shape=as_kpt_shape([count, _KEYPOINT_VALUES]), flip_idx=flip_idx)
    except ArgumentError as error:
        raise DatasetError(f"{draft.source}: {error}") from error
    return {class_: len(names) for class_, names in layouts.items()}


def _keypoint_names(category: Category) -> list[str]:
    return list(map(str, category.keypoints)) if isinstance(category.keypoints, list) else []


def _usual_keypoint_count(annotations: list[ShapedAnnotation | None]) -> int:
    counts: Counter[int] = Counter()
    for annotation in filter(None, annotations):
        with suppress(*MALFORMED):
            if values := annotation.keypoint_values():
                counts[len(values) // _KEYPOINT_VALUES] += 1
        if counts.total() == _ANNOTATIONS_TO_JUDGE:
            break
    return max(counts, key=counts.__getitem__, default=0)
