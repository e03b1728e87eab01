import numpy as np
import pytest
from dataset_files import JPEG, ROW, SIZE, YAML, annotation, beside_images, coco, messages, read, write, yolo

from gpumosaic.datasets import Dataset, open_dataset
from gpumosaic.datasets.limits import MAX_POINTS_PER_OBJECT
from gpumosaic.errors import DatasetError

TRIANGLE = [(10, 8), (40, 8), (25, 32)]
LEFT, MIDDLE, RIGHT = ([(x, 10), (x + 8, 10), (x + 8, 20), (x, 20)] for x in (2, 20, 38))


def row(points, class_=0):
    return f"{class_} " + " ".join(f"{value:.6f}" for value in (np.array(points) / SIZE).ravel()) + "\n"


def flat(points):
    return np.ravel(points).tolist()


def rings(data, index):
    """In pixels."""
    return [(points * SIZE).round(2).tolist() for points, _ in data.outlines.rings_of(index)]


def filled(data, index):
    """The pixels whose centres an object holds, by the rule that Outlines states."""
    y, x = np.mgrid[: SIZE[1], : SIZE[0]] + 0.5
    depth = np.zeros(x.shape, int)
    for points, hole in data.outlines.rings_of(index):
        inside = np.zeros(x.shape, bool)
        for (x0, y0), (x1, y1) in zip(points * SIZE, np.roll(points, 1, axis=0) * SIZE, strict=True):
            if y0 != y1:
                inside ^= ((y0 > y) != (y1 > y)) & (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0))
        depth += inside * (-1 if hole else 1)
    return depth > 0


def counts_of(mask):
    pixels = np.concatenate([[False], mask.T.ravel()])
    return np.diff([0, *np.flatnonzero(pixels[1:] != pixels[:-1]), mask.size]).tolist()


def packed(counts):
    text = ""
    for place, count in enumerate(counts):
        number = count - counts[place - 2] if place > 2 else count
        while not -16 <= number < 16:
            text, number = text + chr(48 + 32 + number % 32), number >> 5
        text += chr(48 + number % 32)
    return text


def json_with(root, *segmentations, **fields):
    annotations = [annotation(segmentation=segmentation, **fields) for segmentation in segmentations]
    return beside_images(root, {**coco(), "annotations": annotations})


@pytest.mark.parametrize("task", [None, "detect", "segment"])
def test_polygon_rows_keep_their_points(tmp_path, task):
    data = open_dataset(yolo(tmp_path, a=row(TRIANGLE), b=None, c=row(LEFT)), task=task, strict=True)
    assert data.task == (task or "detect") and rings(data, 0) == [list(map(list, TRIANGLE))]
    np.testing.assert_allclose(data.boxes[0], [0.5, 0.5, 0.6, 0.6], atol=1e-6)
    arrays = vars(data.outlines).values()
    assert [array.dtype.name for array in arrays] == ["int64", "int64", "bool", "float32"]
    assert data.outlines.points.flags.c_contiguous


def test_box_row_among_polygons(tmp_path):
    path = yolo(tmp_path, a=ROW + row(TRIANGLE))
    assert open_dataset(path, strict=True).outlines is None
    data = read(path, task="segment")
    assert rings(data, 0) == [[[20, 12], [30, 12], [30, 28], [20, 28]]] and len(rings(data, 1)[0]) == 3
    assert "a.txt:1: the object has a box but no outline" in messages(data)


@pytest.mark.parametrize("task", ["segment", "obb"])
def test_boxes_alone_are_refused_and_backgrounds_are_not(tmp_path, task):
    with pytest.raises(DatasetError, match=f"task='{task}' needs"):
        open_dataset(yolo(tmp_path, a=ROW), task=task)
    assert open_dataset(yolo(tmp_path, a=""), task=task, unlabelled=True).outlines.ring_starts.tolist() == [0]


