"""A small generated dataset of shapes, for trying the library without data of one's own."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

NAMES = ("circle", "square", "triangle")
_SIZES = ((640, 480), (640, 427), (480, 640), (612, 612), (500, 375), (640, 360), (427, 640), (720, 540))
_LONGEST_SIDE = 720
_GRID = 3  # a shape keeps to its cell, so none hides another
_GRAIN = 7  # levels of noise; at this quality the files are as large as photographs
_JPEG_QUALITY = 90
_VAL_SHARE = 4


def write_shapes(folder: str | os.PathLike[str], count: int = 64, seed: int = 0) -> Path:
    """Write `count` training images, a quarter as many for validation, and their labels. Return the data.yaml."""
    if count < 1:
        raise ValueError(f"count must be at least 1, not {count}")
    root = Path(folder)
    random = np.random.default_rng(seed)
    noise = random.normal(0, _GRAIN, (_LONGEST_SIDE + 64, _LONGEST_SIDE + 64, 1)).astype(np.int16).repeat(3, axis=2)
    for split, images in (("train", count), ("val", max(count // _VAL_SHARE, 1))):
        for kind in ("images", "labels"):
            (root / kind / split).mkdir(parents=True, exist_ok=True)
        for index in range(images):
            picture, rows = _draw_picture(random, noise)
            _, jpeg = cv2.imencode(".jpg", picture, [cv2.IMWRITE_JPEG_QUALITY, _JPEG_QUALITY])
            (root / "images" / split / f"{index:06}.jpg").write_bytes(jpeg.tobytes())
            (root / "labels" / split / f"{index:06}.txt").write_text("".join(rows), encoding="utf-8")
    description = root / "data.yaml"
    description.write_text(f"train: images/train\nval: images/val\nnames: [{', '.join(NAMES)}]\n", encoding="utf-8")
    return description


@contextmanager
def demo_dataset(count: int = 64, seed: int = 0) -> Iterator[Path]:
    """The data.yaml of a shapes dataset that lasts as long as the `with` block."""
    with tempfile.TemporaryDirectory(prefix="gpumosaic-shapes-") as folder:
        yield write_shapes(folder, count, seed)


def _draw_picture(random: np.random.Generator, noise: np.ndarray) -> tuple[np.ndarray, list[str]]:
    width, height = _SIZES[random.integers(len(_SIZES))]
    picture = cv2.resize(random.integers(20, 110, (6, 8, 3), np.uint8), (width, height))
    cell_size = np.array([width, height]) // _GRID
    rows = []
    for cell in random.permutation(_GRID * _GRID)[: random.integers(2, 8)]:
        class_ = int(random.integers(len(NAMES)))
        side = int(cell_size.min() * random.uniform(0.3, 0.95))
        left, top = cell_size * divmod(cell, _GRID) + random.integers(0, cell_size - side)
        mask = _shape_mask(NAMES[class_], side)
        picture[top : top + side, left : left + side][mask] = random.permutation([240, *random.integers(60, 240, 2)])
        box = np.array([left + side / 2, top + side / 2, side, side]) / [width, height, width, height]
        rows.append(f"{class_} {' '.join(f'{value:.6f}' for value in box)}\n")
    x, y = random.integers(64, size=2)
    return cv2.add(picture, noise[y : y + height, x : x + width], dtype=cv2.CV_8U), rows


def _shape_mask(name: str, side: int) -> np.ndarray:
    """(side, side) bool, touching all four edges."""
    offsets = np.abs(np.arange(side) - (side - 1) / 2)
    if name == "circle":
        return offsets[:, None] ** 2 + offsets**2 <= (side / 2) ** 2
    if name == "triangle":
        return offsets <= (np.arange(side)[:, None] + 1) / 2
    return np.ones((side, side), bool)
