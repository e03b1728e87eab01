"""The arguments of `train` and the Trainer's own options, on a detector that real Ultralytics trains on the CPU."""

import re
from dataclasses import replace

import cv2
import numpy as np
import pytest
from ultralytics_runs import (
    NO_AUGMENTATION,
    TRAINING_IMAGES,
    Recording,
    Trainer,
    has_mosaics,
    image_numbers,
    pixels,
    stopped_at,
    train,
    write_project,
)

# isort: split
import torch
from ultralytics.data import utils as data_utils
from ultralytics.utils import DEFAULT_CFG_DICT

import gpumosaic as gm

CLOSING_RUN = {"epochs": 4, "close_mosaic": 2, "mixup": 0.5, "cutmix": 0.5}


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory):
    return train(write_project(tmp_path_factory.mktemp("whole-run")), **CLOSING_RUN)


def test_each_epoch_shows_every_image_once_in_a_new_order(whole_run):
    orders = [tuple(image_numbers(batches)) for batches in whole_run.batches.values()]
    assert len(set(orders)) == 4
    assert all(sorted(order) == list(range(TRAINING_IMAGES)) for order in orders)


def test_boxes_cover_the_paint_of_their_class(whole_run):
    checked = 0
    for batch in whole_run.batches[2] + whole_run.batches[3]:
        for image, label, box in zip(batch["batch_idx"], batch["cls"], batch["bboxes"] * 64, strict=True):
            channels = batch["img"][int(image)].int()
            painted = (channels[int(label)] - channels.min(dim=0).values > 20).nonzero().flip(1)
            low, high = painted.min(dim=0).values, painted.max(dim=0).values + 1
            assert torch.allclose(torch.cat([(low + high) / 2, high - low]), box, atol=2.5)  # edges blend
            checked += 1
    assert checked == 2 * TRAINING_IMAGES


def test_mosaic_batches_list_every_box_of_the_loaders_without_padding(whole_run):
    data = gm.open_dataset(whole_run.args.data)
    with gm.Loader(data, gm.Yolo(size=64, mixup=0.5, cutmix=0.5), batch_size=4, device="cpu") as loader:
        for padded, listed in zip(loader, whole_run.batches[0], strict=True):
            real = padded.classes >= 0
            assert np.array_equal(listed["batch_idx"], real.nonzero()[0])
            assert np.array_equal(listed["cls"][:, 0], padded.classes[real])
            assert np.array_equal(listed["bboxes"], padded.boxes[real])


def test_saved_weights_can_be_fine_tuned(project, whole_run):
    assert len(train(project, model=whole_run.best, pretrained=True).batches[0]) == 3


def test_arguments_and_subclass_options_reach_the_loader(project):
    class Unwindowed(Recording):
        window = None

    augmentation = {"mosaic": 0.9, "degrees": 5.0, "translate": 0.2, "scale": 0.3, "shear": 2.0, "perspective": 1e-4}
    augmentation |= {"hsv_h": 0.1, "hsv_s": 0.2, "hsv_v": 0.3, "fliplr": 0.4, "flipud": 0.6, "bgr": 0.7}
    augmentation |= {"mixup": 0.15, "cutmix": 0.25, "copy_paste": 0.35, "copy_paste_mode": "mixup"}
    loader = train(project, Unwindowed, imgsz=96, seed=7, **augmentation).train_loader.loader
    assert (loader.recipe, loader.seed, loader.window) == (gm.Yolo(size=96, **augmentation), 7, None)


def test_fraction_keeps_the_first_files_and_classes_keeps_their_numbers(project):
    (batch,) = train(project, fraction=0.5, classes=[0, 2], batch=16, mosaic=0.0).batches[0]
    numbers = image_numbers([batch])
    assert sorted(numbers) == [0, 1, 2, 3, 4, 5]
    labelled = {numbers[int(image)]: int(label) for image, label in zip(batch["batch_idx"], batch["cls"], strict=True)}
    assert labelled == {0: 0, 2: 2, 3: 0, 5: 2}


@pytest.mark.skipif(not hasattr(data_utils, "get_split_fraction"), reason="this Ultralytics takes only a share")
@pytest.mark.parametrize("fraction", [4, [4, 1.0]])
def test_fraction_may_be_a_count_or_a_list_by_split(project, fraction):
    assert sorted(image_numbers(train(project, fraction=fraction).batches[0])) == [0, 1, 2, 3]


@pytest.mark.skipif("cls_pw" not in DEFAULT_CFG_DICT, reason="this Ultralytics has no class weights")
def test_class_weights_follow_the_labels(project):
    weights = train(project, fraction=1 / 3, cls_pw=1.0).model.class_weights  # classes 0, 1, 2, 0
    assert weights.tolist() == pytest.approx([0.6, 1.2, 1.2])


def test_single_cls_makes_every_box_class_zero(project):
    batches = train(project, single_cls=True, mosaic=0.0).batches[0]
    assert torch.cat([batch["cls"] for batch in batches]).flatten().tolist() == [0] * TRAINING_IMAGES


def test_a_batch_without_boxes_trains(project):
    batches = train(project, classes=[0], fraction=0.25, batch=1, mosaic=0.0).batches[0]
    assert sorted(tuple(batch["bboxes"].shape) for batch in batches) == [(0, 4), (0, 4), (1, 4)]


