"""Validation through the loader gives what Ultralytics' own gives."""

import inspect
import json
import threading

import numpy as np
import pytest
import yaml
from ultralytics_runs import (
    KINDS,
    VALIDATION_IMAGES,
    objects_of,
    overlap,
    train,
    untrained,
    write_project,
)

# isort: split
import cv2
import torch
from ultralytics import YOLO
from ultralytics.models.yolo.detect import DetectionValidator

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.integrations.ultralytics import Validator
from gpumosaic.integrations.ultralytics.recipes import StockLetterbox
from gpumosaic.machine.threads import THREAD_PREFIX

# Wide, tall and square; larger and smaller than imgsz; several of one shape, which a batch's edge parts.
SIZES = [(1203, 707), (50, 91), (160, 160), (640, 480), (320, 240), (80, 60), (333, 500), (900, 101), (161, 159)]
SIZES += [(400, 300), (97, 1000)]


def object_row(kind, rng, left):
    """An object in the half of the image that begins at `left`."""
    centre, half = rng.uniform((0.2, 0.4), (0.3, 0.6)) + np.array([left, 0]), rng.uniform((0.12, 0.2), (0.18, 0.3))
    box, turns = [*centre, *2 * half], rng.uniform(0, 1) + np.linspace(0, 2 * np.pi, 7)[:-1]
    outline = centre + half * np.column_stack([np.cos(turns), np.sin(turns)])
    return {"segment": outline.ravel(), "pose": [*box, *outline[0], 2, *outline[3], 1]}.get(kind, box)


def turned_rectangle(rng, left, size):
    centre, sides = np.array([left + 0.25, 0.5]) * size, min(size) * np.array([0.3, 0.15])
    return (cv2.boxPoints((centre, sides, rng.uniform(0, 180))) / size).ravel()


def write_photographs(folder, kind):
    """A project whose validation images are noise, which shows any difference in resampling. The last has no label."""
    project, rng = write_project(folder, kind), np.random.default_rng(0)
    for index, size in enumerate(SIZES):
        cv2.imwrite(str(project / f"images/val/{index:02}.png"), rng.integers(0, 256, (*size[::-1], 3), np.uint8))
        rows = [turned_rectangle(rng, x, size) if kind == "obb" else object_row(kind, rng, x) for x in (0, 0.5)]
        lines = [" ".join(map(str, [label, *row])) for label, row in zip((2, index % 2), rows, strict=True)]
        (project / f"labels/val/{index:02}.txt").write_text("\n".join(lines) if size != SIZES[-1] else "")
    return project


def validate(project, ours=True, model=None, **arguments):
    """The validator, with the batches that its loader gave."""
    model = model or untrained(project)

    class Keeping(Validator if ours else model.task_map[model.task]["validator"]):
        def preprocess(self, batch):
            made.append(self)
            vars(self).setdefault("batches", []).append(dict(batch))
            return super().preprocess(batch)

    made, usual = [], {"imgsz": 160, "batch": 3, "device": "cpu", "plots": False, "project": str(project / "runs")}
    model.val(validator=Keeping, data=str(project / "data.yaml"), **usual | arguments)
    return made[0]


def assert_same_batches(ours, stock):
    masks = []
    for own, expected in zip(ours, stock, strict=True):
        assert own["img"].shape == expected["img"].shape
        # OpenCV's resize weighs in fixed point.
        assert (own["img"].int() - expected["img"]).abs().max() <= 1
        for key in ("im_file", "ori_shape"):
            assert own[key] == list(expected[key])
        if isinstance(expected["ratio_pad"][0][0], tuple):  # older RT-DETR validators have no use for the margins
            assert own["ratio_pad"] == list(expected["ratio_pad"])
        for image in range(len(own["img"])):
            objects, expected_objects = objects_of(own, image), objects_of(expected, image)
            assert objects.keys() == expected_objects.keys()
            if "masks" in objects:
                masks.append([objects.pop("masks").flatten(), expected_objects["masks"].flatten()])
            for key, values in objects.items():
                assert torch.allclose(values, expected_objects[key], atol=1e-4)
    if masks:  # Ultralytics cuts a polygon's points down to whole pixels
        assert overlap(*map(torch.cat, zip(*masks, strict=True))) > 0.97


