"""Real Ultralytics trains through the Trainer on the CPU."""

import logging
import re
import subprocess
import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace
from unittest import mock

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
    train,
    write_project,
)

# isort: split
import torch
from ultralytics import YOLO
from ultralytics.data import YOLODataset
from ultralytics.data import utils as data_utils
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils import DEFAULT_CFG_DICT, LOGGER

import gpumosaic as gm

CLOSING_RUN = {"epochs": 4, "close_mosaic": 2, "mixup": 0.5, "cutmix": 0.5}


@pytest.fixture
def project(tmp_path):
    return write_project(tmp_path)


@pytest.fixture
def log(caplog):
    LOGGER.addHandler(caplog.handler)  # Ultralytics' logger does not propagate
    caplog.set_level(logging.INFO, LOGGER.name)
    yield caplog
    LOGGER.removeHandler(caplog.handler)


@pytest.fixture(scope="module")
def whole_run(tmp_path_factory):
    return train(write_project(tmp_path_factory.mktemp("whole-run")), **CLOSING_RUN, plots=True, val=True)


class Interrupted(Exception):
    pass


def stopping_at(epoch):
    class Stopping(Recording):
        def preprocess_batch(self, batch):
            if self.epoch == epoch:
                raise Interrupted(self)
            return super().preprocess_batch(batch)

    return Stopping


def make_trainer(project, model="model.yaml", **arguments):
    places = {"model": model, "data": str(project / "data.yaml"), "project": str(project), "device": "cpu"}
    return Trainer(overrides=places | arguments)


def loader_options(project, device, gpu_cache=False, **arguments):
    """What the loader would be asked for on a device that need not exist."""
    trainer = make_trainer(project, **arguments)
    trainer.device, trainer.gpu_cache = torch.device(device), gpu_cache
    with mock.patch("gpumosaic.integrations.ultralytics.trainer.TrainLoader") as loader:
        trainer.get_dataloader(trainer.data["train"], rank=-1)
    return loader.call_args.kwargs


def test_each_epoch_shows_every_image_once_in_a_new_order(whole_run):
    orders = [tuple(image_numbers(batches)) for batches in whole_run.batches.values()]
    assert len(set(orders)) == 4
    assert all(sorted(order) == list(range(TRAINING_IMAGES)) for order in orders)


def test_mosaic_closes_for_the_last_epochs(whole_run):
    assert [has_mosaics(batches) for batches in whole_run.batches.values()] == [True, True, False, False]


def test_plots_and_weights_are_written(whole_run):
    for name in ("labels.jpg", "train_batch0.jpg", "results.png", "weights/best.pt"):
        assert (whole_run.save_dir / name).stat().st_size


def test_validation_keeps_the_stock_loader(whole_run):
    assert isinstance(whole_run.test_loader.dataset, YOLODataset)
    assert "metrics/mAP50-95(B)" in whole_run.metrics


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


@pytest.mark.parametrize("epoch", [1, 3])  # before and after the mosaic closes
def test_resume_goes_on_with_the_batches_of_an_unbroken_run(project, whole_run, epoch):
    with pytest.raises(Interrupted) as stop:
        train(project, stopping_at(epoch), **CLOSING_RUN)
    model = YOLO(stop.value.args[0].last)
    model.train(resume=True, trainer=Recording)
    assert list(model.trainer.batches) == list(range(epoch, 4))
    for number, batches in model.trainer.batches.items():
        assert np.array_equal(pixels(batches), pixels(whole_run.batches[number]))


def test_saved_weights_can_be_fine_tuned(project, whole_run):
    assert len(train(project, model=whole_run.best, pretrained=True).batches[0]) == 3


def test_an_error_closes_the_loader(project):
    with pytest.raises(Interrupted) as stop:
        train(project, stopping_at(0))
    with pytest.raises(RuntimeError, match="closed"):
        next(iter(stop.value.args[0].train_loader))


def test_unaugmented_batches_are_the_stock_loaders(project):
    class Stock(DetectionTrainer):
        def preprocess_batch(self, batch):
            raise Interrupted(batch)

    settings = {"batch": TRAINING_IMAGES, "imgsz": 160, **NO_AUGMENTATION}
    (ours,) = train(project, **settings).batches[0]
    with pytest.raises(Interrupted) as stop:
        train(project, Stock, **settings)
    stock = stop.value.args[0]
    order = [stock["im_file"].index(file) for file in ours["im_file"]]
    for key in ("img", "bboxes", "cls", "batch_idx"):
        assert (ours[key].dtype, ours[key].shape) == (stock[key].dtype, stock[key].shape)
    assert torch.equal(ours["cls"], stock["cls"][order])
    assert torch.allclose(ours["bboxes"], stock["bboxes"][order], atol=1e-5)
    assert (ours["img"].float() - stock["img"][order]).abs().mean() < 0.5


