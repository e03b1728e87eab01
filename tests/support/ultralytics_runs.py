"""Tiny offline Ultralytics runs. Import this before Ultralytics, which reads its settings once."""

import os
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import cv2
import numpy as np
import pytest
import yaml

SETTINGS = tempfile.TemporaryDirectory(prefix="gpumosaic-ultralytics-")
os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_CONFIG_DIR=SETTINGS.name)
pytest.importorskip("ultralytics")

import matplotlib  # noqa: E402
from ultralytics import YOLO  # noqa: E402
from ultralytics.utils import USER_CONFIG_DIR  # noqa: E402

from gpumosaic.integrations.ultralytics import Trainer  # noqa: E402

# Without a font of this name Ultralytics fetches one, offline or not.
shutil.copy(Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), USER_CONFIG_DIR / "Arial.ttf")

TRAINING_IMAGES = 12
BOX = (0.4, 0.55, 0.5, 0.6)
NO_AUGMENTATION = dict.fromkeys(["mosaic", "translate", "scale", "hsv_h", "hsv_s", "hsv_v", "fliplr"], 0.0)
TINY_MODEL = {
    "nc": 3,
    "backbone": [[-1, 1, "Conv", [8, 3, 2]]] * 4,
    "head": [[[2, 3], 1, "Detect", ["nc"]]],
}


def write_project(folder, row="{label} {} {} {} {}", **description):
    """Write model.yaml and data.yaml. Image i holds one box of class i % 3, painted in that RGB channel."""
    for split, count in (("train", TRAINING_IMAGES), ("val", 2)):
        for kind in ("images", "labels"):
            (folder / kind / split).mkdir(parents=True)
        for index in range(count):
            image = np.zeros((60, 80, 3), np.uint8)
            image[15:51, 12:52, 2 - index % 3] = 255
            cv2.imwrite(str(folder / "images" / split / f"{index:02}.png"), image)
            (folder / "labels" / split / f"{index:02}.txt").write_text(row.format(*BOX, label=index % 3))
    description = {"train": "images/train", "val": "images/val", "names": ["red", "green", "blue"], **description}
    (folder / "data.yaml").write_text(yaml.safe_dump(description))
    (folder / "model.yaml").write_text(yaml.safe_dump(TINY_MODEL))
    return folder


class Recording(Trainer):
    """Keeps each batch as the loader gave it, by epoch."""

    def preprocess_batch(self, batch):
        vars(self).setdefault("batches", defaultdict(list))[self.epoch].append(dict(batch))
        return super().preprocess_batch(batch)


def train(folder, trainer=Recording, model="model.yaml", **arguments):
    """Train in a folder from `write_project`, and return the trainer."""
    defaults = {"epochs": 1, "imgsz": 64, "batch": 4, "close_mosaic": 0, "device": "cpu", "amp": False}
    defaults |= {"pretrained": False, "plots": False, "val": False, "project": str(folder / "runs")}
    yolo = YOLO(folder / model if (folder / model).exists() else model)
    yolo.train(data=str(folder / "data.yaml"), trainer=trainer, **defaults | arguments)
    return yolo.trainer


def image_numbers(batches):
    return [int(Path(file).stem) for batch in batches for file in batch["im_file"]]


def has_mosaics(batches):
    """Every source has one box, so two in an image come from two sources."""
    return any(len(batch["batch_idx"].unique()) < len(batch["batch_idx"]) for batch in batches)


def pixels(batches):
    return np.concatenate([batch["img"].numpy() for batch in batches])
