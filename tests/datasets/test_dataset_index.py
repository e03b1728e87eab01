import dataclasses
import pickle
import shutil

import numpy as np
import pytest
from dataset_files import BOX, JPEG, ROW, SIZE, messages, read, stems, write, yolo

from gpumosaic.datasets import Dataset, DatasetWarning, Problem, open_dataset
from gpumosaic.datasets.files import map_files
from gpumosaic.datasets.shapes import demo_dataset, write_shapes
from gpumosaic.errors import DatasetError
from gpumosaic.images.decoding import read_image

DOG = "1 0.25 0.25 0.1 0.1\n"


@pytest.fixture
def data(tmp_path):
    return open_dataset(yolo(tmp_path / "set", a=ROW + DOG, b=None, c=DOG))


@pytest.fixture
def image(tmp_path):
    return write(tmp_path, {"a.jpg": JPEG}) / "a.jpg"


def test_arrays_have_their_stated_types(data):
    arrays = (data.sizes, data.box_starts, data.boxes, data.classes, data.track_ids, data.plain)
    assert [array.dtype.name for array in arrays] == ["int32", "int64", "float32", "int32", "int32", "bool"]
    assert data.box_starts.tolist() == [0, 2, 2, 3]
    assert repr(data) == "Dataset(images=3, boxes=3, classes=2, problems=0)"


def test_samples_are_indexed_like_a_list(data):
    assert [sample.classes.tolist() for sample in data] == [[0, 1], [], [1]]
    assert (data[-1].path, data[-1].size, data[1].boxes.shape) == (data.paths[2], SIZE, (0, 4))
    with pytest.raises(IndexError):
        data[-4]


def test_subset_selects_and_repeats(data):
    random = np.random.default_rng(0)
    for length in range(12):
        indices = random.integers(-3, 3, length).tolist()
        subset = data.subset(indices)
        assert len(subset) == length
        for sample, index in zip(subset, indices, strict=True):
            assert sample.path == data[index].path
            np.testing.assert_array_equal(sample.boxes, data[index].boxes)
    assert stems(data.subset([True, False, True])) == ["a", "c"]


@pytest.mark.parametrize("indices", [[3], [0.5], [[0]], [True]])
def test_subset_refuses_what_is_no_index(data, indices):
    with pytest.raises((IndexError, ValueError)):
        data.subset(indices)


def test_keep_boxes_keeps_every_image(data):
    dogs = data.keep_boxes(data.classes == 1)
    assert [sample.classes.tolist() for sample in dogs] == [[1], [], [1]]
    assert dogs.track_ids.tolist() == data.track_ids[1:].tolist()
    with pytest.raises(ValueError, match="one per box"):
        data.keep_boxes([0, 1, 2])


def test_dataset_survives_pickle_and_replace(data):
    assert pickle.loads(pickle.dumps(data)).fingerprint == data.fingerprint
    assert dataclasses.replace(data, paths=data.paths[::-1]).fingerprint != data.fingerprint


def test_fingerprint_keeps_the_definition_that_checkpoints_hold(data):
    assert data.fingerprint == "0d635f7259e265ebfa5d8580151af31b"


def test_fingerprint_survives_a_move_and_mended_labels(data, tmp_path):
    moved = shutil.move(tmp_path / "set", tmp_path / "elsewhere")
    write(moved, {"labels/train/b.txt": ROW})
    assert open_dataset(moved).fingerprint == data.fingerprint


def test_track_ids_follow_darknet(tmp_path):
    data = read(yolo(tmp_path, a=ROW + "9 0.5 0.5 0.1 0.1\n" + DOG, größer=ROW))
    firsts = []
    for stem in ("a", "größer"):
        digest = 5381
        for byte in bytes(tmp_path / "labels" / "train" / f"{stem}.txt"):
            digest = (digest * 33 + byte) % 2**64
        firsts.append(digest % 4000 * 4000)
    assert data.track_ids.tolist() == [firsts[0], firsts[0] + 2, firsts[1]]


