"""Faults that leave a dataset looking whole."""

import cv2
import numpy as np
import pytest
from dataset_files import BOX, JPEG, ROW, encode, messages, noise, read, stems, write
from PIL import Image

from gpumosaic.datasets import Dataset
from gpumosaic.images.decoding import probe_image, read_image
from gpumosaic.images.headers import ImageError


@pytest.mark.parametrize("orientation", [1, 3, 6, 8])
@pytest.mark.parametrize("options", [{}, {"restart_marker_blocks": 3}])
@pytest.mark.parametrize("ending", ["marker", "restarted download"])
def test_a_cut_jpeg_is_refused_although_it_ends_properly(tmp_path, orientation, options, ending):
    exif = Image.Exif()
    exif[0x0112] = orientation
    whole = encode(noise((128, 96)), exif=exif, **options)
    write(tmp_path, {"a.jpg": whole[: len(whole) // 3] + (whole[-2:] if ending == "marker" else whole)})
    with pytest.raises(ImageError, match="cut short"):
        read_image(str(tmp_path / "a.jpg"))


@pytest.mark.parametrize("options", [{}, {"progressive": True}, {"restart_marker_blocks": 1}])
@pytest.mark.parametrize("trailer", [b"", b"camera notes"])
def test_a_whole_jpeg_with_grey_corners_loads(tmp_path, options, trailer):
    picture = Image.new("RGB", (100, 90), (128, 128, 128))
    picture.paste(noise(), (20, 20))
    write(tmp_path, {"a.jpg": encode(picture, **options) + trailer})
    assert read_image(str(tmp_path / "a.jpg"))[-1, -1].tolist() == [128] * 3


@pytest.mark.parametrize("suffix", [".pam", ".sr"])
def test_rare_formats_of_opencv_are_images(tmp_path, suffix):
    cv2.imwrite(str(tmp_path / f"a{suffix}"), np.zeros((40, 50, 3), np.uint8))
    assert stems(read(write(tmp_path, {"a.txt": ROW}))) == ["a"]
    assert probe_image(str(tmp_path / f"a{suffix}"))[:2] == (50, 40)


def test_a_misnamed_label_of_a_listed_image_is_reported(tmp_path):
    files = {f"images/{stem}.jpg": JPEG for stem in "abc"} | dict.fromkeys(
        ["labels/a.txt.txt", "labels/b.txt", "labels/c.txt"], ROW
    )
    data = read(write(tmp_path, files | {"list.txt": "images/a.jpg\nimages/b.jpg"}) / "list.txt")
    assert [problem.path for problem in data.problems] == [str(tmp_path / "labels" / "a.txt.txt")]


CORNERS = "<bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
OBJECT = f"<object><name>cat</name>{CORNERS}</object>"


@pytest.mark.parametrize(
    "odd", [OBJECT.replace("object", "Object"), f"<objects>{OBJECT}</objects>", OBJECT.replace(CORNERS, CORNERS * 2)]
)
def test_a_voc_box_that_is_not_read_is_reported(tmp_path, odd):
    files = {"a.jpg": JPEG, "b.jpg": JPEG, "a.xml": f"<annotation>{OBJECT}{odd}</annotation>"}
    data = read(write(tmp_path, files | {"b.xml": f"<annotation>{OBJECT}</annotation>"}))
    assert stems(data) == ["b"]
    assert "a.xml" in messages(data)


def test_a_null_coco_record_costs_only_itself(tmp_path):
    coco = {
        "images": [None, {"id": 1, "file_name": "a.jpg"}],
        "annotations": [None, {"image_id": 1, "category_id": 1, "bbox": [1, 1, 9, 9]}],
        "categories": [{"id": 1, "name": "cat"}],
    }
    data = read(write(tmp_path, {"a.jpg": JPEG, "instances.json": coco}) / "instances.json")
    assert (len(data.boxes), len(data.problems)) == (1, 2)


def test_records_may_mix_class_numbers_with_names(tmp_path):
    records = [(write(tmp_path, {"a.jpg": JPEG}) / "a.jpg", [BOX, BOX], [0, "dog"])]
    assert Dataset.from_records(records, ["cat", "dog"], strict=True).classes.tolist() == [0, 1]
