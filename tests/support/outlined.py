"""Painted datasets whose objects are polygons, oriented boxes or figures with keypoints."""

from dataclasses import replace

import cv2
import numpy as np
from painted import COLOURS, GROUND
from rendering import dataset_of

from gpumosaic.datasets.instances import Outlines

FLIP_IDX = (0, 2, 1)
FIGURE = np.array([(0, -0.5), (-0.5, 0.4), (0.5, 0.4)])  # its own mirror image under FLIP_IDX
DOTS = [(255, 255, 255), (255, 190, 60), (60, 190, 255)]


def with_outlines(data, objects, task="segment"):
    """`objects` holds a list of rings for each box, in fractions of its image; a hole is given as (ring, True)."""
    rings = [ring if isinstance(ring, tuple) else (ring, False) for parts in objects for ring in parts]
    outlines = Outlines(
        np.cumsum([0, *map(len, objects)]),
        np.cumsum([0, *(len(points) for points, _ in rings)]),
        np.array([hole for _, hole in rings], bool),
        np.concatenate([np.zeros((0, 2)), *(points for points, _ in rings)]).astype(np.float32),
    )
    return replace(data, outlines=outlines, task=task)


def hull_row(kind, points):
    low, high = np.min(points, axis=0).clip(0, 1), np.max(points, axis=0).clip(0, 1)
    return [kind, *(low + high) / 2, *(high - low)]


def _polygon(random, task):
    if task == "segment":  # a star, with bays that a cut can part
        angles = np.arange(10) * np.pi / 5 + random.uniform(0, 7)
        return np.column_stack([np.cos(angles), np.sin(angles)]) * np.tile([1, 0.55], 5)[:, None]
    angle = random.uniform(0, 7) if task == "obb" else 0
    corners = np.array([(-1, -1), (1, -1), (1, 1), (-1, 1)]) * ((0.85, 0.35) if task == "obb" else 0.9)
    return corners @ [[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]]


def scene(seed, task, count=6):
    """Pictures with four objects each, every one of the scene in a colour of its own, and their dataset."""
    random, pictures, rows, objects, keypoints = np.random.default_rng(seed), [], [], [], []
    for image in range(count):
        size = random.integers(140, 220, 2)
        picture, radius = np.full((*size[::-1], 3), GROUND, np.uint8), size.min() / 4.6
        rows.append([])
        for place, centre in enumerate(size * [(0.25, 0.25), (0.75, 0.25), (0.25, 0.75), (0.75, 0.75)]):
            kind, points = (4 * image + place) % len(COLOURS), centre + radius * _polygon(random, task)
            cv2.fillPoly(picture, [np.rint((points - 0.5) * 16).astype(np.int32)], COLOURS[kind].tolist(), shift=4)
            for dot, colour in zip(centre + radius * FIGURE, DOTS if task == "pose" else [], strict=False):
                cv2.circle(picture, np.rint((dot - 0.5) * 16).astype(int).tolist(), 6 * 16, colour, -1, shift=4)
            rows[-1].append(hull_row(kind, points / size))
            objects.append([points / size])
            keypoints.append(np.column_stack([(centre + radius * FIGURE) / size, [2, 1, 2]]))
        pictures.append(picture)
    data = dataset_of(pictures, rows)
    if task == "pose":
        return pictures, replace(data, task=task, keypoints=np.array(keypoints, np.float32), flip_idx=FLIP_IDX)
    return pictures, with_outlines(data, objects, task)


def saved_scene(folder, task, count=6):
    pictures, data = scene(0, task, count)
    paths = [str(folder / f"{index}.png") for index in range(count)]
    for path, picture in zip(paths, pictures, strict=True):
        cv2.imwrite(path, picture[..., ::-1])
    return replace(data, paths=paths, plain=np.zeros(count, bool), names=[f"colour {k}" for k in range(len(COLOURS))])


def paint_of(image, kind):
    """The pixels of a (3, H, W) image that plainly hold that class's colour, less lines where two others blend."""
    exact = (np.abs(image - COLOURS[kind][:, None, None]) < 8).all(axis=0).astype(np.uint8)
    return cv2.morphologyEx(exact, cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)).astype(bool)
