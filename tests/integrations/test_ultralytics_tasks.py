"""Every task, and RT-DETR, trains through the one Trainer."""

from unittest import mock

import numpy as np
import pytest
from ultralytics_runs import (
    IS_FIRST_RELEASE,
    KINDS,
    NO_AUGMENTATION,
    TRAINING_IMAGES,
    Interrupted,
    Recording,
    has_mosaics,
    image_numbers,
    make_trainer,
    objects_of,
    overlap,
    pixels,
    stopped_at,
    train,
    untrained,
    write_project,
)

# isort: split
import cv2
import torch
from ultralytics import YOLO
from ultralytics.data import BaseDataset
from ultralytics.models.yolo.segment import SegmentationTrainer

import gpumosaic as gm

CLOSING_RUN = {"epochs": 3, "close_mosaic": 2, "mixup": 0.5, "copy_paste": 0.5, "val": True}


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def whole_run(kind, tmp_path_factory):
    # Stock validation's plots of curves take seconds, and show nothing of the loader.
    with (
        mock.patch.object(BaseDataset, "get_img_files", autospec=False, side_effect=AssertionError("a stock dataset")),
        mock.patch("ultralytics.utils.metrics.plot_mc_curve"),
        mock.patch("ultralytics.utils.metrics.plot_pr_curve"),
        mock.patch("ultralytics.utils.metrics.ConfusionMatrix.plot"),
        mock.patch("ultralytics.engine.trainer.plot_results"),
    ):
        return train(write_project(tmp_path_factory.mktemp(kind), kind), **CLOSING_RUN, plots=True)


def test_the_run_builds_on_the_stock_classes_of_its_model(whole_run, kind):
    model = YOLO(whole_run.best)
    stock = model.task_map[model.task]
    assert isinstance(whole_run, stock["trainer"])
    assert type(whole_run.validator) is stock["validator"]
    assert type(model.model) is stock["model"]
    assert model.task == kind.replace("rtdetr", "detect")


def test_mosaic_closes_for_the_last_epochs(whole_run):
    assert [has_mosaics(batches) for batches in whole_run.batches.values()] == [True, False, False]


def test_each_epoch_is_validated_and_the_dataset_is_left_as_it_was(whole_run):
    header, *epochs = (line.split(",") for line in whole_run.csv.read_text().splitlines())
    losses = [float(row[header.index("val/cls_loss")]) for row in epochs]
    assert len(losses) == 3 and min(losses) > 0
    assert not list(whole_run.data["path"].rglob("*.cache"))


def test_batches_and_labels_are_plotted(whole_run):
    for name in ("labels.jpg", "train_batch0.jpg", "val_batch0_labels.jpg", "val_batch0_pred.jpg"):
        assert (whole_run.save_dir / name).stat().st_size


def test_resume_goes_on_with_the_batches_of_an_unbroken_run(tmp_path, whole_run, kind):
    epoch = 1 + KINDS.index(kind) % 2  # as the mosaic closes, or after
    model = YOLO(stopped_at(epoch, write_project(tmp_path, kind), **CLOSING_RUN).last)
    model.train(resume=True, trainer=Recording)
    assert list(model.trainer.batches) == list(range(epoch, 3))
    for number, batches in model.trainer.batches.items():
        assert np.array_equal(pixels(batches), pixels(whole_run.batches[number]))


def first_stock_batch(project, **arguments):
    model = untrained(project)

    class Stock(model.task_map[model.task]["trainer"]):
        def preprocess_batch(self, batch):
            raise Interrupted(batch)

    with pytest.raises(Interrupted) as stop:
        train(project, Stock, **arguments)
    return stop.value.args[0]


@pytest.mark.parametrize("rect", [False, True])
def test_mirrored_batches_are_the_stock_loaders(tmp_path, kind, rect):
    project = write_project(tmp_path, kind)
    settings = NO_AUGMENTATION | {"fliplr": 1.0, "batch": TRAINING_IMAGES, "imgsz": 160, "rect": rect}
    (ours,), stock = train(project, **settings).batches[0], first_stock_batch(project, **settings)
    assert ours["img"].shape[2:] == ((128, 160) if rect and kind != "rtdetr" else (160, 160))
    for key in ours.keys() - {"im_file", "resized_shape", "masks"}:
        assert (ours[key].dtype, ours[key].shape) == (stock[key].dtype, stock[key].shape)
    for image, file in enumerate(ours["im_file"]):
        twin = stock["im_file"].index(file)
        assert (ours["img"][image].float() - stock["img"][twin]).abs().mean() < 0.5
        own, expected = objects_of(ours, image), objects_of(stock, twin)
        assert own.keys() == expected.keys()
        if kind == "segment":
            assert torch.equal(own.pop("masks"), expected["masks"])
        for key, values in own.items():
            assert torch.allclose(values, expected[key], atol=1e-5)


