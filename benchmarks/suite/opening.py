"""Time and memory of opening large generated datasets, with warm files. Prints a Markdown table."""

import argparse
import json
import multiprocessing
import resource
import sys
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from itertools import cycle
from pathlib import Path

import cv2
import numpy as np

from gpumosaic.datasets import Dataset, open_dataset

WIDTH, HEIGHT = 640, 480
CLASSES = 80
BOXES_PER_IMAGE = 7
COCO_BOXES_PER_IMAGE = 860_000 / 118_000
MOST_OPENS = 6
POLYGON_POINTS = 25  # brings the json to the size of instances_train2017.json
DISTINCT_MASKS = 11_003  # with the classes in turn, no object of a COCO-size json comes twice


def write_images(folder: Path, count: int) -> list[str]:
    """Separate files with one flat picture: opening reads only a header and the last bytes."""
    folder.mkdir(parents=True)
    jpeg = cv2.imencode(".jpg", np.zeros((HEIGHT, WIDTH, 3), np.uint8))[1].tobytes()
    names = [f"{index:012}.jpg" for index in range(count)]
    for name in names:
        (folder / name).write_bytes(jpeg)
    return names


def write_yolo(root: Path, count: int) -> Path:
    random = np.random.default_rng(0)
    labels = root / "labels" / "train"
    labels.mkdir(parents=True)
    for name in write_images(root / "images" / "train", count):
        rows = random.uniform([0, 0.2, 0.2, 0.02, 0.02], [CLASSES, 0.8, 0.8, 0.4, 0.4], (BOXES_PER_IMAGE, 5)).tolist()
        text = "".join(f"{int(c)} {x:.6f} {y:.6f} {w:.6f} {h:.6f}\n" for c, x, y, w, h in rows)
        (labels / name).with_suffix(".txt").write_text(text)
    (root / "data.yaml").write_text(f"train: images/train\nnc: {CLASSES}\n")
    return root / "data.yaml"


def packed_mask(polygon: list[float]) -> str:
    """The polygon's pixels as COCO packs their run lengths, in json."""
    mask = cv2.fillPoly(np.zeros((HEIGHT, WIDTH), np.uint8), [np.rint(polygon).astype(np.int32).reshape(-1, 2)], 1)
    counts = np.diff([0, *np.flatnonzero(np.diff(mask.T.ravel(), prepend=0)), mask.size])
    counts[3:] -= counts[1:-2]
    codes = []
    for number in counts.tolist():
        while not -16 <= number < 16:
            codes.append(32 + number % 32)
            number //= 32
        codes.append(number % 32)
    return json.dumps({"size": [HEIGHT, WIDTH], "counts": bytes(48 + code for code in codes).decode()})


def write_coco(root: Path, count: int, masks: bool = False) -> Path:
    random = np.random.default_rng(0)
    names = write_images(root / "train2017", count)
    images = [{"id": i, "file_name": name, "width": WIDTH, "height": HEIGHT} for i, name in enumerate(names)]
    categories = [{"id": index + 1, "name": f"class {index}"} for index in range(CLASSES)]
    angles = np.linspace(0, 2 * np.pi, POLYGON_POINTS, endpoint=False)
    oval = (1 + np.column_stack([np.cos(angles), np.sin(angles)])) / 2
    boxes = random.uniform(5, HEIGHT / 2, (round(count * COCO_BOXES_PER_IMAGE), 4)).round(2).tolist()
    owners = random.integers(count, size=len(boxes)).tolist()

    def polygon_in(box: list[float]) -> list[float]:
        return (box[:2] + oval * box[2:]).round(2).ravel().tolist()

    if masks:  # drawing each of them would take many minutes
        boxes = [boxes[index % DISTINCT_MASKS] for index in range(len(boxes))]
        segmentations = cycle(packed_mask(polygon_in(box)) for box in boxes[:DISTINCT_MASKS])
    else:
        segmentations = ([polygon_in(box)] for box in boxes)
    path = root / "annotations" / "instances_train2017.json"
    path.parent.mkdir()
    with path.open("w") as file:
        file.write(f'{{"images": {json.dumps(images)}, "categories": {json.dumps(categories)}, "annotations": [')
        for index, (owner, box) in enumerate(zip(owners, boxes, strict=True)):
            file.write(
                f'{"," * bool(index)}{{"segmentation": {next(segmentations)}, "area": {box[2] * box[3]}, '
                f'"iscrowd": 0, "image_id": {owner}, "bbox": {box}, '
                f'"category_id": {index % CLASSES + 1}, "id": {index}}}'
            )
        file.write("]}")
    return path


