"""A batch's own methods, with real torch and JAX."""

import copy
import json
import subprocess
import sys
from dataclasses import replace

import cv2
import numpy as np
import pytest

import gpumosaic as gm
from gpumosaic.batch.batch import DEVICE_FIELDS

SIZE = 100, 60
# Pixels of a 400x120 image, shown at a quarter of its size 15 rows down; of a 30x30 one, doubled 20 columns in; none.
SOURCE_SIZES = [(400, 120), (30, 30), (51, 37)]
SOURCE_BOXES = [[[40, 20, 200, 100], [0, 0, 400, 120]], [[5, 10, 20, 30]], []]
SHOWN_BOXES = [[[10, 20, 50, 40], [0, 15, 100, 45]], [[30, 20, 60, 60]], []]
CLASSES = [[2, 0], [1], []]
LIBRARIES = ["numpy", "torch", "jax"]


def write_image(path, size):
    cv2.imwrite(str(path), np.random.default_rng(0).integers(256, size=(size[1], size[0], 3), dtype=np.uint8))
    return path


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("handoff")
    paths = [write_image(folder / f"{number}.png", size) for number, size in enumerate(SOURCE_SIZES)]
    records = zip(paths, SOURCE_BOXES, CLASSES, strict=True)
    return gm.Dataset.from_records(records, ["a", "b", "c"], box_format="xyxy", pixels=True)


def first_batch(data, recipe=None, **options):
    with gm.Loader(data, recipe or gm.Letterbox(SIZE), **{"batch_size": 3, "device": "cpu"} | options) as loader:
        return next(loader.steps())


@pytest.fixture
def batch(data):
    return first_batch(data)


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


def in_library(batch, library):
    pytest.importorskip(library)
    return batch if library == "numpy" else getattr(batch, library)()


def pointer(array):
    if isinstance(array, np.ndarray):
        return array.ctypes.data
    if hasattr(array, "data_ptr"):
        return array.data_ptr()
    return array.unsafe_buffer_pointer() if hasattr(array, "unsafe_buffer_pointer") else array.data.ptr


def test_using_a_batch_imports_no_framework(data):
    program = f"""
import sys, gpumosaic as gm
data = gm.Dataset.from_records([({str(data.paths[0])!r}, [[0.5, 0.5, 0.2, 0.2]], [0])])
(batch,) = gm.Loader(data, gm.Letterbox(32), device="cpu")
repr(batch), batch.truth(5), batch.to_source(batch.boxes)
print(sorted({{"torch", "jax", "cupy"}} & sys.modules.keys()))
"""
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "[]"


@pytest.mark.parametrize("library", ["torch", "jax"])
@pytest.mark.parametrize(("dtype", "layout"), [("float32", "nchw"), ("float16", "nhwc"), ("uint8", "nchw")])
def test_frameworks_take_every_field_where_it_lies(data, library, dtype, layout):
    batch = first_batch(data, dtype=dtype, layout=layout)
    handed = in_library(batch, library)
    again = in_library(handed, library)
    for name in DEVICE_FIELDS:
        ours, theirs = getattr(batch, name), getattr(handed, name)
        assert isinstance(ours, np.ndarray)
        assert type(theirs).__module__.startswith(library)
        assert getattr(again, name) is theirs
        np.testing.assert_array_equal(np.asarray(theirs), ours)
        if (library, name) != ("jax", "indices"):
            assert (pointer(theirs), np.asarray(theirs).dtype) == (pointer(ours), ours.dtype)
    assert handed.host_counts is batch.host_counts


def test_jax_gets_indices_as_wide_as_it_allows(batch):
    jax = pytest.importorskip("jax")
    assert batch.jax().indices.dtype == np.int32
    with jax.enable_x64():
        assert pointer(batch.jax().indices) == pointer(batch.indices)


def test_a_batch_passes_from_one_framework_to_the_other(batch):
    assert pointer(in_library(in_library(batch, "torch"), "jax").torch().images) == pointer(batch.images)


def test_tensors_outlive_their_batch_and_loader(data, torch):
    images, expected = first_batch(data).torch().images, first_batch(data).images.copy()
    first_batch(data, gm.Darknet(size=SIZE))
    np.testing.assert_array_equal(images, expected)