@pytest.mark.parametrize(
    ("kind", "arguments"),
    [
        *((kind, {}) for kind in KINDS),
        ("detect", {"rect": False}),
        ("detect", {"classes": [0, 2]}),
        ("detect", {"single_cls": True, "split": "train"}),
        ("segment", {"overlap_mask": False, "mask_ratio": 2}),
    ],
)
def test_val_gets_the_batches_of_the_stock_loader(tmp_path, kind, arguments):
    project = write_photographs(tmp_path, kind)
    assert_same_batches(validate(project, **arguments).batches, validate(project, False, **arguments).batches)


@pytest.mark.parametrize("kind", ["detect", "obb", "rtdetr"])  # each has a batch size or shape of its own
def test_validation_in_training_gets_the_batches_of_the_stock_loader(tmp_path, kind):
    project = write_photographs(tmp_path, kind)
    ours, stock = train(project, imgsz=160, batch=2), train(project, None, imgsz=160, batch=2)
    assert_same_batches(ours.test_loader, stock.test_loader)
    assert list(ours.test_loader.sampler) == list(stock.test_loader.sampler)


@pytest.mark.parametrize("setting", ["rect", "stretch"])
def test_the_cuda_back_end_gives_the_same_validation_pixels(tmp_path, cuda, setting):
    data = gm.open_dataset(write_photographs(tmp_path, "detect") / "data.yaml", "val")
    recipe, options = StockLetterbox(160, **{setting: True}), {"batch_size": 4, "dtype": "uint8", "shrink": "linear"}
    with (
        gm.Loader(data, recipe, device=cuda, **options) as gpu,
        gm.Loader(data, recipe, device="cpu", **options) as cpu,
    ):
        for own, expected in zip(gpu, cpu, strict=True):
            assert np.abs(to_host(own.images).astype(int) - expected.images).max() <= 1  # rounding


@pytest.mark.parametrize("kind", ["detect", "pose"])
def test_saved_predictions_are_those_of_stock_validation(tmp_path, kind):
    project = write_project(tmp_path, kind)
    model = untrained(project)
    # With images of the size that they are shown at, the very same pixels give the very same predictions.
    for index, size in enumerate([(160, 100), (70, 160), (160, 160)]):
        noise = np.random.default_rng(index).integers(0, 256, (*size[::-1], 3), np.uint8)
        cv2.imwrite(str(project / f"images/val/{index:02}.png"), noise)
    saving = {"save_json": True, "save_txt": True, "conf": 1e-6, "max_det": 5}
    ours, stock = (validate(project, own, model, **saving).save_dir for own in (True, False))
    assert len(json.loads((ours / "predictions.json").read_text())) == 15
    for name in ("predictions.json", "labels/00.txt", "labels/01.txt"):
        assert (ours / name).read_text() == (stock / name).read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_a_split_without_labels_is_predicted_on(tmp_path, kind):
    project = write_project(tmp_path, kind)
    for file in project.glob("labels/val/*"):
        file.unlink()
    assert validate(project).seen == VALIDATION_IMAGES


def test_an_exported_model_gets_square_contiguous_batches(project):
    exported = YOLO(train(project).best).export(format="torchscript", imgsz=96)
    (batch,) = validate(project, model=YOLO(exported, task="detect"), imgsz=96).batches
    assert batch["img"].shape == (VALIDATION_IMAGES, 3, 96, 96) and batch["img"].is_contiguous()


def test_val_leaves_no_thread_and_no_file_behind(project):
    before = set(threading.enumerate())
    validator = validate(project)
    assert not [thread for thread in set(threading.enumerate()) - before if thread.name.startswith(THREAD_PREFIX)]
    assert validator.seen == VALIDATION_IMAGES and not list(project.rglob("*.cache"))


@pytest.mark.skipif(
    "update_labels" not in inspect.getsource(DetectionValidator),
    reason="this Ultralytics cannot report on such classes",
)
def test_classes_that_the_model_lacks_are_left_out_as_in_stock_validation(project):
    model = untrained(project)
    description = yaml.safe_load((project / "data.yaml").read_text())
    (project / "data.yaml").write_text(yaml.safe_dump(description | {"names": list("abcde")}))
    (project / "labels/val/01.txt").write_text("4 0.5 0.5 0.2 0.2\n1 0.3 0.3 0.2 0.2")
    ours, stock = (validate(project, own, model).batches[0]["cls"] for own in (True, False))
    assert ours.tolist() == stock.tolist()
