import numpy as np
import pytest
from dataset_files import BOX, ROW, YAML, messages, read, stems, yolo

from gpumosaic.datasets import DatasetWarning, open_dataset
from gpumosaic.datasets.limits import MAX_BOXES_PER_IMAGE, MAX_LABEL_BYTES
from gpumosaic.errors import DatasetError


def rows(table):
    return "".join("0 " + " ".join(f"{value:.6f}" for value in row) + "\n" for row in table)


@pytest.mark.parametrize(
    "label",
    [
        "\ufeff" + ROW,
        ROW.replace("\n", "\r\n"),
        ROW.replace("\n", "\r"),
        "\n\t0\t0.5  0.5\u00a00.2 0.4 ",
        "0.0 5e-1 .5 +0.2 4.0E-01",
        "# class cx cy w h\n" + ROW,
        ROW.strip() + "  # checked",
        "0 0.4 0.3 0.6 0.5 0.5 0.7",
    ],
)
def test_spellings_of_a_row_give_one_box(tmp_path, label):
    np.testing.assert_allclose(open_dataset(yolo(tmp_path, a=label), strict=True).boxes, [BOX], atol=1e-6)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("0 0.5 0.5 0.2", "too few"),
        ("0 0.5 0.5 0.2 0.2 0.9", "sixth column"),
        ("0 0.1 0.2 0.3 0.4 0.5 0.6 0.7", "neither"),
        ("cat 0.5 0.5 0.2 0.2", "not a list of numbers"),
        ("0,0.5,0.5,0.2,0.2", "not a list of numbers"),
        ("0 0,5 0,5 0,2 0,2", "not a list of numbers"),
        ("0 nan 0.5 0.2 0.2", "finite"),
        ("inf 0.5 0.5 0.2 0.2", "finite"),
        ("0 0.1 0.1 nan 0.5 0.3 0.3", "finite"),
        ("-1 0.5 0.5 0.2 0.2", "whole number"),
        ("0.5 0.5 0.5 0.2 0.2", "whole number"),
        ("2 0.5 0.5 0.2 0.2", "class is outside 0..1"),
        ("0 0.5 0.5 0 0.2", "no area"),
        ("0 0.5 0.5 0.2 -0.2", "no area"),
        ("0 25 20 10 16", "pixels"),
        ("0 10 10 30 10 20 30", "pixels"),
        ("0 0 0 0.2 0.2", "centred on 0, 0"),
        ("0 1.009 0.5 0.002 0.2", "outside its image"),
        (ROW, "twice"),
    ],
)
def test_bad_row_is_reported_with_its_line_and_the_rest_loads(tmp_path, row, cause):
    data = read(yolo(tmp_path, a=f"{ROW}\n{row}"))
    np.testing.assert_allclose(data.boxes, [BOX], atol=1e-6)
    (problem,) = data.problems
    assert (problem.path, problem.line) == (str(tmp_path / "labels/train/a.txt"), 3)
    assert cause in str(problem)


def test_overhanging_box_is_clipped_and_reported_when_mostly_outside(tmp_path):
    data = read(yolo(tmp_path, a="0 0.95 0.5 0.2 1.002\n0 0.01 0.01 0.4 0.4"))
    np.testing.assert_allclose(data.boxes, [[0.925, 0.5, 0.15, 1], [0.105, 0.105, 0.21, 0.21]], atol=1e-6)
    assert [problem.line for problem in data.problems] == [2]


def test_equal_rows_of_other_images_or_classes_are_no_duplicates(tmp_path):
    assert len(open_dataset(yolo(tmp_path, a=ROW + "1" + ROW[1:], b=ROW), strict=True).boxes) == 3


@pytest.mark.parametrize("label", ["0 25 20 10 16", "a word", ROW.encode("utf-16"), ROW.encode("utf-16-le"), b"\xe9"])
def test_image_without_a_usable_label_is_no_background(tmp_path, label):
    data = read(yolo(tmp_path, a=ROW, bad=label, empty="", none=None))
    assert stems(data) == ["a", "empty", "none"]
    assert "bad.txt" in messages(data) and "left out" in messages(data)