def test_poses_are_not_read_as_polygons(tmp_path):
    path = yolo(tmp_path, YAML + "kpt_shape: [1, 2]", a=row(TRIANGLE))
    with pytest.raises(DatasetError, match="describes poses"):
        open_dataset(path, task="segment")
    assert len(open_dataset(path, task="segment", pose=False).boxes) == 1


def test_nothing_is_guessed_once_the_task_is_given(tmp_path):
    data = open_dataset(yolo(tmp_path, a="0 0.5 0.5 0.2 0.2 0.91 1"), task="segment", strict=True)
    assert rings(data, 0) == [[[25, 20], [10, 8], [45.5, 40]]]


@pytest.mark.parametrize("task", ["segment", "obb"])
@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("0 0.1 0.1 0.5 0.1 0.3 0.6 0.2", "not a polygon"),
        ("0 0.1 0.1", "not a polygon"),
        ("0 0.1 0.1 nan 0.1 0.3 0.6", "finite"),
        ("0 0.1 0.1 1e300 0.1 0.3 0.6", "finite"),
        ("0 0.1 0.1 0.2 0.2 0.6 0.6", "no area"),
        ("0 10 10 30 10 20 30", "pixels"),
        ("0 1.1 0.1 1.2 0.1 1.2 0.6 1.1 0.6", "outside its image"),
        (row(TRIANGLE, 7), "class"),
        (row(TRIANGLE), "twice"),
        (row([(25 + 9 * np.cos(a), 20 + 9 * np.sin(a)) for a in range(MAX_POINTS_PER_OBJECT + 99)]), "limit"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_polygon_costs_only_its_row(tmp_path, task, bad, cause):
    data = read(yolo(tmp_path, a=f"{row(TRIANGLE)}{bad.strip()}\n{row(LEFT)}"), task=task)
    (problem,) = data.problems
    assert problem.line == 2 and cause in str(problem)
    assert len(data.boxes) == 2 and rings(data, 1) == [list(map(list, LEFT))]


def test_outline_without_area_leaves_detection_its_box(tmp_path):
    data = open_dataset(yolo(tmp_path, a="0 0.2 0.2 0.4 0.4 0.6 0.6\n" + row(TRIANGLE)), pose=False, strict=True)
    assert rings(data, 0) == [[[10, 8], [30, 8], [30, 24], [10, 24]]] and len(rings(data, 1)[0]) == 3


@pytest.mark.parametrize("task", [None, "obb"])
def test_oriented_box_may_be_wider_than_its_image(tmp_path, task):
    quad = [[-5, 10], [55, 20], [54, 26], [-6, 16]]
    data = open_dataset(yolo(tmp_path, a=row(quad)), task=task, strict=True)
    assert rings(data, 0) == [quad]
    np.testing.assert_allclose(data.boxes, [[0.5, 0.45, 1, 0.4]], atol=1e-6)


def test_crossing_bars_are_two_objects(tmp_path):
    bar = np.array([(10, 12), (12, 10), (30, 28), (28, 30)])
    assert len(open_dataset(yolo(tmp_path, a=row(bar) + row(bar * (-1, 1) + (40, 0))), task="obb").boxes) == 2


@pytest.mark.parametrize("order", [[0, 4, 1, 2, 3], [0, 1, 3, 2]], ids=["pentagon", "crossed"])
def test_other_polygons_become_their_least_rectangle_in_pixels(tmp_path, order):
    corners = np.array([(10, 10), (34, 28), (31, 32), (7, 14), (20, 19)])
    data = open_dataset(yolo(tmp_path, a=row(corners[order])), task="obb", strict=True)
    assert sorted(rings(data, 0)[0]) == sorted(corners[:4].tolist())


@pytest.mark.parametrize("task", [None, "segment"])
def test_bridges_between_parts_are_removed(tmp_path, task):
    chain = [*LEFT[1:], *LEFT[:2], *MIDDLE[:2], *RIGHT, RIGHT[0], *MIDDLE[1:], MIDDLE[0]]
    data = open_dataset(yolo(tmp_path, a=row(chain)), task=task, strict=True)
    assert sorted(map(sorted, rings(data, 0))) == [sorted(map(list, part)) for part in (LEFT, MIDDLE, RIGHT)]
    assert filled(data, 0).sum() == 3 * 80


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("hole_first", [False, True])
def test_bridged_part_within_another_is_a_hole(tmp_path, direction, hole_first):
    parts = [[(5, 5), (45, 5), (45, 35), (5, 35)], MIDDLE[::direction]][:: -1 if hole_first else 1]
    data = open_dataset(yolo(tmp_path, a=row([*parts[0], parts[0][0], *parts[1], parts[1][0]])), task="segment")
    assert filled(data, 0).sum() == 40 * 30 - 80


def test_json_polygons_in_parts_are_one_object(tmp_path):
    overlapping = [(6, 10), (14, 10), (14, 20), (6, 20)]
    path = json_with(tmp_path, [flat(LEFT), flat(overlapping), flat(RIGHT)], flat(TRIANGLE), bbox=None)
    data = open_dataset(path, task="segment", strict=True)
    assert filled(data, 0).sum() == 200 and rings(data, 1) == [list(map(list, TRIANGLE))]
    np.testing.assert_allclose(data.boxes[0] * (SIZE * 2), [24, 15, 44, 10], atol=1e-4)
    assert sorted(rings(open_dataset(path, task="obb"), 0)[0]) == [[2, 10], [2, 20], [46, 10], [46, 20]]


def test_json_for_detection_keeps_no_outlines(tmp_path):
    assert open_dataset(json_with(tmp_path, [flat(TRIANGLE)]), task="detect").outlines is None


@pytest.mark.parametrize("spell", [list, packed])
@pytest.mark.parametrize("seed", range(3))
def test_run_lengths_give_exactly_their_pixels(tmp_path, spell, seed):
    random = np.random.default_rng(seed)
    blocks = [(random.random((40 // k, 50 // k)) < p).repeat(k, 0).repeat(k, 1) for k in (1, 2, 5) for p in (0.2, 0.7)]
    y, x = np.mgrid[:40, :50]
    masks = [*blocks, x >= 0, (x + y) % 2 == 0, np.maximum(abs(x - 25), abs(y - 20)) % 4 < 2]
    path = json_with(tmp_path, *({"size": [40, 50], "counts": spell(counts_of(mask))} for mask in masks))
    data = open_dataset(path, task="segment", strict=True)
    for index, mask in enumerate(masks):
        np.testing.assert_array_equal(filled(data, index), mask)


@pytest.mark.parametrize("spell", [list, packed])
def test_runs_of_any_length_give_exactly_their_pixels(tmp_path, spell):
    """Also runs of no pixel, and runs that end with a column or go over several."""
    random = np.random.default_rng(0)
    cuts = [np.sort(random.integers(2000 // step + 1, size=60)) * step for step in (1, 8, 20, 40, 100) * 3]
    runs = [np.diff([0, *each, 2000]).tolist() for each in cuts]
    path = json_with(tmp_path, *({"size": [40, 50], "counts": spell(counts)} for counts in runs))
    data = open_dataset(path, task="segment", strict=True)
    for index, counts in enumerate(runs):
        mask = np.repeat(np.arange(len(counts)) % 2, counts).reshape(50, 40).T
        np.testing.assert_array_equal(filled(data, index), mask)


def test_run_lengths_keep_only_corners_and_their_order(tmp_path):
    square = {"size": [40, 50], "counts": [2 * 40 + 10, 4, 0, 6, *[30, 10] * 7, 20 + 40 * 40]}
    data = open_dataset(json_with(tmp_path, square, [flat(TRIANGLE)]), task="segment", strict=True)
    assert rings(data, 0) == [list(map(list, LEFT))] and len(rings(data, 1)[0]) == 3


@pytest.mark.parametrize(
    ("bad", "cause", "kept"),
    [
        ([[1, 2, 3, 4, 5, 6, 7]], "odd number", False),
        ([[1, 2, 30, 4, 5, "x"]], "neither polygons", False),
        ([[1, 2, 30, 4, 5, float("nan")]], "neither polygons", False),
        ([1, [2]], "neither polygons", False),
        ("mask.png", "neither polygons", False),
        ([[1, 2, 300, 4, 5, 20]], "far outside", False),
        ([[0.1, 0.2, 0.6, 0.2, 0.5, 0.7]], "fractions", False),
        ({"size": [50, 40], "counts": [5, 1995]}, "its size", False),
        ({"size": [40, 50], "counts": [5, 10**30]}, "add up", False),
        ({"size": [40, 50], "counts": [2005, -5]}, "add up", False),
        ({"size": [40, 50], "counts": [2000, *[2**62] * 4]}, "add up", False),  # they do in 64 bits
        ({"size": [40, 50], "counts": [2000]}, "no pixel", False),
        ({"size": [40, 50], "counts": "not é"}, "packed", False),
        ({"size": [40, 50], "counts": ""}, "packed", False),
        ({"size": [40, 50], "counts": packed([5, 1995])[:-1]}, "packed", False),
        ({"size": [40, 50], "counts": "o" * 20 + "0"}, "packed", False),
        ([], "no outline", True),
        (None, "no outline", True),
        ([flat(LEFT), [1, 2, 3, 4]], "under three points", True),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_segmentation_costs_at_most_its_annotation(tmp_path, bad, cause, kept):
    data = read(json_with(tmp_path, [flat(RIGHT)], bad, [flat(TRIANGLE)]), task="segment")
    (problem,) = map(str, data.problems)
    assert cause in problem and "number 2" in problem
    assert len(data.boxes) == 2 + kept and rings(data, 1 + kept) == [list(map(list, TRIANGLE))]


@pytest.mark.parametrize("block", [1, 5, 16])
def test_points_are_worked_on_in_blocks_of_any_size(tmp_path, monkeypatch, block):
    monkeypatch.setattr("gpumosaic.datasets.instances._BLOCK", block)
    in_line = [(2, 2), (10, 10), (30, 30)]
    shapes = [[LEFT, RIGHT], [in_line], [TRIANGLE], [MIDDLE, TRIANGLE, LEFT], [in_line[::-1]], [RIGHT]]
    path = json_with(tmp_path, *(list(map(flat, parts)) for parts in shapes), bbox=None)
    data = read(path, task="segment")
    assert [problem.cause for problem in data.problems] == ["the polygon has no area"] * 2
    kept = [[list(map(list, part)) for part in shapes[index]] for index in (0, 2, 3, 5)]
    assert [rings(data, index) for index in range(len(data.boxes))] == kept


def test_records_take_outlines_in_every_form(tmp_path):
    image = write(tmp_path, {"a.jpg": JPEG}) / "a.jpg"
    mask = {"size": [40, 50], "counts": packed([0, 80, 1920]).encode()}
    for pixels, unit in (True, 1), (False, SIZE):
        left, middle, right = (np.array(part) / unit for part in (LEFT, MIDDLE, RIGHT))
        records = [(image, None, [0] * 4, [left, flat(middle), [left, right], mask]), (image, [], [], [])]
        data = Dataset.from_records(records, task="segment", pixels=pixels, strict=True)
        assert [filled(data, index).sum() for index in range(4)] == [80, 80, 160, 80]
    quads = np.array([LEFT, RIGHT])
    data = Dataset.from_records([(image, None, [0, 1], quads)], task="obb", pixels=True, strict=True)
    assert data.task == "obb" and rings(data, 1) == [quads[1].tolist()]


@pytest.mark.parametrize(("task", "more"), [("segment", ()), ("detect", ([LEFT],)), ("obb", ([LEFT, LEFT],))])
def test_record_must_fit_its_task(task, more):
    with pytest.raises(DatasetError, match="record 0"):
        Dataset.from_records([("a.jpg", [[0.5, 0.5, 0.2, 0.2]], [0], *more)], task=task)
