"""A generated detection task that rewards correct augmentation.

Shapes lie among clutter. The training split is narrow: one lighting, objects of similar size, wedges that all point
right. The validation split varies all three, so a model only does well if the loader supplied that variety. Two classes
differ by colour alone and two by which way is up, which punishes swapped channels and flips along the wrong axis.
"""

from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import yaml

_TURN = np.linspace(0, 2 * np.pi, 32, endpoint=False)
_DISC = np.stack([np.cos(_TURN), np.sin(_TURN)], axis=1) / 2 + 0.5
RED, BLUE, ANY_HUE = (-8, 8), (112, 128), (0, 180)  # OpenCV's hue scale
# Name: outline in the unit square, range of hues.
CLASSES = {
    "red disc": (_DISC, RED),
    "blue disc": (_DISC, BLUE),
    "block": ([(0, 0), (1, 0), (1, 1), (0, 1)], ANY_HUE),
    "peak": ([(0.5, 0), (1, 1), (0, 1)], ANY_HUE),
    "funnel": ([(0, 0), (1, 0), (0.5, 1)], ANY_HUE),
    "wedge": ([(0, 0), (1, 0.5), (0, 1)], ANY_HUE),
}


@dataclass(frozen=True)
class Conditions:
    object_side: tuple[float, float]  # as a share of the image's long side
    brightness: tuple[float, float]
    mirrored: float


CONDITIONS = {
    "train": Conditions(object_side=(0.2, 0.28), brightness=(1.0, 1.0), mirrored=0.0),
    "val": Conditions(object_side=(0.12, 0.38), brightness=(0.6, 1.3), mirrored=0.5),
}


def write_task(folder: Path, *, train: int, val: int, long_side: int) -> Path:
    """Write that many JPEGs with YOLO labels, unless they are there already, and return the data.yaml."""
    folder = folder.resolve() / f"task-{train}-{val}-{long_side}"
    description = folder / "data.yaml"
    if description.exists():
        return description
    rng = np.random.default_rng(0)
    for split, count in {"train": train, "val": val}.items():
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image, rows = draw_scene(rng, CONDITIONS[split], long_side)
            cv2.imwrite(str(images / f"{index:06}.jpg"), image)
            np.savetxt(labels / f"{index:06}.txt", rows, fmt="%d %.6f %.6f %.6f %.6f")
    splits = {split: f"images/{split}" for split in CONDITIONS}
    description.write_text(yaml.safe_dump({**splits, "names": list(CLASSES)}))
    return description


def draw_scene(rng: np.random.Generator, conditions: Conditions, long_side: int) -> tuple[np.ndarray, np.ndarray]:
    """Return a BGR image and its rows of class, cx, cy, w, h."""
    size = rng.permutation([long_side, int(long_side * rng.uniform(0.65, 1))])
    image = draw_clutter(rng, size)
    rows: list[np.ndarray] = []
    for _ in range(8):
        stretch = rng.uniform(0.8, 1.25)
        extent = rng.uniform(*conditions.object_side) * long_side * np.array([stretch, 1 / stretch])
        corner = rng.uniform(0, size - extent)
        box = np.concatenate([(corner + extent / 2) / size, extent / size])
        if any((abs(box[:2] - row[1:3]) < 0.4 * (box[2:] + row[3:])).all() for row in rows):
            continue  # it would hide too much of an earlier object
        label = rng.integers(len(CLASSES))
        outline, hues = list(CLASSES.values())[label]
        # OpenCV centres pixels on integers; shift=4 gives it sixteenths of a pixel.
        points = np.round((corner + np.array(outline) * extent - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(image, [points], random_colour(rng, hues), cv2.LINE_AA, shift=4)
        rows.append(np.array([label, *box]))
    table = np.array(rows)
    if rng.random() < conditions.mirrored:
        image = image[:, ::-1]
        table[:, 1] = 1 - table[:, 1]
    lit = image * rng.uniform(*conditions.brightness) + rng.normal(0, 4, image.shape)
    return lit.clip(0, 255).astype(np.uint8), table


def draw_clutter(rng: np.random.Generator, size: np.ndarray) -> np.ndarray:
    blotches = rng.integers(30, 130, (5, 5, 3), dtype=np.uint8)
    image = cv2.resize(blotches, size.tolist(), interpolation=cv2.INTER_CUBIC)
    for start, end in rng.integers(0, size, (6, 2, 2)).tolist():
        cv2.line(image, start, end, random_colour(rng, ANY_HUE), max(1, int(size.max()) // 64), cv2.LINE_AA)
    return image


def random_colour(rng: np.random.Generator, hues: tuple[int, int]) -> list[int]:
    hsv = np.array([[[rng.integers(*hues) % 180, rng.integers(150, 230), rng.integers(170, 230)]]], np.uint8)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0].tolist()
