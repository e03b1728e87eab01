"""Tiny offline Ultralytics runs. Import this before Ultralytics, which reads its settings once."""

import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path
from unittest import mock

import cv2
import numpy as np
import pytest
import yaml

SETTINGS = tempfile.TemporaryDirectory(prefix="gpumosaic-ultralytics-")
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=SETTINGS.name)
pytest.importorskip("ultralytics")

import matplotlib  # noqa: E402
import torch  # noqa: E402
from ultralytics import RTDETR, YOLO, __version__  # noqa: E402
from ultralytics.utils import USER_CONFIG_DIR  # noqa: E402

from gpumosaic.integrations.ultralytics import Trainer  # noqa: E402

# Without a font of this name Ultralytics fetches one, offline or not.
shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf")

TRAINING_IMAGES, VALIDATION_IMAGES = 12, 3
NO_AUGMENTATION = dict.fromkeys(["mosaic", "translate", "scale", "hsv_h", "hsv_s", "hsv_v", "fliplr"], 0.0)
# What follows the class in each kind's rows, for one painted rectangle. Its keypoints are left and right of the middle.
BOX, CORNERS = "0.4 0.55 0.5 0.6", "0.15 0.25 0.65 0.25 0.65 0.85 0.15 0.85"
ROWS = {"detect": BOX, "segment": CORNERS, "pose": f"{BOX} 0.2 0.55 2 0.6 0.55 1", "obb": CORNERS, "rtdetr": BOX}
KINDS = list(ROWS)
HEADS = {
    "detect": ["Detect", ["nc"]],
    "segment": ["Segment26", ["nc", 8, 8]],  # YOLO26's, whose loss also reads class maps
    "pose": ["Pose", ["nc", "kpt_shape"]],
    "obb": ["OBB", ["nc", 1]],
    "rtdetr": ["RTDETRDecoder", ["nc", 16, 10, 2, 2, 1, 16]],
}
# Decoders differ in how they spread subsampled colour at a sharp edge.
FULL_COLOUR = {".jpg": [cv2.IMWRITE_JPEG_SAMPLING_FACTOR, cv2.IMWRITE_JPEG_SAMPLING_FACTOR_444]}
IS_FIRST_RELEASE = __version__ == "8.4.0"
KEYPOINTS = {"kpt_shape": [2, 3], "flip_idx": [1, 0]}


def write_project(folder, kind="detect", row=None, suffix=".png", **description):
    """Write model.yaml and data.yaml. Image i holds one object of class i % 3, painted in that RGB channel."""
    for split, count in (("train", TRAINING_IMAGES), ("val", VALIDATION_IMAGES)):
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for index in range(count):
            image = np.zeros((60, 80, 3), np.uint8)
            image[15:51, 12:52, 2 - index % 3] = 255
            cv2.imwrite(str(folder / "images" / split / f"{index:02}{suffix}"), image, FULL_COLOUR.get(suffix, []))
            (folder / "labels" / split / f"{index:02}.txt").write_text(f"{index % 3} {row or ROWS[kind]}")
    keypoints = KEYPOINTS if kind == "pose" else {}
    usual = {"train": "images/train", "val": "images/val", "names": ["red", "green", "blue"]}
    (folder / "data.yaml").write_text(yaml.safe_dump(usual | keypoints | description))
    model = {"nc": 3, "backbone": [[-1, 1, "Conv", [8, 3, 2]]] * 5, "head": [[[2, 3, 4], 1, *HEADS[kind]]]}
    (folder / "model.yaml").write_text(yaml.safe_dump(model | keypoints))
    return folder


class Recording(Trainer):
    """Keeps each batch as the loader gave it, by epoch."""

    def preprocess_batch(self, batch):
        vars(self).setdefault("batches", defaultdict(list))[self.epoch].append(dict(batch))
        return super().preprocess_batch(batch)


class OnTwoProcesses(Recording):
    """Launched as for two GPUs, on the CPU. Each rank saves what it was fed."""

    def __init__(self, *args, **kwargs):
        super().__init__(*args, **kwargs)
        self.world_size, self.ddp = 2, "LOCAL_RANK" not in os.environ

    def _setup_ddp(self):
        torch.distributed.init_process_group("gloo")

    def final_eval(self):
        """Under DDP, Ultralytics loads the best weights onto a GPU whatever the device."""

    def _do_train(self):
        wrapper = torch.nn.parallel.DistributedDataParallel
        wrap = wrapper.__init__
        with mock.patch.object(wrapper, "__init__", lambda *args, device_ids, **options: wrap(*args, **options)):
            super()._do_train()
        fed = dict(self.batches), list(self.test_loader), self.test_loader.sampler
        torch.save(fed, self.save_dir / f"rank-{os.environ['RANK']}.pt")


class Interrupted(Exception):
    pass


def stopped_at(epoch, folder, trainer=Recording, **arguments):
    """The trainer of a run that was broken off as that epoch began."""

    class Stopping(trainer):
        def preprocess_batch(self, batch):
            if self.epoch == epoch:
                raise Interrupted(self)
            return super().preprocess_batch(batch)

    with pytest.raises(Interrupted) as stop:
        train(folder, Stopping, **arguments)
    return stop.value.args[0]


def tiny_run(folder):
    """The arguments of `train` for a folder from `write_project`."""
    places = {"data": str(folder / "data.yaml"), "project": str(folder / "runs"), "device": "cpu"}
    sizes = {"epochs": 1, "imgsz": 64, "batch": 4, "close_mosaic": 0}
    return places | sizes | dict.fromkeys(["amp", "pretrained", "plots", "val"], False)


def untrained(folder):
    """The model of a folder from `write_project`."""
    file = folder / "model.yaml"
    return (RTDETR if "RTDETR" in file.read_text() else YOLO)(str(file))


def make_trainer(folder, trainer=Trainer, **arguments):
    """One that has its model, and has not begun."""
    made = trainer(overrides=tiny_run(folder) | {"model": str(folder / "model.yaml")} | arguments)
    made.setup_model()
    return made


def train(folder, trainer=Recording, model=None, **arguments):
    """Train in a folder from `write_project`, and return the trainer."""
    yolo = YOLO(model) if model else untrained(folder)
    yolo.train(trainer=trainer, **tiny_run(folder) | arguments)
    return yolo.trainer


def image_numbers(batches):
    return [int(Path(file).stem) for batch in batches for file in batch["im_file"]]


def has_mosaics(batches):
    """Every source has one box, so two in an image come from two sources."""
    return any(len(batch["batch_idx"].unique()) < len(batch["batch_idx"]) for batch in batches)


def objects_of(batch, image):
    """One image's labels, with its objects in the order of their classes and each mask as a plane."""
    rows = (batch["batch_idx"] == image).nonzero()[:, 0]
    labels = {key: batch[key][rows] for key in ("cls", "bboxes", "keypoints") if key in batch}
    if "masks" in batch:
        numbers = (rows - rows[:1] + 1)[:, None, None]
        is_map = len(batch["masks"]) != len(batch["cls"]) or batch["masks"].max() > 1
        labels["masks"] = batch["masks"][image] == numbers if is_map else batch["masks"][rows].bool()
    order = labels["cls"][:, 0].argsort(stable=True)
    return {key: values[order] for key, values in labels.items()}


def overlap(first, second):
    return float((first & second).sum() / (first | second).sum())


def pixels(batches):
    return np.concatenate([batch["img"].cpu().numpy() for batch in batches])