def test_arguments_and_subclass_options_reach_the_loader(project):
    class Unwindowed(Recording):
        window = None

    augmentation = {"mosaic": 0.9, "degrees": 5.0, "translate": 0.2, "scale": 0.3, "shear": 2.0, "perspective": 1e-4}
    augmentation |= {"hsv_h": 0.1, "hsv_s": 0.2, "hsv_v": 0.3, "fliplr": 0.4, "flipud": 0.6, "bgr": 0.7}
    augmentation |= {"mixup": 0.15, "cutmix": 0.25}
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


@pytest.mark.parametrize(
    ("device", "cache", "offered", "expected", "warns"),
    [
        ("cuda:1", "ram", False, False, True),
        ("cuda:1", True, False, False, True),
        ("cuda:1", False, False, False, False),
        ("cuda:1", False, "2GiB", "2GiB", False),
        ("cuda:1", "ram", "2GiB", "2GiB", False),
        ("cpu", "disk", False, False, True),
        ("cpu", False, "2GiB", False, False),
        ("mps", "ram", False, True, False),
    ],
)
def test_only_offered_gpu_memory_is_used_as_cache(project, log, device, cache, offered, expected, warns):
    options = loader_options(project, device, gpu_cache=offered, cache=cache)
    assert (options["device"], options["cache"]) == (device.replace("mps", "cpu"), expected)
    assert ("applies to validation only" in log.text) == warns


@pytest.mark.parametrize("deterministic", [True, False])
def test_the_loader_is_as_deterministic_as_the_run(project, deterministic):
    assert loader_options(project, "cuda:0", deterministic=deterministic)["deterministic"] == deterministic


@pytest.mark.parametrize("hours", [None, 1e-12])  # the limit breaks off the first epoch
def test_the_log_ends_with_the_time_waited(project, log, hours):
    train(project, time=hours)
    assert re.fullmatch(r"gpumosaic: waited [\d.]+ s for data in [\d.]+ s of training \([\d.]+%\)", log.messages[-1])
    assert "polygon" not in log.text


def test_polygons_train_as_their_bounding_boxes_and_the_log_says_so(tmp_path, log):
    labels = train(write_project(tmp_path, row="{label} 0.2 0.3 0.8 0.3 0.5 0.7")).train_loader.dataset.labels
    assert labels[0]["bboxes"] == pytest.approx(np.array([[0.5, 0.5, 0.6, 0.4]]))
    assert "polygon labels train as their bounding boxes" in log.text


def test_a_bad_label_is_named_in_the_log(project, log):
    (project / "labels/train/03.txt").write_text("7 0.5 0.5 0.2 0.2")
    assert 3 not in image_numbers(train(project).batches[0])
    assert "03.txt:1" in log.text


def test_a_list_of_folders_and_image_lists_is_one_training_set(tmp_path):
    project = write_project(tmp_path, train=["images/train", "more.txt"])
    (project / "more.txt").write_text("./images/val/00.png\n")
    assert len(train(project).train_loader.dataset) == TRAINING_IMAGES + 1


@pytest.mark.parametrize(
    ("arguments", "named"),
    [
        ({"model": "yolo11n-seg.yaml"}, "task=segment"),
        ({"model": "yolo11n-pose.yaml"}, "task=pose"),
        ({"model": "yolo11n-obb.yaml"}, "task=obb"),
        ({"model": "yolo11n-cls.yaml"}, "task=classify"),
        ({"rect": True, "copy_paste": 0.1}, "(?s)rect=True.*copy_paste=0.1"),
        ({"augmentations": [object()]}, "Albumentations transforms"),
    ],
)
def test_what_is_not_supported_is_refused_by_name_before_anything_is_written(project, arguments, named):
    with pytest.raises(ValueError, match=named):
        train(project, **arguments)
    assert not (project / "runs").exists()


@pytest.mark.parametrize(
    ("model", "named"),
    [("rtdetr-l.yaml", "RT-DETR"), ("yolov8n-worldv2.yaml", "YOLO-World"), ("yoloe-11n.yaml", "YOLOE")],
)
def test_detectors_with_batches_of_their_own_are_refused(project, model, named):
    with pytest.raises(ValueError, match=named):
        make_trainer(project, model).train()


def test_multispectral_images_are_refused(tmp_path):
    with pytest.raises(ValueError, match="channels: 10"):
        train(write_project(tmp_path, channels=10))


def test_the_log_says_that_installed_albumentations_is_not_run(project, monkeypatch, log):
    installed = SimpleNamespace(__spec__=ModuleSpec("albumentations", None))
    monkeypatch.setitem(sys.modules, "albumentations", installed)
    assert train(project).batches[0]
    assert "Albumentations is installed" in log.text


def test_without_ultralytics_the_import_says_what_to_install():
    program = "import sys; sys.modules['ultralytics'] = None; import gpumosaic.integrations.ultralytics"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install ultralytics" in result.stderr
