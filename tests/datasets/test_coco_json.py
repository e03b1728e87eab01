import json

import numpy as np
import pytest
from dataset_files import BOX, JPEG, messages, read, stems, write

from gpumosaic.datasets import open_dataset
from gpumosaic.errors import DatasetError


def image(id_, name, **fields):
    return {"id": id_, "file_name": name, "width": 50, "height": 40, **fields}


def annotation(**fields):
    return {"image_id": 7, "category_id": 9, "bbox": [20, 12, 10, 16], "segmentation": [[1, 2, 3, 4]], **fields}


def coco(images=(), annotations=(), categories=((9, "dog"), (2, "cat"))):
    return {
        "images": [image(7, "a.jpg"), *images],
        "annotations": [annotation(), *annotations],
        "categories": [{"id": id_, "name": name} for id_, name in categories],
    }


def beside_images(root, content):
    return write(root, {"a.jpg": JPEG, "b.jpg": JPEG, "set.json": content}) / "set.json"


def test_ids_are_kept_and_crowds_are_no_boxes(tmp_path):
    path = beside_images(tmp_path, coco([image("x", "b.jpg")], [annotation(image_id="x", iscrowd=1)]))
    data = open_dataset(path, strict=True)
    assert (data.names, data.category_ids, data.image_ids) == (["cat", "dog"], [2, 9], (7, "x"))
    assert (data.classes.tolist(), data.box_starts.tolist()) == ([1], [0, 1, 1])
    assert data.subset([1, 1, 0]).image_ids == ("x", "x", 7)
    np.testing.assert_allclose(data.boxes, [BOX], atol=1e-6)


@pytest.mark.parametrize(
    ("json_name", "image_name"),
    [
        ("annotations/instances_train2017.json", "train2017/a.jpg"),
        ("annotations/instances_train2017.json", "images/train2017/a.jpg"),
        ("annotations/instances_default.json", "images/default/a.jpg"),
        ("annotations/instances.json", "images/a.jpg"),
        ("train/_annotations.coco.json", "train/a.jpg"),
        ("train.json", "train/images/a.jpg"),
        ("labels.json", "data/a.jpg"),
    ],
)
def test_usual_layouts_open_from_the_json_or_the_folder(tmp_path, json_name, image_name):
    write(tmp_path, {json_name: coco(), image_name: JPEG})
    assert open_dataset(tmp_path / json_name).paths == open_dataset(tmp_path).paths == (str(tmp_path / image_name),)