def test_multi_scale_resizes_batches(project):
    sides = set()

    class Measuring(Trainer):
        def preprocess_batch(self, batch):
            batch = super().preprocess_batch(batch)
            sides.add(batch["img"].shape[-1])
            return batch

    train(project, Measuring, imgsz=128, batch=2, multi_scale=0.5)
    assert len(sides) > 1


def test_grey_datasets_train_on_one_channel(tmp_path):
    assert pixels(train(write_project(tmp_path, channels=1)).batches[0]).shape == (TRAINING_IMAGES, 1, 64, 64)


def test_automatic_batch_size_does_not_scan_with_the_stock_dataset(project):
    trainer = train(project, batch=-1)
    assert trainer.batch_size == 16  # Ultralytics' answer on a CPU
    assert sorted(image_numbers(trainer.batches[0])) == list(range(TRAINING_IMAGES))
    assert not (project / "labels/train.cache").exists()


@pytest.mark.skipif(not hasattr(Trainer, "_build_train_pipeline"), reason="this Ultralytics does not retry")
def test_out_of_memory_halves_the_batch_and_starts_again(project):
    class Cramped(Recording):
        def preprocess_batch(self, batch):
            if len(batch["img"]) > 2:
                raise torch.cuda.OutOfMemoryError("CUDA out of memory")
            return super().preprocess_batch(batch)

    batches = train(project, Cramped, epochs=2, close_mosaic=1).batches
    assert [len(batch["img"]) for batch in batches[0]] == [2] * 6
    assert sorted(image_numbers(batches[0])) == list(range(TRAINING_IMAGES))
    assert (has_mosaics(batches[0]), has_mosaics(batches[1])) == (True, False)


def test_ram_cache_on_the_cpu_decodes_each_image_once(project):
    assert train(project, cache="ram", epochs=3).train_loader.loader.stats.decodes == TRAINING_IMAGES


@pytest.mark.parametrize("hours", [None, 1e-12])  # the limit breaks off the first epoch
def test_the_log_ends_with_the_time_waited(project, log, hours):
    train(project, time=hours)
    assert re.fullmatch(r"gpumosaic: waited [\d.]+ s for data in [\d.]+ s of training \([\d.]+%\)", log.messages[-1])


def test_a_bad_label_is_named_in_the_log(project, log):
    (project / "labels/train/03.txt").write_text("7 0.5 0.5 0.2 0.2")
    assert 3 not in image_numbers(train(project).batches[0])
    assert "03.txt:1" in log.text


def test_a_list_of_folders_and_image_lists_is_one_training_set(tmp_path):
    project = write_project(tmp_path, train=["images/train", "more.txt"])
    (project / "more.txt").write_text("./images/val/00.png\n")
    assert len(train(project).train_loader.dataset) == TRAINING_IMAGES + 1


def test_an_error_closes_the_loader(project):
    with pytest.raises(RuntimeError, match="closed"):
        next(iter(stopped_at(0, project).train_loader))


def test_a_subclass_may_prepare_the_images_itself(project):
    brightest = []

    class Dividing(Trainer):
        def preprocess_batch(self, batch):
            batch["img"] = batch["img"].to(self.device).float() / 255
            brightest.append(float(batch["img"].max()))
            return batch

    train(project, Dividing, **NO_AUGMENTATION)
    assert brightest == [1.0] * 3


def test_a_turned_polygon_gets_a_tighter_box_than_its_hull(tmp_path):
    def areas(folder, row):
        project = write_project(tmp_path / folder, row=row)
        batches = train(project, **NO_AUGMENTATION | {"degrees": 45.0, "scale": 0.2}).batches[0]
        return torch.cat([batch["bboxes"][:, 2:].prod(dim=1) for batch in batches])

    diamonds, hulls = areas("diamonds", "0.5 0.3 0.7 0.5 0.5 0.7 0.3 0.5"), areas("hulls", "0.5 0.5 0.4 0.4")
    assert (diamonds < hulls).all()


@pytest.mark.parametrize("as_method", [True, False])
def test_weights_decide_how_often_an_image_comes(project, as_method):
    class OnlyRed(Recording):
        weights = (lambda self, data: data.classes == 0) if as_method else [1, 0, 0] * 4

    batches = train(project, OnlyRed).batches[0]
    assert sorted(image_numbers(batches)) == sorted([0, 3, 6, 9] * 3)
    assert not torch.cat([batch["cls"] for batch in batches]).any()


def test_depth_brightens_twelve_bit_images_for_training_and_validation(project):
    class TwelveBits(Recording):
        depth = 12

    for file in project.glob("images/*/*.png"):
        cv2.imwrite(str(file), (cv2.imread(str(file)) > 0).astype(np.uint16) * 4095)
    with pytest.raises(gm.DatasetError, match="depth"):
        train(project)
    trainer = train(project, TwelveBits, **NO_AUGMENTATION)
    assert pixels(trainer.batches[0]).max() == pixels(trainer.test_loader).max() == 255


def test_boxes_that_the_filter_always_drops_are_logged_once_and_a_subclass_can_keep_them(tmp_path, log):
    class Keeping(Recording):
        def build_recipe(self):
            return replace(super().build_recipe(), min_side=0.5)

    project = write_project(tmp_path, row="0.5 0.5 0.02 0.5")
    trainer = train(project, **NO_AUGMENTATION)
    trainer.get_dataloader(trainer.data["train"], rank=-1).close()
    assert log.text.count("12 of 12 boxes are too small or too thin") == 1
    assert sum(len(batch["cls"]) for batch in train(project, Keeping, **NO_AUGMENTATION).batches[0]) == TRAINING_IMAGES
