"""A generated detection task that rewards correct augmentation.

Shapes lie among clutter. The training split is narrow: one lighting, objects of similar size, wedges that all point
right. The validation split varies all three, so a model only does well if the loader supplied that variety. Two classes
differ by colour alone and two by which way is up, which punishes swapped channels and flips along the wrong axis.

The same scenes serve segmentation and pose, whose keypoints are each shape's left, right, top and bottom. For oriented
boxes the shapes are longer and turned, a little in the training split and far in the validation split.
"""

from dataclasses import dataclass, replace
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
_CORNERS = np.array(CLASSES["block"][0])
# Ultralytics' own tolerance for four keypoints is so wide that any guess would score.
KEYPOINTS = {"kpt_shape": [4, 3], "flip_idx": [1, 0, 2, 3], "kpt_oks_sigmas": [0.1] * 4}


@dataclass(frozen=True)
class Conditions:
    object_side: tuple[float, float]  # as a share of the image's long side
    brightness: tuple[float, float]
    mirrored: float
    stretch: tuple[float, float] = (0.8, 1.25)  # the root of an object's width over its height
    degrees: float = 0  # the largest turn


UPRIGHT = {
    "train": Conditions(object_side=(0.2, 0.28), brightness=(1.0, 1.0), mirrored=0.0),
    "val": Conditions(object_side=(0.12, 0.38), brightness=(0.6, 1.3), mirrored=0.5),
}
TURNED = {
    "train": replace(UPRIGHT["train"], stretch=(1.3, 1.6), degrees=10),
    "val": replace(UPRIGHT["val"], stretch=(1.3, 1.6), degrees=45),
}


@dataclass(frozen=True)
class Shape:
    """Points are (n, 2) shares of the image's sides."""

    label: int
    outline: np.ndarray
    corners: np.ndarray  # of its own, turned box

    def mirrored(self) -> "Shape":
        return Shape(self.label, (1, 0) + self.outline * (-1, 1), (1, 0) + self.corners * (-1, 1))

    @property
    def box(self) -> np.ndarray:
        low, high = self.corners.min(axis=0), self.corners.max(axis=0)
        return np.concatenate([(low + high) / 2, high - low])

    @property
    def keypoints(self) -> np.ndarray:
        x, y = self.outline.T
        extremes = [self.outline[np.isclose(along, along.max())].mean(axis=0) for along in (-x, x, -y, y)]
        return np.column_stack([extremes, np.full(4, 2)])

    def row(self, task: str) -> str:
        parts = {"detect": [self.box], "segment": [self.outline], "pose": [self.box, self.keypoints]}
        values = np.concatenate([part.ravel() for part in parts.get(task, [self.corners])])
        return " ".join([str(self.label), *(f"{value:.6f}" for value in values)]) + "\n"


def write_task(folder: Path, task: str, *, train: int, val: int, long_side: int) -> Path:
    """Write that many JPEGs with YOLO labels, unless they are there already, and return the data.yaml."""
    folder = folder.resolve() / f"{task}-{train}-{val}-{long_side}"
    description = folder / "data.yaml"
    if description.exists():
        return description
    rng, conditions = np.random.default_rng(0), TURNED if task == "obb" else UPRIGHT
    for split, count in {"train": train, "val": val}.items():
        images, labels = folder / "images" / split, folder / "labels" / split
        images.mkdir(parents=True, exist_ok=True)
        labels.mkdir(parents=True, exist_ok=True)
        for index in range(count):
            image, shapes = draw_scene(rng, conditions[split], long_side)
            cv2.imwrite(str(images / f"{index:06}.jpg"), image)
            (labels / f"{index:06}.txt").write_text("".join(shape.row(task) for shape in shapes))
    splits = {split: f"images/{split}" for split in conditions}
    description.write_text(yaml.safe_dump({**splits, "names": list(CLASSES), **(KEYPOINTS if task == "pose" else {})}))
    return description


def draw_scene(rng: np.random.Generator, conditions: Conditions, long_side: int) -> tuple[np.ndarray, list[Shape]]:
    """Return a BGR image and what it shows."""
    size = rng.permutation([long_side, int(long_side * rng.uniform(0.65, 1))])
    image = draw_clutter(rng, size)
    shapes: list[Shape] = []
    for _ in range(8):
        stretch = rng.uniform(*conditions.stretch)
        sides = rng.uniform(*conditions.object_side) * long_side * np.array([stretch, 1 / stretch])
        angle = np.radians(rng.uniform(-conditions.degrees, conditions.degrees)) if conditions.degrees else 0
        axes = sides[:, None] * np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
        extent = abs(axes).sum(axis=0)
        middle = rng.uniform(0, size - extent) + extent / 2
        if any((abs(middle / size - old.box[:2]) < 0.4 * (extent / size + old.box[2:])).all() for old in shapes):
            continue  # it would hide too much of an earlier object
        label = rng.integers(len(CLASSES))
        unit_outline, hues = list(CLASSES.values())[label]
        outline, corners = (middle + (np.array(points) - 0.5) @ axes for points in (unit_outline, _CORNERS))
        # OpenCV centres pixels on integers; shift=4 gives it sixteenths of a pixel.
        points = np.round((outline - 0.5) * 16).astype(np.int32)
        cv2.fillPoly(image, [points], random_colour(rng, hues), cv2.LINE_AA, shift=4)
        shapes.append(Shape(label, outline / size, corners / size))
    if rng.random() < conditions.mirrored:
        image, shapes = image[:, ::-1], [shape.mirrored() for shape in shapes]
    lit = image * rng.uniform(*conditions.brightness) + rng.normal(0, 4, image.shape)
    return lit.clip(0, 255).astype(np.uint8), shapes


def draw_clutter(rng: np.random.Generator, size: np.ndarray) -> np.ndarray:
    blotches = rng.integers(30, 130, (5, 5, 3), dtype=np.uint8)
    image = cv2.resize(blotches, size.tolist(), interpolation=cv2.INTER_CUBIC)
    for start, end in rng.integers(0, size, (6, 2, 2)).tolist():
        cv2.line(image, start, end, random_colour(rng, ANY_HUE), max(1, int(size.max()) // 64), cv2.LINE_AA)
    return image


def random_colour(rng: np.random.Generator, hues: tuple[int, int]) -> list[int]:
    hsv = np.array([[[rng.integers(*hues) % 180, rng.integers(150, 230), rng.integers(170, 230)]]], np.uint8)
    return cv2.cvtColor(hsv, cv2.COLOR_HSV2BGR)[0, 0].tolist()