@pytest.mark.parametrize("library", LIBRARIES)
def test_an_empty_batch_takes_every_hand_off(data, library):
    empty = in_library(first_batch(data, rank=1, world_size=2), library)
    assert tuple(empty.images.shape) == (0, 3, 60, 100)
    assert tuple(empty.truth(7).shape) == (0, 7, 6)
    assert tuple(empty.to_source(empty.boxes).shape) == (0, 1, 4)
    assert empty.to_source([]) == []
    if library != "numpy":
        pytest.importorskip("torch")
        assert empty.targets("torchvision") == ([], [])


def test_to_casts_the_images_and_not_the_labels(batch, torch):
    for moved in (batch.to(torch.bfloat16), batch.to("cpu", dtype=torch.bfloat16, non_blocking=True)):
        assert (moved.images.dtype, moved.boxes.dtype) == (torch.bfloat16, torch.float32)
    assert pointer(batch.to(torch.device("cpu")).images) == pointer(batch.images)


def test_to_moves_every_field_and_leaves_the_original(batch, torch):
    tensors = batch.torch()
    moved = tensors.to("meta")
    assert {getattr(moved, name).device.type for name in DEVICE_FIELDS} == {"meta"}
    assert tensors.images.device.type == "cpu"


def test_repr_says_what_and_where(batch):
    assert repr(batch) == "Batch(images=3, boxes=3, 100x60 float32 nchw, numpy on cpu)"
    assert repr(in_library(batch, "torch")) == "Batch(images=3, boxes=3, 100x60 float32 nchw, torch on cpu)"


def test_a_copy_of_a_batch_does_not_own_its_stream(batch):
    copied = copy.deepcopy(replace(batch, stream=object()))
    assert copied.stream is None
    np.testing.assert_array_equal(copied.boxes, batch.boxes)


@pytest.mark.parametrize("library", LIBRARIES)
@pytest.mark.parametrize(("max_boxes", "rows"), [(None, 2), (1, 1), (2, 2), (5, 5)])
def test_truth_is_darknets_rows_padded_with_zeros(data, batch, library, max_boxes, rows):
    expected = np.zeros((3, 5, 6), np.float32)
    expected[0, :2, :5] = [[0.3, 0.5, 0.4, 1 / 3, 2], [0.5, 0.5, 1, 0.5, 0]]
    expected[1, 0, :5] = [0.45, 2 / 3, 0.3, 2 / 3, 1]
    expected[[0, 0, 1], [0, 1, 0], 5] = data.track_ids
    handed = in_library(batch, library)
    truth = handed.truth(max_boxes)
    assert (type(truth), truth.dtype) == (type(handed.boxes), handed.boxes.dtype)
    np.testing.assert_allclose(np.asarray(truth), expected[:, :rows], rtol=0, atol=1e-6)


@pytest.mark.parametrize("max_boxes", [0, -1, 2.5])
def test_truth_refuses_a_senseless_cap(batch, max_boxes):
    with pytest.raises(ValueError, match="max_boxes must be a whole number"):
        batch.truth(max_boxes)


@pytest.mark.parametrize("library", LIBRARIES)
def test_torchvision_targets_are_pixel_corners_with_labels_from_one(batch, torch, library):
    images, targets = in_library(batch, library).targets("torchvision")
    assert [pointer(image) for image in images] == [pointer(image) for image in batch.images]
    assert [target["labels"].tolist() for target in targets] == [[3, 1], [2], []]
    for target, expected in zip(targets, SHOWN_BOXES, strict=True):
        assert target["labels"].dtype == torch.int64
        np.testing.assert_allclose(target["boxes"], np.reshape(expected, (-1, 4)), atol=1e-4)


def test_detr_targets_are_the_real_rows_with_labels_from_zero(batch, torch):
    inputs = batch.targets("detr")
    assert pointer(inputs["pixel_values"]) == pointer(batch.images)
    assert [target["class_labels"].tolist() for target in inputs["labels"]] == CLASSES
    assert inputs["labels"][0]["class_labels"].dtype == torch.int64
    np.testing.assert_allclose(inputs["labels"][1]["boxes"], [[0.45, 2 / 3, 0.3, 2 / 3]], atol=1e-6)


def test_targets_hold_float_planes_from_any_layout_and_dtype(data, batch, torch):
    other = first_batch(data, layout="nhwc", dtype="uint8")
    np.testing.assert_allclose(torch.stack(other.targets("torchvision")[0]), batch.images, atol=1 / 255)
    np.testing.assert_allclose(other.targets("detr")["pixel_values"], batch.images, atol=1 / 255)


