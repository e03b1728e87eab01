from dataclasses import replace

import numpy as np
import pytest
from dataset_files import (
    BOX,
    JPEG,
    ROW,
    YAML,
    annotation,
    beside_images,
    coco,
    encode,
    image,
    messages,
    read,
    stems,
    voc,
    write,
    xml,
    yolo,
)
from PIL import Image

from gpumosaic.datasets import Dataset, concat, open_dataset
from gpumosaic.datasets.formats import yolo as yolo_reader
from gpumosaic.errors import DatasetError

DOG = "1 0.25 0.25 0.1 0.1\n"
TRIANGLE = "0 0.1 0.1 0.5 0.1 0.3 0.6\n"


@pytest.fixture
def picture(tmp_path):
    return write(tmp_path, {"a.jpg": JPEG}) / "a.jpg"


def with_classes(picture, classes_by_image, names):
    return Dataset.from_records(
        [(picture, [[0.5, 0.5, 0.1 * (k + 1), 0.5] for k in range(len(c))], c) for c in classes_by_image], names
    )


def objects_of(data):
    """For each image, everything about each of its objects."""

    def describe(row):
        rings = data.outlines and [(points.tolist(), hole) for points, hole in data.outlines.rings_of(row)]
        keypoints = None if data.keypoints is None else data.keypoints[row].tolist()
        return data.boxes[row].tolist(), data.names[data.classes[row]], rings, keypoints

    return [list(map(describe, range(*data.box_starts[index : index + 2]))) for index in range(len(data))]


@pytest.mark.parametrize("task", ["segment", "pose"])
@pytest.mark.parametrize("seed", range(4))
def test_geometry_stays_with_its_object(picture, task, seed):
    random = np.random.default_rng(seed)

    def geometry():
        parts = [random.random((random.integers(3, 7), 2)) for _ in range(random.integers(1, 4))]
        return parts if task == "segment" else random.random((3, 2))

    counts = [3, *random.integers(4, size=5)]
    records = [(picture, [BOX] * k, random.integers(3, size=k), [geometry() for _ in range(k)]) for k in counts]
    data = Dataset.from_records(records, list("abc"), task=task, strict=True)
    before, chosen = objects_of(data), random.integers(6, size=9)
    assert objects_of(data.subset(chosen)) == [before[index] for index in chosen]
    some = data.keep_classes(["c", 0])
    assert objects_of(some) == [[item for item in items if item[1] != "b"] for items in before]
    assert objects_of(concat([some, data.subset([]), data])) == objects_of(some) + before


def test_a_new_column_needs_only_its_reader(tmp_path, monkeypatch):
    def add_rows_with_lines(draft, image, lines, long_rows):
        add_rows(draft, image, lines, long_rows)
        draft.objects.columns.setdefault("lines", []).extend(range(1, len(lines) + 1))

    add_rows = yolo_reader.add_rows
    monkeypatch.setattr(yolo_reader, "add_rows", add_rows_with_lines)
    data = read(yolo(tmp_path, a=ROW + "7" + ROW[1:] + DOG, b=DOG))
    assert data.columns["lines"].tolist() == [1, 3, 1]
    assert concat([data.subset([1, 0]), data.keep_classes(["dog"])]).columns["lines"].tolist() == [1, 1, 3, 3, 1]


def test_keep_classes_renumbers_and_reports_nothing(tmp_path):
    content = coco([image(8, "b.jpg")], [annotation(image_id=8, category_id=2)], [(2, "cat"), (5, "emu"), (9, "dog")])
    data = open_dataset(beside_images(tmp_path, content)).keep_classes(["dog", np.int32(1)])
    assert (data.names, data.category_ids, data.problems) == (["dog", "emu"], [9, 5], [])
    assert [sample.classes.tolist() for sample in data] == [[0], []]


@pytest.mark.parametrize("classes", [["emu"], [3], [-1], [True], ["cat", 0], [], "cat", ["dog"]], ids=str)
def test_keep_classes_refuses_what_names_no_one_class(picture, classes):
    with pytest.raises(ValueError, match="class"):
        with_classes(picture, [[0]], ["cat", "dog", "dog"]).keep_classes(classes)


