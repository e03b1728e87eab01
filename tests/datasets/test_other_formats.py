"""Labels in another format than their neighbours', or in one that is not read."""

import numpy as np
import pytest
from dataset_files import BOX, JPEG, ROW, coco, item, messages, read, stems, voc, write, xml, yolo

from gpumosaic.datasets import MissingSplit, open_dataset
from gpumosaic.errors import DatasetError

LABELME = {"shapes": [{"label": "dog", "points": [[20, 12], [30, 28]]}]}


@pytest.mark.parametrize("name", ["labels/train/b.xml", "images/train/b.XML", "Annotations/train/b.jpg.xml"])
def test_voc_file_among_yolo_labels_is_read(tmp_path, name):
    yolo(tmp_path, a=ROW, b=None)
    data = open_dataset(write(tmp_path, {name: xml()}), strict=True)
    assert data.classes.tolist() == [0, 1]
    np.testing.assert_allclose(data.boxes, [BOX, BOX], atol=1e-6)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("b.json", LABELME),
        ("b.json", [{"annotations": [{"label": "dog"}]}]),
        ("b.csv", "dog,20,12,30,28"),
        ("b.xml", xml(item("emu"))),
        ("b.xml", xml()[:-9]),
        ("b.xml", xml().encode("utf-16")),
        ("b.xml", xml(size=(100, 80))),
    ],
    ids=lambda value: str(value)[:12],
)
def test_image_with_an_unread_label_is_no_background(tmp_path, name, content):
    yolo(tmp_path, a=ROW, b=None)
    data = read(write(tmp_path, {f"labels/train/{name}": content}))
    assert stems(data) == ["a"] and name in messages(data)


@pytest.mark.parametrize(
    "files",
    [
        {"images/train/b.json": {"camera": "north", "exposure": [1, 2]}},
        {"images/train/b.json": {"shapes": [], "imagePath": "b.jpg"}},
        {"images/train/b.xml": "<metadata><band>1</band></metadata>"},
        {"labels/train/b.xml": "<annotation></annotation>"},
        {"predictions/train/b.txt": ROW},
    ],
    ids=str,
)
def test_background_stays_one_beside_files_without_its_objects(tmp_path, files):
    yolo(tmp_path, a=ROW, b=None)
    assert open_dataset(write(tmp_path, files), strict=True).box_starts.tolist() == [0, 1, 1]


def test_bare_folder_goes_by_most_of_its_labels(tmp_path):
    images = dict.fromkeys(["a.jpg", "b.jpg", "c.jpg"], JPEG)
    data = read(write(tmp_path / "yolo", images | {"a.txt": ROW, "b.txt": ROW, "c.xml": xml()}))
    assert stems(data) == ["a", "b"] and "c.xml" in messages(data) and "classes.txt" in messages(data)
    data = open_dataset(write(tmp_path / "yolo", {"classes.txt": "cat\ndog"}), strict=True)
    assert data.classes.tolist() == [0, 0, 1]
    data = read(write(tmp_path / "voc", images | {"a.txt": ROW, "b.xml": xml(), "c.xml": xml()}))
    assert stems(data) == ["b", "c"] and "a.txt" in messages(data)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labelTxt/a.txt", "4 5 19 5 19 27 4 27 dog 0"),
        ("labels/a.txt", "Car 0 0 -1.5 20 12 30 28 1 1 3 0 1 46 -1"),
        ("images/a.json", LABELME),
        ("ann/a.jpg.json", {"objects": [{"classTitle": "dog"}]}),
        ("ground_truth/a.xml", xml()),
        ("masks/a.png", JPEG),
        ("_annotations.csv", "a.jpg,50,40,dog,20,12,30,28"),
        ("images/_annotations.txt", "a.jpg 20,12,30,28,0"),
        ("via_project.json", {"a.jpg": {"regions": [1]}}),
        ("annotations.xml", '<annotations><image name="a.jpg"><box label="dog"/></image></annotations>'),
    ],
    ids=lambda value: str(value)[:20],
)
@pytest.mark.parametrize("backgrounds", [{}, {"images/b.jpg": JPEG}], ids=len)
def test_format_that_is_not_read_is_named(tmp_path, name, content, backgrounds):
    with pytest.raises(DatasetError, match=name) as caught:
        open_dataset(write(tmp_path, {"images/a.jpg": JPEG, name: content, **backgrounds}))
    assert "unlabelled" not in str(caught.value)


def test_images_of_an_unread_format_open_as_unlabelled(tmp_path):
    assert len(open_dataset(write(tmp_path, {"a.jpg": JPEG, "a.json": LABELME}), unlabelled=True, strict=True)) == 1


def test_accepting_no_labels_loses_none_that_can_be_read(tmp_path):
    images = voc(tmp_path, a=xml()) / "JPEGImages"
    assert open_dataset([images], names=["cat", "dog"], unlabelled=True, strict=True).classes.tolist() == [1]


def test_list_of_paths_reads_each_in_its_own_format(tmp_path):
    write(tmp_path / "yolo", {"a.jpg": JPEG, "a.txt": ROW, "classes.txt": "emu\ndog"})
    voc(tmp_path / "devkit" / "VOC2007", b=xml(item("dog"), item("ant")))
    write(tmp_path / "coco", {"a.jpg": JPEG, "instances.json": coco()})
    for last in "coco", "coco/instances.json":
        data = open_dataset([tmp_path / "yolo", tmp_path / "devkit", tmp_path / last], "val", strict=True)
        assert (data.names, data.classes.tolist()) == (["emu", "dog", "ant", "cat"], [0, 1, 2, 1])


def test_voc_folder_in_a_list_keeps_its_splits_apart(tmp_path):
    write(voc(tmp_path, a=xml(), b=xml()), {"ImageSets/Main/train.txt": "a"})
    assert stems(open_dataset([tmp_path], strict=True)) == ["a"]
    with pytest.raises(MissingSplit):
        open_dataset([tmp_path], "val")


@pytest.mark.parametrize("entry", ["voc", "voc/JPEGImages"])
def test_voc_folder_in_a_yaml_keeps_its_boxes(tmp_path, entry):
    voc(tmp_path / "voc", b=xml())
    data = open_dataset(yolo(tmp_path, f"train: [images/train, {entry}]\nnames: [cat, dog]", a=ROW), strict=True)
    assert data.classes.tolist() == [0, 1]


def test_box_format_is_refused_where_it_would_do_nothing(tmp_path):
    with pytest.raises(ValueError, match="box_format"):
        open_dataset(yolo(tmp_path, a=ROW), box_format="xyxy")