@pytest.mark.parametrize(("mask_ratio", "overlap_mask"), [(4, True), (1, True), (2, False)])
def test_masks_cover_the_paint_of_their_class(tmp_path, mask_ratio, overlap_mask):
    settings = {"mask_ratio": mask_ratio, "overlap_mask": overlap_mask, "hsv_h": 0.0, "hsv_s": 0.0, "hsv_v": 0.0}
    batches = train(write_project(tmp_path, "segment"), imgsz=256, degrees=30.0, **settings).batches[0]
    assert has_mosaics(batches)
    side = 256 // mask_ratio
    for batch in batches:
        assert batch["masks"].shape == (4 if overlap_mask else len(batch["cls"]), side, side)
        for image, picture in enumerate(torch.nn.functional.avg_pool2d(batch["img"].float(), mask_ratio)):
            objects = objects_of(batch, image)
            for label in objects["cls"].unique():
                masks = objects["masks"][objects["cls"][:, 0] == label].any(dim=0)
                painted = picture[int(label)] - picture.min(dim=0).values > 127
                assert (masks != painted).float().mean() < 0.02  # the cells along the edges
                assert (batch["sem_masks"][image][masks] == label).all()
                assert masks.sum() < 0.05 * side**2 or overlap(masks, painted) > 0.9


def test_copy_paste_adds_mirrored_objects(tmp_path):
    project = write_project(tmp_path, "segment", row="0.1 0.2 0.3 0.2 0.3 0.8 0.1 0.8")
    for batch in train(project, copy_paste=1.0, **NO_AUGMENTATION).batches[0]:
        assert batch["bboxes"][:, 0].view(4, 2).sort().values.tolist() == [pytest.approx([0.2, 0.8])] * 4


def test_rect_batches_take_the_shape_of_their_images_and_come_in_a_new_order(project):
    for index in range(0, TRAINING_IMAGES, 2):
        cv2.imwrite(str(project / f"images/train/{index:02}.png"), np.zeros((80, 40, 3), np.uint8))
    epochs = train(project, rect=True, imgsz=128, batch=2, epochs=2).batches.values()
    assert len({tuple(image_numbers(batches)) for batches in epochs}) == 2
    for batches in epochs:
        assert sorted(image_numbers(batches)) == list(range(TRAINING_IMAGES))
        shapes = {(number % 2, batch["img"].shape[2:]) for batch in batches for number in image_numbers([batch])}
        assert shapes == {(0, (128, 64)), (1, (96, 128))}


def test_batches_without_objects_train(tmp_path, kind):
    if kind == "segment" and IS_FIRST_RELEASE:
        pytest.skip("this Ultralytics' YOLO26 loss fails on them")
    batches = train(write_project(tmp_path, kind), classes=[2], fraction=0.5, batch=2, mosaic=0.0, seed=1).batches[0]
    assert min(len(batch["cls"]) for batch in batches) == 0


def test_poses_without_flip_idx_are_not_mirrored(tmp_path, log):
    project = write_project(tmp_path, "pose", flip_idx=[])
    batches = train(project, **NO_AUGMENTATION | {"fliplr": 1.0}).batches[0]
    assert torch.allclose(batches[0]["keypoints"][..., 0], torch.tensor([0.2, 0.6]))
    assert "no flip_idx" in log.text


def test_a_trainer_made_by_hand_finds_its_task(tmp_path):
    assert isinstance(make_trainer(write_project(tmp_path, "segment")), SegmentationTrainer)


def test_stretched_mosaics_fill_their_quarters_and_keep_their_boxes_on_the_paint(tmp_path):
    data = gm.open_dataset(write_project(tmp_path) / "data.yaml")
    recipe = gm.Yolo(size=(96, 64), stretch=True, **NO_AUGMENTATION | {"mosaic": 1.0})
    with gm.Loader(data, recipe, batch_size=TRAINING_IMAGES, device="cpu", dtype="uint8") as loader:
        batch = next(iter(loader))
    assert not (batch.images == 114).all(axis=1).any()  # tiles as large as the output leave no canvas in view
    for image, boxes in zip(batch.images, batch.boxes, strict=True):
        covered = np.zeros((64, 96), bool)
        for x, y, width, height in boxes * (96, 64, 96, 64):
            covered[round(y - height / 2) : round(y + height / 2), round(x - width / 2) : round(x + width / 2)] = True
        assert not (covered & (image.max(axis=0) < 64)).any()
    assert batch.host_counts.sum() > TRAINING_IMAGES