@pytest.mark.parametrize(
    "fields",
    [
        {"image_id": "7"},
        {"image_id": 7.0},
        {"category_id": "2"},
        {"bbox": ["20", "12", "10.0", "16"]},
        {"iscrowd": "0"},
        {"iscrowd": "false"},
        {"iscrowd": None},
        {"area": float("nan")},
    ],
    ids=str,
)
def test_loosely_typed_annotation_is_read(tmp_path, fields):
    path = beside_images(tmp_path, coco(annotations=[annotation(**{"category_id": 2, **fields})]))
    np.testing.assert_allclose(open_dataset(path, strict=True).boxes, [BOX, BOX], atol=1e-6)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"image_id": 8}, "no image"),
        ({"image_id": [7]}, "no image"),
        ({"category_id": 44}, "category"),
        ({"bbox": None}, "four numbers"),
        ({"bbox": [1, 2, 3]}, "four numbers"),
        ({"bbox": [1, 2, 3, "x"]}, "four numbers"),
        ({"bbox": [1, 2, 3, 10**400]}, "four numbers"),
        ({"bbox": [1, 2, 3, float("nan")]}, "finite"),
        ({"bbox": [1, 2, 3, 0]}, "no area"),
        ({"bbox": [60, 2, 3, 4]}, "outside its image"),
        ({"bbox": [0.4, 0.3, 0.2, 0.4]}, "fractions"),
        ({"iscrowd": "perhaps"}, "iscrowd"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_annotation_is_reported_and_the_rest_loads(tmp_path, fields, cause):
    data = read(beside_images(tmp_path, coco(annotations=[annotation(**fields)])))
    (problem,) = map(str, data.problems)
    assert len(data.boxes) == 1 and cause in problem and "set.json" in problem and "number 2" in problem


@pytest.mark.parametrize(
    ("images", "cause"),
    [
        ([image(8, "gone.jpg")], "missing"),
        ([image(8, "b.jpg", width=100, height=80)], "50 x 40"),
        ([image(8, "b.jpg", width=40, height=50)], "EXIF"),
        ([image(8, "b.jpg"), image(8, "c.jpg")], "same id"),
        ([image(8, "b.jpg"), image(9, "b.jpg")], "same file_name"),
        ([image(8, None)], "no file_name"),
    ],
)
def test_doubtful_image_is_left_out(tmp_path, images, cause):
    data = read(beside_images(tmp_path, coco(images, [annotation(image_id=8)])))
    assert stems(data) == ["a"] and data.image_ids == (7,) and cause in messages(data)


def test_image_whose_only_annotation_is_bad_is_no_background(tmp_path):
    data = read(beside_images(tmp_path, coco([image(8, "b.jpg")], [annotation(image_id=8, category_id=44)])))
    assert stems(data) == ["a"]


@pytest.mark.parametrize("pattern", ["instances_{}.json", "{}/_annotations.coco.json"])
def test_splits_number_their_classes_alike(tmp_path, pattern):
    for split, categories in [("train", [(9, "dog"), (2, "cat")]), ("valid", [(9, "dog"), (1, "ant")])]:
        write(tmp_path, {pattern.format(split): coco(categories=categories), f"{split}/a.jpg": JPEG})
    train, val = open_dataset(tmp_path), open_dataset(tmp_path, "val")
    assert train.names == val.names == ["cat", "dog", "ant"]
    assert train.classes.tolist() == val.classes.tolist() == [1]
    assert val.category_ids == [None, 9, 1] and val.paths == (str(tmp_path / "valid/a.jpg"),)
    with pytest.raises(DatasetError, match="no split 'test'"):
        open_dataset(tmp_path, "test")
    with pytest.raises(DatasetError, match="no split 'val'"):
        open_dataset(tmp_path / pattern.format("train"), "val")


def test_given_names_set_the_numbering(tmp_path):
    assert open_dataset(beside_images(tmp_path, coco()), names=["dog", "emu"]).classes.tolist() == [0]


def test_categories_that_share_a_name_stay_apart(tmp_path):
    data = open_dataset(beside_images(tmp_path, coco(categories=[(0, "dog"), (9, "dog")])))
    assert (data.category_ids, data.classes.tolist()) == ([0, 9], [1])


def test_ids_from_a_data_frame_are_whole_numbers_again(tmp_path):
    content = {**coco(categories=[(9.0, "dog")]), "images": [image(7.0, "a.jpg", width=float("inf"))]}
    data = open_dataset(beside_images(tmp_path, content), strict=True)
    assert repr((data.image_ids, data.category_ids)) == "((7,), [9])"


def test_byte_order_mark_is_accepted(tmp_path):
    assert len(open_dataset(beside_images(tmp_path, "\ufeff" + json.dumps(coco())))) == 1


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (json.dumps(coco())[:90], "not valid"),
        (json.dumps(coco()).encode("utf-16"), "UTF-8"),
        (json.dumps([annotation()]), "not a COCO json"),
        ('{"info": ' + "[" * 100_000, "not a COCO json"),
        (coco(categories=[(9, "dog"), (9, "cat")]), "two categories"),
        ({**coco(), "images": [image(7, "gone.jpg")]}, "gone.jpg"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_unusable_json_is_refused(tmp_path, content, cause):
    with pytest.raises(DatasetError, match=rf"set\.json.*{cause}"):
        open_dataset(beside_images(tmp_path, content))
