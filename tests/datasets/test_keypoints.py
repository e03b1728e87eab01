import numpy as np
import pytest
from dataset_files import BOX, JPEG, ROW, YAML, annotation, beside_images, coco, messages, read, write, yolo

from gpumosaic.datasets import Dataset, open_dataset
from gpumosaic.datasets.keypoints import flip_idx_of
from gpumosaic.errors import DatasetError

POSE_YAML = YAML + "kpt_shape: [2, 3]\nflip_idx: [1, 0]\n"


def pose(keypoints):
    return f"{ROW.strip()} {keypoints}\n"


GOOD = pose("0.5 0.25 2 0.75 0.5 1")


def people(root, *keypoints, names=("left_eye", "right_eye")):
    content = {**coco(), "annotations": [annotation(keypoints=values) for values in keypoints]}
    content["categories"][0]["keypoints"] = names
    return beside_images(root, content)


def test_rows_give_keypoints_only_for_their_task(tmp_path):
    path = yolo(tmp_path, POSE_YAML, a=GOOD + pose("0.5 0.25 2 0 0 0"))
    data = open_dataset(path, task="pose", strict=True)
    assert (data.task, data.flip_idx, data.outlines, data.keypoints.dtype) == ("pose", (1, 0), None, np.float32)
    assert data.keypoints.tolist() == [[[0.5, 0.25, 2], [0.75, 0.5, 1]], [[0.5, 0.25, 2], [0, 0, 0]]]
    assert (read(path).keypoints, read(path).flip_idx) == (None, None)


@pytest.mark.parametrize(
    ("values", "expected", "cause"),
    [
        ("-1 -1 2", [0, 0, 0], None),
        ("0.5 1.001 2", [0.5, 1, 0], None),
        ("0.5 0.5 -1", [0.5, 0.5, 0], None),
        ("nan nan 0", [0, 0, 0], None),
        ("nan 0.5 2", [0, 0.5, 0], "finite"),
        ("0.5 0.5 inf", [0.5, 0.5, 0], "finite"),
        ("25 20 2", [1, 1, 0], "pixels"),
    ],
)
def test_unusable_keypoint_costs_only_itself(tmp_path, values, expected, cause):
    data = read(yolo(tmp_path, POSE_YAML, a=GOOD + pose(f"0.5 0.25 2 {values}")), task="pose")
    assert data.keypoints[1].tolist() == [[0.5, 0.25, 2], expected]
    assert [problem.line for problem in data.problems] == ([2] if cause else []) and (cause or "") in messages(data)


def test_two_values_are_seen_unless_negative(tmp_path):
    yolo(tmp_path, a=pose("0 0 -1 -1"))
    data = open_dataset([tmp_path / "images"], task="pose", kpt_shape=[2, 2], flip_idx=np.array([1, 0]), strict=True)
    assert data.keypoints.tolist() == [[[0, 0, 1], [0, 0, 0]]] and data.flip_idx == (1, 0)


def test_rows_of_other_lengths_are_reported(tmp_path):
    data = read(yolo(tmp_path, POSE_YAML, a=pose("0.5 0.5 2") + ROW + GOOD), task="pose")
    assert data.keypoints[:, :, 2].tolist() == [[0, 0], [2, 1]]
    assert "a.txt:1: the row's keypoints" in messages(data) and "a.txt:2: the object has a box but" in messages(data)


@pytest.mark.parametrize(
    ("yaml", "label", "task", "cause"),
    [
        (YAML, GOOD, "pose", "kpt_shape"),
        (YAML, GOOD, "detect", r"kpt_shape: \[2, 3\]"),
        (POSE_YAML, ROW, "pose", "needs keypoints"),
        (POSE_YAML, pose("25 10 2 30 20 2"), "pose", "pixels"),
        (YAML + "kpt_shape: [2, 3]\nflip_idx: [0, 1, 2]", GOOD, "pose", r"data\.yaml: flip_idx"),
        (YAML + "kpt_shape: [2, 3]\nflip_idx: [a, b]", GOOD, "pose", r"data\.yaml: flip_idx"),
        (YAML + "kpt_shape: [2000, 3]", GOOD, "pose", "1,000"),
    ],
)
def test_unusable_poses_are_refused(tmp_path, yaml, label, task, cause):
    with pytest.raises(DatasetError, match=cause):
        open_dataset(yolo(tmp_path, yaml, a=label), task=task)