def index_bytes(data: Dataset) -> int:
    fields = [*vars(data).values(), *(vars(data.outlines).values() if data.outlines else ())]
    arrays = sum(value.nbytes for value in fields if isinstance(value, np.ndarray))
    tuples = (data.paths, data.image_ids or ())
    return arrays + sum(sys.getsizeof(items) + sum(map(sys.getsizeof, items)) for items in tuples)


def open_once(path: Path, task: str) -> dict:
    blocks = resource.getrusage(resource.RUSAGE_SELF).ru_inblock
    wall, cpu = time.perf_counter(), time.process_time()
    data = open_dataset(path, task=task, progress=False)
    wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
    usage = resource.getrusage(resource.RUSAGE_SELF)
    peak = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return {
        "images": len(data),
        "boxes": len(data.boxes),
        "warm": usage.ru_inblock - blocks < len(data) / 10,  # a cold file takes 8 blocks or more
        "wall_s": wall,
        "cpu_s": cpu,
        "index_mb": index_bytes(data) / 1e6,
        "peak_mb": peak / 1e6,
    }


def in_new_process(function, *arguments):
    """A process starts with its parent's peak memory, so the parent does nothing itself."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def open_until_warm(path: Path, task: str) -> dict:
    first = in_new_process(open_once, path, task)
    for _ in range(MOST_OPENS):
        if (warm := in_new_process(open_once, path, task))["warm"]:
            break
    else:
        print(f"{path.name}, {warm['images']:,} images: the files do not stay in the page cache.", file=sys.stderr)
    return {**warm, "first_wall_s": first["wall_s"], "file_mb": path.stat().st_size / 1e6}


def measure(
    yolo_images: tuple[int, ...] = (10_000, 100_000),
    coco_images: tuple[int, ...] = (118_000,),
    coco_tasks: tuple[str, ...] = ("detect",),
) -> list[dict]:
    """A row for each dataset and task: the first repeated open that found its files in the page cache.

    `peak_mb` is the whole process's, the interpreter and its imports included.
    """
    jobs = [("YOLO", write_yolo, count, ("detect",)) for count in yolo_images]
    jobs += [("COCO", write_coco, count, coco_tasks) for count in coco_images]
    if "segment" in coco_tasks:
        jobs += [("COCO as masks", partial(write_coco, masks=True), count, ("segment",)) for count in coco_images]
    rows = []
    for name, write, count, tasks in jobs:
        with tempfile.TemporaryDirectory() as folder:
            path = in_new_process(write, Path(folder), count)
            rows += [{"format": name, "task": task, **open_until_warm(path, task)} for task in tasks]
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--yolo", type=int, nargs="*", default=[10_000, 100_000], metavar="IMAGES")
    parser.add_argument("--coco", type=int, nargs="*", default=[118_000], metavar="IMAGES")
    parser.add_argument("--tasks", nargs="+", default=["detect", "segment"], choices=["detect", "segment", "obb"])
    arguments = parser.parse_args()
    print("| Format | Task | Images | Boxes | File, MB | First, s | Wall, s | CPU, s | Index, MB | Peak memory, MB |")
    print("| --- | --- |" + " ---: |" * 8)
    for row in measure(tuple(arguments.yolo), tuple(arguments.coco), tuple(arguments.tasks)):
        print(
            "| {format} | {task} | {images:,} | {boxes:,} | {file_mb:.0f} | {first_wall_s:.2f} | {wall_s:.2f} "
            "| {cpu_s:.2f} | {index_mb:.1f} | {peak_mb:.0f} |".format(**row)
        )


if __name__ == "__main__":
    main()