def test_label_files_past_a_limit_are_refused(tmp_path):
    path = yolo(tmp_path, a=ROW, crowded=ROW * (MAX_BOXES_PER_IMAGE + 1), huge="")
    with (tmp_path / "labels/train/huge.txt").open("wb") as file:
        file.truncate(MAX_LABEL_BYTES + 1)
    data = read(path)
    assert stems(data) == ["a"] and messages(data).count("over the limit") == 2


def test_problems_give_one_warning_at_the_caller(tmp_path):
    with pytest.warns(DatasetWarning, match=r"Problems found: 3(.|\n)*a\.txt:2.*1 more") as caught:
        open_dataset(yolo(tmp_path, a=ROW + "x\ny\n0 1"))
    assert [warning.filename for warning in caught] == [__file__]


def test_strict_raises_at_the_first_problem(tmp_path):
    with pytest.raises(DatasetError, match=r"a\.txt:2"):
        open_dataset(yolo(tmp_path, a=ROW + "x"), strict=True)


def test_dataset_in_pixels_is_refused_with_that_cause(tmp_path):
    with pytest.raises(DatasetError, match="pixels"):
        open_dataset(yolo(tmp_path, a="0 25 20 10 16", b=None))


@pytest.mark.parametrize("label", [None, ""])
def test_dataset_without_labels_opens_only_when_told(tmp_path, label):
    path = yolo(tmp_path, a=label)
    with pytest.raises(DatasetError, match="unlabelled=True"):
        open_dataset(path)
    assert open_dataset(path, unlabelled=True, strict=True).boxes.shape == (0, 4)


def random_boxes(random, count):
    sides = random.uniform(0.05, 0.9, (count, 2)) * random.choice([0.3, 1])
    return np.hstack([random.uniform(sides / 2, 1 - sides / 2), sides])


def poses(random, boxes, points, flags=None):
    table = boxes[:, None, :2] + random.uniform(-0.5, 0.5, (len(boxes), points, 2)) * boxes[:, None, 2:]
    if flags:
        table = np.dstack([table, random.choice(flags, (len(boxes), points))])
    return rows(np.hstack([boxes, table.reshape(len(boxes), -1)]))


@pytest.mark.parametrize(("points", "flags"), [(17, [0, 1, 2]), (4, [2]), (4, [0, 1]), (1, [1]), (12, [1])])
def test_poses_with_visibility_flags_give_their_boxes_unasked(tmp_path, points, flags):
    random = np.random.default_rng(points)
    boxes = random_boxes(random, 20)
    data = open_dataset(yolo(tmp_path, a=poses(random, boxes, points, flags)), strict=True)
    np.testing.assert_allclose(data.boxes, boxes, atol=1e-5)


@pytest.mark.parametrize("points", [2, 4, 17])
@pytest.mark.parametrize("seed", range(4))
def test_poses_without_flags_are_never_read_as_polygons(tmp_path, points, seed):
    random = np.random.default_rng(seed)
    boxes = random_boxes(random, 20)
    path = yolo(tmp_path, a=poses(random, boxes, points))
    with pytest.raises(DatasetError, match=rf"kpt_shape: \[{points}, 2\]"):
        open_dataset(path)
    np.testing.assert_allclose(open_dataset(path, pose=True).boxes, boxes, atol=1e-5)
    yolo(tmp_path, YAML + f"kpt_shape: [{points}, 2]")
    np.testing.assert_allclose(open_dataset(path).boxes, boxes, atol=1e-5)


@pytest.mark.parametrize("corners", [3, 4, 5, 8, 32])
@pytest.mark.parametrize("seed", range(4))
def test_polygons_of_one_length_are_not_taken_for_poses(tmp_path, corners, seed):
    random = np.random.default_rng(seed)
    boxes = random_boxes(random, 20)
    angles = random.uniform(0, 2 * np.pi, (20, 1)) + np.arange(corners) * 2 * np.pi / corners
    points = boxes[:, None, :2] + np.dstack([np.cos(angles), np.sin(angles)]) * boxes[:, None, 2:] / 2
    data = open_dataset(yolo(tmp_path, a=rows(points.reshape(20, -1))), strict=True)
    np.testing.assert_allclose(data.boxes[:, 2:], np.ptp(points, axis=1), atol=1e-5)


