import numpy as np
import pytest
from dataset_files import BOX, JPEG, messages, read, stems, write

from gpumosaic.datasets import open_dataset
from gpumosaic.errors import DatasetError


def item(name="dog", corners=(20, 12, 30, 28), extra=""):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    return f"<object>{extra}<name> {name} </name><bndbox>{box}</bndbox></object>\n"


def xml(*items, size=(50, 40), filename="stale.jpg"):
    head = "<filename>{}</filename><size><width>{}</width><height>{}</height></size>".format(filename, *size)
    return f"<annotation>{head}\n{''.join(items or [item()])}</annotation>"


def voc(root, **annotations):
    for stem, content in annotations.items():
        write(root, {f"JPEGImages/{stem}.jpg": JPEG, f"Annotations/{stem}.xml": content})
    return root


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


def test_validating_on_every_image_is_reported(tmp_path):
    assert "no ImageSets" in messages(read(voc(tmp_path, a=xml()), "val"))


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
