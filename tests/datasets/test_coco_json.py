import json

import numpy as np
import pytest
from dataset_files import BOX, JPEG, annotation, beside_images, coco, image, messages, read, stems, write

from gpumosaic.datasets import open_dataset
from gpumosaic.errors import DatasetError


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


@pytest.mark.parametrize(
    ("train", "val"),
    [
        ("train/farm_03.coco.json", "valid/farm_09.coco.json"),
        ("Train/train_COCO.json", "Val/val_COCO.json"),
        ("train/annotations/instances.json", "val/annotations/instances.json"),
        ("farm_train/x.json", "farm_val/y.json"),
        ("train_v2.json", "farm_val.json"),
    ],
)
def test_splits_with_unrelated_names_number_their_classes_alike(tmp_path, train, val):
    for name, categories in [(train, [(1, "cat"), (9, "dog")]), (val, [(9, "dog"), (10, "ant")])]:
        write(tmp_path, {name: coco(categories=categories)})
        write((tmp_path / name).parent, {"a.jpg": JPEG})
    for data in open_dataset(tmp_path / train, strict=True), open_dataset(tmp_path / val, "val", strict=True):
        assert (data.names, data.classes.tolist()) == (["cat", "dog", "ant"], [1])


@pytest.mark.parametrize("others", [["birds_train.json", "birds_val.json"], ["person_keypoints_train.json"]])
def test_other_datasets_in_the_folder_do_not_count(tmp_path, others):
    files = dict.fromkeys(others, coco(categories=[(1, "ant"), (9, "dog")]))
    assert open_dataset(write(tmp_path, {**files, "a.jpg": JPEG, "val.json": coco()}) / "val.json").names == [
        "cat",
        "dog",
    ]


def test_two_training_files_that_disagree_need_names(tmp_path):
    files = {"train_1.json": coco(), "train_2.json": coco(categories=[(1, "dog"), (2, "cat")]), "val.json": coco()}
    path = write(tmp_path, {**files, "a.jpg": JPEG}) / "val.json"
    with pytest.raises(DatasetError, match="names=train"):
        open_dataset(path)
    assert open_dataset(path, names=["dog", "cat"]).classes.tolist() == [0]


def test_blank_category_is_reported_and_named(tmp_path):
    data = read(beside_images(tmp_path, coco(categories=[(9, " ")])))
    assert data.names == ["category_9"] and "blank" in messages(data)


@pytest.mark.parametrize(
    "name",
    [
        "..\\..\\media\\upload\\7\\b c.jpg",
        "images\\3/b c.jpg",
        "/home/someone/b c.jpg",
        "/data/local-files/?d=b%20c.jpg",
        "https://example.com/b%20c.jpg",
    ],
)
@pytest.mark.parametrize("first", ["a.jpg", "images/a.jpg", "old/a.jpg"])
def test_stale_folders_of_a_file_name_are_dropped(tmp_path, first, name):
    content = {**coco(), "images": [image(7, first), image(8, name)]}
    write(tmp_path, {"result.json": content, "images/a.jpg": JPEG, "images/b c.jpg": JPEG})
    assert stems(open_dataset(tmp_path, strict=True)) == ["a", "b c"]


@pytest.mark.parametrize("names", [["day/b.jpg", "night/b.jpg"], ["night/a.jpg"], ["\ud800.jpg"]], ids=ascii)
def test_stale_name_takes_no_file_that_may_be_another(tmp_path, names):
    data = read(beside_images(tmp_path, coco([image(8 + n, name) for n, name in enumerate(names)])))
    assert data.image_ids == (7,) and len(data.problems) == len(names)


def test_rotation_gives_the_hull_of_the_turned_box(tmp_path):
    turned = [annotation(category_id=2, attributes={"rotation": 45}), annotation(attributes={"rotation": 270.0})]
    data = open_dataset(beside_images(tmp_path, coco(annotations=turned)), strict=True)
    side = 26 / 2**0.5
    np.testing.assert_allclose(data.boxes, [BOX, [0.5, 0.5, side / 50, side / 40], [0.5, 0.5, 0.32, 0.25]], atol=1e-6)
    assert data.outlines is None


CORNERS = [[4, 5, 20, 18], [10, 2, 22, 15], [30, 20, 48, 38]]


def with_boxes(root, fields, corners=CORNERS):
    return beside_images(root, {**coco(), "annotations": [annotation(**fields(*box)) for box in corners]})


def triangle(x0, y0, x1, y1):
    return [[x0, y0, x1, y0, x1, y1]]


@pytest.mark.parametrize(
    "fields",
    [
        lambda *c: {"bbox": c, "area": (c[2] - c[0]) * (c[3] - c[1]), "segmentation": []},
        lambda *c: {"bbox": c, "bbox_mode": 0, "segmentation": None},
        lambda *c: {"bbox": c, "area": c[2] * c[3], "segmentation": triangle(*c)},
        lambda a, b, c, d: {"bbox": [(a + c) / 2, (b + d) / 2, c - a, d - b], "segmentation": triangle(a, b, c, d)},
    ],
    ids=["area", "bbox_mode", "polygon", "centres"],
)
def test_other_box_notation_is_read_where_the_file_shows_it(tmp_path, fields):
    boxes = open_dataset(with_boxes(tmp_path, fields), strict=True).boxes
    np.testing.assert_allclose(boxes[0], [12 / 50, 11.5 / 40, 16 / 50, 13 / 40], atol=1e-6)


def test_boxes_that_fit_only_as_corners_must_be_declared(tmp_path):
    path = with_boxes(tmp_path, lambda *c: {"bbox": c, "segmentation": []})
    with pytest.raises(DatasetError, match="box_format='xyxy'"):
        open_dataset(path)
    widths = [read(path, box_format=box_format).boxes[0, 2] for box_format in ("xyxy", "xywh")]
    np.testing.assert_allclose(widths, [16 / 50, 20 / 50])


def test_large_boxes_are_not_taken_for_corners(tmp_path):
    boxes = [[2, 3, 30 + n, 20] for n in range(10)]
    data = open_dataset(with_boxes(tmp_path, lambda *b: {"bbox": b, "area": b[2] * b[3] * 0.6}, boxes), strict=True)
    np.testing.assert_allclose(data.boxes[:, 2] * 50, range(30, 40), atol=1e-4)