def test_pose_false_reads_long_rows_as_polygons(tmp_path):
    data = open_dataset(yolo(tmp_path, a="0 0.2 0.8 0.2 0.2 0.15 0.75 0.25 0.85"), pose=False)
    np.testing.assert_allclose(data.boxes, [[0.2, 0.525, 0.1, 0.65]], atol=1e-6)


def test_row_that_does_not_fit_kpt_shape_is_reported(tmp_path):
    data = read(yolo(tmp_path, YAML + "kpt_shape: [1, 3]", a=f"{ROW.strip()} 0.5 0.5 2\n0 0.1 0.1 0.2 0.3 0.4 0.1"))
    assert len(data.boxes) == 1 and "a.txt:2: the row's keypoints" in messages(data)


def test_garbled_labels_give_sound_boxes_or_a_problem(tmp_path):
    random = np.random.default_rng(0)
    words = ["0", "1", "0.5", "0.25", "0.125", "0.75", "-0.1", "nan", "1e400", "1e-300", "x", "\n"]
    labels = {f"f{n}": " ".join(random.choice(words, random.choice([5, 5, 7, 12]))) for n in range(300)}
    data = read(yolo(tmp_path, a=ROW, **labels), pose=False)
    assert (data.boxes[:, 2:] > 0).all() and (np.abs(data.boxes[:, :2] - 0.5) + data.boxes[:, 2:] / 2 < 0.5001).all()
    with_boxes = {stem for stem, sample in zip(stems(data), data, strict=True) if len(sample.boxes)}
    assert all(stem in with_boxes or f"{stem}.jpg" in messages(data) for stem in labels)


@pytest.mark.parametrize(
    "row",
    [
        "0 0.5 0.5 0.2 0.21 0.8 0.8 0.1 0.1",
        "0 0.5 0.5 0.2 0.21 0.8 0.3 0.1 0.10 0.3 0.7 0.2 0.1",
        "0 0.5 0.5 0.2 0.2 0.91 1",
        "0 0.5 0.5 0.2 0.2 1 0.91",
        "0 0.5 0.5 0.2 0.2 1 0.8 0.8 0.1 0.1 0 0.3 0.3 0.1 0.1",
    ],
)
def test_damaged_box_rows_do_not_pass_for_a_polygon(tmp_path, row):
    data = read(yolo(tmp_path, a=ROW + row, b=ROW))
    np.testing.assert_allclose(data.boxes, [BOX, BOX], atol=1e-6)
    assert "a.txt:2: the row looks like" in messages(data)
    assert len(read(yolo(tmp_path, YAML + "task: segment", a=ROW + row, b=ROW)).boxes) == 3


@pytest.mark.parametrize("corners", [3, 4, 6, 7, 8, 20])
def test_real_outlines_anywhere_in_the_image_are_polygons(tmp_path, corners):
    random = np.random.default_rng(corners)
    angles = (
        np.arange(corners) + random.uniform(0, corners, (300, 1)) + random.uniform(0, 0.3, (300, corners))
    ) / corners
    points = np.exp(2j * np.pi * angles) * random.uniform(0.8, 1, (300, corners))
    outline = np.stack([points.real, points.imag], axis=-1) * random.uniform(0.02, 0.2, (300, 1, 2))
    table = (outline + random.uniform(0.2, 0.8, (300, 1, 2))).reshape(300, -1)
    assert open_dataset(yolo(tmp_path, a=rows(table)), strict=True).outlines.holes.shape == (300,)


def test_keypoints_with_confidences_are_not_polygons(tmp_path):
    random = np.random.default_rng(0)
    boxes = np.hstack([random.uniform(0.3, 0.7, (40, 2)), random.uniform(0.1, 0.4, (40, 2))])
    points = boxes[:, None, :2] + random.uniform(-0.5, 0.5, (40, 4, 2)) * boxes[:, None, 2:]
    table = np.hstack([boxes, np.dstack([points, random.uniform(0.5, 1, (40, 4))]).reshape(40, -1)])
    with pytest.raises(DatasetError, match=r"kpt_shape: \[4, 3\]"):
        open_dataset(yolo(tmp_path, a=rows(table)))
