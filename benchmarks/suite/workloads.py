"""Datasets of particular kinds, made from the photographs."""

from dataclasses import replace

import cv2
import numpy as np

import gpumosaic as gm
from gpumosaic.bench.survey import LARGE_DATASET
from gpumosaic.datasets import Dataset, open_dataset
from gpumosaic.datasets.instances import starts_from_counts
from gpumosaic.errors import DatasetError
from suite.part import CannotRun, Setting

DISTINCT_PICTURES = 8
KEYPOINTS = 17
GRAIN = 3  # levels of noise, without which an enlarged photograph would decode far faster than a real one


def repeated(data: Dataset, count: int = LARGE_DATASET) -> Dataset:
    """The loader takes each entry for another image, and decodes it anew."""
    return data.subset(np.resize(np.arange(len(data)), count))


def rewritten(setting: Setting, size: tuple[int, int] | None, suffix: str = ".jpg") -> list[tuple]:
    """Records of a few of the photographs, saved in another size or format."""
    records = []
    for index in range(DISTINCT_PICTURES):
        sample = setting.photos.data[index]
        picture = cv2.imread(sample.path)
        if size:
            picture = cv2.resize(picture, size)
            grain = cv2.randn(np.empty(size[::-1], np.int8), 0, GRAIN)
            picture = cv2.add(picture, cv2.merge([grain] * 3), dtype=cv2.CV_8U)
        path = setting.work / f"{index}-{picture.shape[1]}{suffix}"
        cv2.imwrite(str(path), picture, [cv2.IMWRITE_JPEG_QUALITY, 90] if suffix == ".jpg" else [])
        records.append((path, sample.boxes, sample.classes))
    return records


def dataset_of(setting: Setting, records: list[tuple]) -> Dataset:
    return Dataset.from_records(records, setting.photos.data.names, unlabelled=True)


def with_box_counts(data: Dataset, counts: np.ndarray) -> Dataset:
    """The same images, with this many small random boxes each."""
    total = int(counts.sum())
    boxes = np.random.default_rng(0).uniform([0.1, 0.1, 0.03, 0.03], [0.9, 0.9, 0.2, 0.2], (total, 4))
    ids = np.zeros(total, np.int32)
    return replace(
        data, box_starts=starts_from_counts(counts), boxes=boxes.astype(np.float32), classes=ids, track_ids=ids
    )


def every_effect(p: float) -> list:
    kinds = ["Blur", "MedianBlur", "MotionBlur", "Grey", "Clahe", "Gamma", "BrightnessContrast", "Noise"]
    return [getattr(gm.effects, kind)(p) for kind in kinds]


def with_task(setting: Setting, task: str) -> Dataset:
    """The photographs with their own polygons, or with keypoints spread at random over each box."""
    data = setting.photos.data
    if task == "pose":
        offsets = np.random.default_rng(0).uniform(-0.5, 0.5, (len(data.boxes), KEYPOINTS, 2))
        points = data.boxes[:, None, :2] + offsets * data.boxes[:, None, 2:]
        keypoints = np.insert(points, 2, 2, axis=2).astype(np.float32)
        return replace(data, task=task, keypoints=keypoints, flip_idx=tuple(range(KEYPOINTS)))
    try:
        return repeated(open_dataset(setting.source, task=task), len(data))
    except DatasetError as error:
        raise CannotRun(f"it needs photographs with polygons ({error})") from None
