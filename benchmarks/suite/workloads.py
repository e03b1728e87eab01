"""Datasets of particular kinds, made from the photographs."""

from dataclasses import replace

import cv2
import numpy as np

from gpumosaic.bench.survey import LARGE_DATASET
from gpumosaic.datasets import Dataset
from gpumosaic.datasets.instances import starts_from_counts
from suite.part import Setting

DISTINCT_PICTURES = 8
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