def test_targets_and_truth_read_no_value_from_the_device(batch, torch):
    valueless = batch.to("meta")
    assert [len(target["boxes"]) for target in valueless.targets("torchvision")[1]] == [2, 1, 0]
    assert [len(target["boxes"]) for target in valueless.targets("detr")["labels"]] == [2, 1, 0]
    assert valueless.truth(4).device.type == valueless.to_source(valueless.boxes).device.type == "meta"


def test_an_unknown_form_is_refused_with_the_known_ones(batch, torch):
    with pytest.raises(ValueError, match="form must be 'torchvision' or 'detr', not 'yolo'"):
        batch.targets("yolo")


@pytest.mark.parametrize("library", LIBRARIES)
def test_a_batchs_own_boxes_map_back_to_the_labels(batch, library):
    handed = in_library(batch, library)
    mapped = handed.to_source(handed.boxes)
    assert (type(mapped), mapped.dtype) == (type(handed.boxes), handed.boxes.dtype)
    for image, expected in enumerate(SOURCE_BOXES):
        np.testing.assert_allclose(np.asarray(mapped)[image, : len(expected)], np.reshape(expected, (-1, 4)), atol=1e-3)


def test_a_list_of_pixel_corners_maps_back(batch):
    for mapped, expected in zip(batch.to_source(SHOWN_BOXES, "xyxy"), SOURCE_BOXES, strict=True):
        np.testing.assert_allclose(mapped, np.reshape(expected, (-1, 4)), atol=1e-3)


@pytest.mark.parametrize(
    ("box", "options"),
    [([30, 30, 40, 20], {"pixels": True}), ([0.1, 1 / 3, 0.5, 2 / 3], {"box_format": "xyxy", "pixels": False})],
)
def test_either_format_may_come_in_either_unit(batch, box, options):
    np.testing.assert_allclose(batch.to_source([[box], [], []], **options)[0], [[40, 20, 200, 100]], atol=1e-3)


def test_predictions_on_the_padding_are_clipped_to_the_image(batch):
    mapped = batch.to_source(np.tile([-9, -9, 200, 200], (3, 1, 1)), "xyxy")
    np.testing.assert_array_equal(mapped[:, 0], [[0, 0, *size] for size in SOURCE_SIZES])


def test_half_precision_predictions_are_mapped_in_float32(batch, torch):
    predictions = torch.full((3, 1, 4), 0.4, dtype=torch.bfloat16)
    assert torch.equal(batch.to_source(predictions), batch.to_source(predictions.float()))


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        (np.zeros((2, 5, 4)), r"must be \(3, K, 4\), not \(2, 5, 4\)"),
        (np.zeros((3, 4)), r"must be \(3, K, 4\)"),
        ([np.zeros((1, 4))], "must be 3, one entry for each image, not 1"),
        ([np.zeros((1, 6))] * 3, r"must be \(k, 4\), not \(1, 6\)"),
    ],
)
def test_predictions_of_another_shape_are_refused(batch, boxes, message):
    with pytest.raises(ValueError, match=message):
        batch.to_source(boxes)


def test_a_training_batch_cannot_be_mapped_back(data):
    batch = first_batch(data, gm.Darknet(size=64))
    with pytest.raises(ValueError, match=r"training batch.*gm\.Letterbox"):
        batch.to_source(batch.boxes)


def test_coco_annotations_come_back_with_their_ids(tmp_path):
    write_image(tmp_path / "a.png", (400, 120))
    annotation = {"id": 1, "image_id": 139, "category_id": 90, "bbox": [40, 20, 160, 80]}
    coco = {
        "images": [{"id": 139, "file_name": "a.png", "width": 400, "height": 120}],
        "categories": [{"id": 7, "name": "train"}, {"id": 90, "name": "toothbrush"}],
        "annotations": [annotation],
    }
    (tmp_path / "instances.json").write_text(json.dumps(coco))
    batch = first_batch(tmp_path / "instances.json")
    assert (batch.image_ids, batch.category_ids[batch.classes[0, 0]]) == ([139], 90)
    np.testing.assert_allclose(batch.to_source(batch.boxes), [[[40, 20, 200, 100]]], atol=1e-3)