@pytest.mark.parametrize(
    "options",
    [
        {"task": "keypoints"},
        {"kpt_shape": 17},
        {"kpt_shape": [2, 4]},
        {"flip_idx": [1, 2, 0]},
        {"flip_idx": [0, 0]},
        {"flip_idx": [0], "kpt_shape": [2, 3]},
        {"pose": False, "task": "pose"},
        {"kpt_shape": [2, 3], "task": "obb"},
        {"depth": 17},
    ],
    ids=str,
)
def test_wrong_argument_is_named(tmp_path, options):
    with pytest.raises(ValueError, match=f"^{next(iter(options))} must be"):
        open_dataset(yolo(tmp_path, POSE_YAML, a=GOOD), **options)


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["nose", "left_eye", "right_eye"], (0, 2, 1)),
        (["LWrist", "Neck", "RWrist"], (2, 1, 0)),
        (["ear right 2", "Ear_Left_2", "leftover"], (1, 0, 2)),
        (["left_eye", "nose"], None),
        (["1", "2"], None),
    ],
)
def test_names_pair_left_with_right(names, expected):
    assert flip_idx_of(names) == expected


def test_json_keeps_people_without_keypoints(tmp_path):
    data = open_dataset(people(tmp_path, [25, 10, 2, 0, 0, 0], None), task="pose", strict=True)
    assert data.keypoints.tolist() == [[[0.5, 0.25, 2], [0, 0, 0]], [[0, 0, 0]] * 2] and data.flip_idx == (1, 0)


@pytest.mark.parametrize(("bad", "kept"), [([1, 2, 2], 1), ("none", 1), ([1, 2, 2, float("nan"), 1, 2], 2)], ids=str)
@pytest.mark.parametrize("names", [["a", "b"], None], ids=str)
def test_bad_json_keypoints_cost_at_most_their_annotation(tmp_path, bad, kept, names):
    data = read(people(tmp_path, [25, 10, 2, 0, 0, 0], bad, names=names), task="pose")
    assert data.keypoints.shape == (kept, 2, 3) and "number 2" in messages(data) and data.flip_idx is None


def test_category_with_fewer_keypoints_is_padded(tmp_path):
    content = coco(annotations=[annotation(category_id=2, keypoints=[25, 10, 2])])
    content["categories"][0]["keypoints"], content["categories"][1]["keypoints"] = ["left", "right"], ["nose"]
    data = open_dataset(beside_images(tmp_path, content), task="pose", strict=True)
    assert data.keypoints[1].tolist() == [[0.5, 0.25, 2], [0, 0, 0]] and data.flip_idx is None


def test_json_without_keypoints_is_refused(tmp_path):
    with pytest.raises(DatasetError, match="has none"):
        open_dataset(beside_images(tmp_path, coco()), task="pose")


@pytest.mark.filterwarnings("ignore::gpumosaic.datasets.DatasetWarning")
def test_records_take_keypoints(tmp_path):
    image = write(tmp_path, {"a.jpg": JPEG}) / "a.jpg"
    records = [(image, [BOX], [0], [[[0.5, 0.25], [2e-1, -1]]]), (image, [], [], []), (image, [BOX], [0], [[[0, 0]]])]
    data = Dataset.from_records(records, task="pose", flip_idx=[1, 0])
    np.testing.assert_allclose(data.keypoints, [[[0.5, 0.25, 1], [0.2, 0, 0]]])
    assert len(data) == 2 and data.flip_idx == (1, 0) and "shape (2, 2)" in messages(data)
