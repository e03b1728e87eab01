"""Copies of a dataset's files, which a peer may write into as it likes."""

import shutil
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from gpumosaic.datasets import Dataset


@dataclass(frozen=True)
class Copies:
    """A YOLO folder. The order of its images in `data` is that of their names."""

    folder: Path
    data: Dataset

    def first(self, count: int) -> "Copies":
        return replace(self, data=self.data.subset(np.arange(min(count, len(self.data)))))


def _label_line(data: Dataset, row: int) -> str:
    values = data.boxes[row]
    if data.keypoints is not None:
        values = np.append(values, data.keypoints[row])
    elif data.outlines:
        values = np.concatenate([points for points, _ in data.outlines.rings_of(row)]).clip(0, 1).ravel()
    return f"{data.classes[row]} {' '.join(f'{value:.6f}' for value in values.tolist())}\n"


def copy_dataset(data: Dataset, folder: Path) -> Copies:
    """Give each entry a file of its own, even a repeated image. Never a link: writes would pass through it."""
    for kind in ("images", "labels"):
        (folder / kind).mkdir(parents=True)
    paths = []
    for index in tqdm(range(len(data)), "Copying images", disable=None, leave=False):
        sample = data[index]
        paths.append(str(shutil.copyfile(sample.path, folder / "images" / f"{index:07}{Path(sample.path).suffix}")))
        rows = range(data.box_starts[index], data.box_starts[index + 1])
        (folder / "labels" / f"{index:07}.txt").write_text("".join(_label_line(data, row) for row in rows))
    return Copies(folder, replace(data, paths=tuple(paths)))
