"""A dataset of any size in YOLO folders, made of copies of a few photographs with polygons."""

import shutil
from pathlib import Path

import numpy as np
import yaml

import gpumosaic as gm


def write_repeated(folder: Path, source: Path, task: str, *, train: int, val: int) -> Path:
    """Return the data.yaml. Detection gets boxes, and segmentation each object's longest ring."""
    data, folder = gm.open_dataset(source, task="segment"), folder.resolve() / f"repeated-{task}"
    shutil.rmtree(folder, ignore_errors=True)
    labels = [_label_file(data, image, task) for image in range(len(data))]
    splits = {"train": train, "val": val}
    for split, count in splits.items():
        for part in ("images", "labels"):
            (folder / part / split).mkdir(parents=True)
        for number in range(count):
            original = Path(data.paths[number % len(data)])
            # No links: Ultralytics rewrites a JPEG that it finds fault with.
            shutil.copyfile(original, folder / "images" / split / f"{number:06}{original.suffix}")
            (folder / "labels" / split / f"{number:06}.txt").write_text(labels[number % len(data)])
    description = folder / "data.yaml"
    description.write_text(yaml.safe_dump({split: f"images/{split}" for split in splits} | {"names": data.names}))
    return description


def _label_file(data: gm.Dataset, image: int, task: str) -> str:
    lines = []
    for row in range(*data.box_starts[image : image + 2]):
        values = data.boxes[row] if task == "detect" else _longest_ring(data, row).clip(0, 1).ravel()
        lines.append(" ".join([str(data.classes[row]), *(f"{value:.6f}" for value in values)]) + "\n")
    return "".join(lines)


def _longest_ring(data: gm.Dataset, row: int) -> np.ndarray:
    assert data.outlines
    return max((points for points, is_hole in data.outlines.rings_of(row) if not is_hole), key=len)
