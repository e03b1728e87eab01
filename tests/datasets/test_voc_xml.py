import numpy as np
import pytest
from dataset_files import BOX, JPEG, item, messages, read, stems, voc, write, xml

from gpumosaic.datasets import MissingSplit, open_dataset
from gpumosaic.errors import DatasetError


@pytest.mark.parametrize(
    "content",
    [
        xml(),
        xml(size=(0, 0)),
        xml(size=("", "")),
        '\ufeff\n<?xml version="1.0" encoding="utf-8"?>\r\n' + xml(),
        xml().replace("<annotation>", '<annotation xmlns="urn:voc">'),
        xml(item(corners=("20.0", " 12 ", 30, 28))),
        xml(item(extra="<difficult>1</difficult>" + item("ear", (1, 1, 5, 5)).replace("object", "part"))),
    ],
    ids=lambda _: "",
)
def test_spellings_of_an_annotation_give_one_box(tmp_path, content):
    data = open_dataset(voc(tmp_path, a=content), strict=True)
    assert data.names == ["dog"]
    np.testing.assert_allclose(data.boxes, [BOX], atol=1e-6)


@pytest.mark.parametrize(
    ("image", "annotation"),
    [
        ("a.jpg", "a.xml"),
        ("images/a.png", "annotations/a.XML"),
        ("images/a.jpg", "images/a.xml"),
        ("images/a.jpg", "annotations/a.jpg.xml"),
        ("images/stale.jpg", "annotations/a.xml"),
        ("images/train/a.jpg", "annotations/train/a.xml"),
        ("VOC2007/JPEGImages/a.jpg", "VOC2007/Annotations/a.xml"),
    ],
)
def test_usual_layouts_open(tmp_path, image, annotation):
    data = open_dataset(write(tmp_path, {image: JPEG, annotation: xml()}), strict=True)
    assert data.paths == (str(tmp_path / image),) and len(data.boxes) == 1


def test_image_sets_give_splits_that_number_classes_alike(tmp_path):
    voc(tmp_path, a=xml(item("cat")), b=xml(item("dog")))
    write(tmp_path, {"ImageSets/Main/train.txt": "a\r\n", "ImageSets/Main/val.txt": "b.jpg\n\n"})
    train, val = open_dataset(tmp_path, strict=True), open_dataset(tmp_path, "val", strict=True)
    assert train.names == val.names == ["cat", "dog"]
    assert (stems(train), stems(val), val.classes.tolist()) == (["a"], ["b"], [1])
    with pytest.raises(DatasetError, match="no split 'test'"):
        open_dataset(tmp_path, "test")


def test_split_folders_number_classes_alike(tmp_path):
    write(tmp_path, {"train/a.jpg": JPEG, "train/a.xml": xml(item("cat")), "valid/b.jpg": JPEG, "valid/b.xml": xml()})
    for data in open_dataset(tmp_path, "val", strict=True), open_dataset(tmp_path / "valid"):
        assert (data.names, data.classes.tolist()) == (["cat", "dog"], [1])


@pytest.mark.parametrize("split", ["val", "test", "banana"])
def test_folder_without_lists_is_only_the_default_split(tmp_path, split):
    assert len(open_dataset(voc(tmp_path / "a" / "set", a=xml()), strict=True)) == 1
    with pytest.raises(MissingSplit, match=f"no split '{split}'"):
        open_dataset(tmp_path / "a" / "set", split)


def test_lists_for_each_class_give_the_splits(tmp_path):
    voc(tmp_path, **{"a 1": xml(), "b": xml(), "c": xml()})
    lists = {"hot_dog_train": "b.jpg -1\na 1.jpg 1", "cat_train": "b.jpg  1", "cat_val": "c.jpg 1"}
    write(tmp_path, {f"ImageSets/Main/{name}.txt": lines for name, lines in lists.items()})
    assert [stems(open_dataset(tmp_path, split, strict=True)) for split in ("train", "val")] == [["a 1", "b"], ["c"]]
    with pytest.raises(MissingSplit, match="It has: train, val"):
        open_dataset(tmp_path, "test")


def test_turned_box_gives_its_hull_or_its_corners(tmp_path):
    turn = "<attributes><attribute><name>rotation</name><value>{}</value></attribute></attributes>"
    voc(tmp_path, a=xml(item(extra=turn.format(90.0)), item(extra=turn.format(0.0))))
    np.testing.assert_allclose(open_dataset(tmp_path, strict=True).boxes, [[0.5, 0.5, 0.32, 0.25], BOX], atol=1e-6)
    corners = open_dataset(tmp_path, task="obb", strict=True).outlines.points * (50, 40)
    np.testing.assert_allclose(corners[:5], [[33, 15], [33, 25], [17, 25], [17, 15], [20, 12]], atol=1e-4)


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (item(corners=(30, 12, 30, 28)), "no area"),
        (item(corners=("2,5", 12, 30, 28)), "finite"),
        ("<object><name>dog</name></object>", "finite"),
        (item(""), "name"),
    ],
)
def test_bad_object_is_reported_with_its_line(tmp_path, bad, cause):
    data = read(voc(tmp_path, a=xml(item(), bad)))
    assert len(data.boxes) == 1 and "a.xml:3" in messages(data) and cause in messages(data)


ENTITIES = '<!ENTITY e0 "xx">' + "".join(f'<!ENTITY e{n + 1} "&e{n};&e{n};">' for n in range(40))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (xml()[:-30], "not valid"),
        ("", "not valid"),
        (xml().encode("utf-16"), "UTF-8"),
        (f"<!DOCTYPE annotation [{ENTITIES}]>" + xml(item("&e40;")), "entities"),
        ("<html/>", "not a VOC annotation"),
        (xml(f"<objects>{item()}</objects>"), "not a VOC annotation"),
        (xml(size=(40, 50)), "its size"),
        (xml(item(corners=(5, 5, 5, 5))), "none of its labels"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_image_with_an_unusable_annotation_is_no_background(tmp_path, content, cause):
    data = read(voc(tmp_path, a=xml(), b=content))
    assert stems(data) == ["a"] and cause in messages(data) and "b.xml" in messages(data)


def test_unpaired_files_are_reported(tmp_path):
    voc(tmp_path, a=xml(), twin=xml())
    data = read(write(tmp_path, {"JPEGImages/b.jpg": JPEG, "JPEGImages/twin.png": JPEG, "Annotations/c.xml": xml()}))
    assert stems(data) == ["a", "b"]
    for words in ("b.jpg: the image has no xml", "c.xml: the image is missing", "share a stem"):
        assert words in messages(data)