def test_repeat_factor_follows_the_rarest_class(picture):
    data = with_classes(picture, [[0, 0], [0, 1], [0, 1, 2], [], *[[0]] * 4], list("abcd"))
    np.testing.assert_allclose(data.repeat_factors(0.5), [1, 2**0.5, 2, 1, 1, 1, 1, 1])
    assert data.subset([3]).repeat_factors(0.5).tolist() == [1]


def test_concat_merges_classes_by_name(tmp_path):
    pets = read(yolo(tmp_path / "pets", "train: images/train\nnames: [emu, cat]", a=ROW + DOG + "x"))
    both = concat([pets, open_dataset(beside_images(tmp_path, coco())), open_dataset(voc(tmp_path / "voc", v=xml()))])
    assert (both.names, both.classes.tolist(), both.classes.dtype) == (["emu", "cat", "dog"], [0, 1, 2, 2], np.int32)
    assert (stems(both), both.image_ids, both.category_ids) == (["a", "a", "v"], None, None)
    assert "a.txt:3" in messages(both)


def test_a_repeated_name_goes_to_the_class_that_is_used(picture):
    first = with_classes(picture, [[1, 1, 0]], ["dog", "dog"])
    assert concat([first, with_classes(picture, [[0]], ["dog"]), first]).classes.tolist() == [1, 1, 0, 1, 1, 1, 0]


def test_coco_ids_are_kept_unless_they_clash(tmp_path):
    def opened(folder, image_id, categories):
        content = {**coco(categories=categories), "images": [image(image_id, "a.jpg")]}
        return open_dataset(
            beside_images(tmp_path / folder, content | {"annotations": [annotation(image_id=image_id)]})
        )

    first = opened("a", 7, [(9, "dog")])
    both = concat([first, opened("b", 8, [(2, "cat"), (9, "dog")]), first])
    assert (both.image_ids, both.category_ids) == ((7, 8, 7), [9, 2])
    both = concat([first, opened("c", 7, [(9, "cat")])])
    assert (both.image_ids, both.category_ids) == (None, None)


def test_outlines_are_kept_if_every_object_has_one(tmp_path):
    polygons, boxes = (open_dataset(yolo(tmp_path / name, a=label)) for name, label in [("p", TRIANGLE), ("b", ROW)])
    assert concat([polygons, boxes]).outlines is None
    assert len(concat([boxes.keep_boxes([False]), polygons]).outlines.points) == 3


def test_concat_refuses_what_cannot_share_a_batch(tmp_path):
    path = yolo(tmp_path, YAML + "kpt_shape: [2, 2]", a=ROW.strip() + " 0.5 0.5 0.4 0.4")
    poses = open_dataset(path, task="pose")
    others = {
        "task": open_dataset(path),
        "number of keypoints": replace(poses, keypoints=poses.keypoints[:, :1]),
        "flip_idx": open_dataset(path, task="pose", flip_idx=[1, 0]),
    }
    for cause, other in others.items():
        with pytest.raises(DatasetError, match=f"the {cause} of dataset 0"):
            concat([poses, other])
    for wrong in [], poses, [path]:
        with pytest.raises(ValueError, match="datasets must be"):
            concat(wrong)


def deep(root, value):
    return write(root, {"a.png": encode(Image.new("I;16", (50, 40), value), "PNG"), "a.txt": ROW})


@pytest.mark.parametrize(("value", "depth"), [(1000, 10), (4095, 12), (9000, 14)])
def test_dark_sixteen_bit_images_need_their_depth(tmp_path, value, depth):
    with pytest.raises(DatasetError, match=rf"a\.png.*depth={depth}"):
        open_dataset(deep(tmp_path, value))
    assert open_dataset(tmp_path, depth=depth, strict=True).read(0).max() == value >> (depth - 8)
    assert open_dataset(tmp_path, depth=16, strict=True).read(0).max() == value >> 8


def test_too_small_a_depth_is_reported(tmp_path):
    assert "more than depth=12" in messages(read(deep(tmp_path, 9000), depth=12))


def test_depth_stays_with_its_image(tmp_path):
    dark = Dataset.from_records([(deep(tmp_path / "dark", 0x0800) / "a.png", [BOX], [0])], depth=12)
    both = concat([open_dataset(deep(tmp_path / "full", 0x6000)), dark]).subset([1, 0, 1])
    assert [both.read(index).max() for index in range(3)] == [0x80, 0x60, 0x80]