def test_problem_reads_as_file_line_cause_remedy():
    assert str(Problem("a.txt", "it is bad", 3, "Mend it.", "7")) == "a.txt:3: it is bad (7). Mend it."
    assert str(Problem("a.jpg", "it is bad")) == "a.jpg: it is bad."


@pytest.mark.parametrize(
    ("box", "options"),
    [
        (BOX, {}),
        ([0.4, 0.3, 0.6, 0.7], {"box_format": "xyxy"}),
        ([20, 12, 30, 28], {"box_format": "xyxy", "pixels": True}),
        ([20, 12, 10, 16], {"box_format": "xywh", "pixels": True}),
    ],
)
def test_records_take_every_box_format(image, box, options):
    data = Dataset.from_records([(image, [box], ["dog"]), (image, [], [])], ["cat", "dog"], **options)
    np.testing.assert_allclose(data.boxes, [BOX], atol=1e-6)
    assert (data.classes.tolist(), data.box_starts.tolist()) == ([1], [0, 1, 1])


def test_records_are_checked_like_files(image):
    records = [(image, [BOX, [20, 12, 10, 16]], [0, 0]), (image.with_name("gone.jpg"), [BOX], [0])]
    with pytest.warns(DatasetWarning) as caught:
        data = Dataset.from_records(records)
    assert caught[0].filename == __file__
    assert (len(data), len(data.boxes), data.names) == (1, 1, ["class_0"])
    assert "outside 0..1 (box 1" in messages(data) and "gone.jpg: the image is missing" in messages(data)


@pytest.mark.parametrize("record", [("a.jpg", [BOX]), ("a.jpg", [BOX], [0, 1]), ("a.jpg", BOX, [0]), (7, [], [])])
def test_misshapen_record_is_refused(record):
    with pytest.raises(DatasetError, match="record 0"):
        Dataset.from_records([record])


def test_files_keep_their_order_when_slow_reading_brings_threads(monkeypatch):
    monkeypatch.setattr("gpumosaic.datasets.files._SLOW_FILE_SECONDS", 0)
    paths = list(map(str, range(5000)))
    assert list(map_files(int, paths, "", progress=False)) == list(range(5000))


def test_progress_is_shown_off_a_terminal_only_on_request(tmp_path, capsys):
    open_dataset(yolo(tmp_path, a=ROW))
    assert capsys.readouterr().err == ""
    open_dataset(tmp_path, progress=True)
    assert "Images" in capsys.readouterr().err


def test_shapes_fill_their_boxes(tmp_path):
    data = open_dataset(write_shapes(tmp_path, count=6), strict=True)
    assert len(data) == 6 and len(set(map(tuple, data.sizes.tolist()))) > 1
    for sample in data:
        bright = read_image(sample.path).max(axis=2) > 185
        for box in sample.boxes * (sample.size * 2):
            left, top, right, bottom = np.rint([*(box[:2] - box[2:] / 2), *(box[:2] + box[2:] / 2)]).astype(int)
            inside = bright[top:bottom, left:right]
            assert inside[:4].any() and inside[-2:].any() and inside[:, :2].any() and inside[:, -2:].any()
            inside[:] = False
        assert bright.sum() < 20  # JPEG rings along the edges


def test_demo_dataset_is_seeded_and_temporary():
    with demo_dataset(2) as first, demo_dataset(2) as second:
        np.testing.assert_array_equal(open_dataset(first, "val").boxes, open_dataset(second, "val").boxes)
    assert not first.parent.exists()


def test_messages_hold_no_control_characters(tmp_path):
    assert str(Problem("a\n\x1b\udce9é.jpg", "it is bad")) == "a\\n\\x1b\\udce9é.jpg: it is bad."
    with pytest.raises(DatasetError, match=r"\\x1b\[2J"):
        open_dataset(yolo(tmp_path, 'train: "\\e[2J"', a=ROW))
