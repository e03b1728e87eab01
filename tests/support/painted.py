"""Datasets in which every box is filled with the colour of its class, and ways to compare their batches."""

from itertools import islice, product

import cv2
import numpy as np

import gpumosaic as gm
from gpumosaic.arrays import to_host

COLOURS = np.array([colour for colour in product((0, 120, 240), repeat=3) if len(set(colour)) > 1])
GROUND = (20, 20, 20)


def paint(random, width, height):
    """A picture with one box in each of four cells, so that none overlap, and its rows of class, cx, cy, w, h."""
    picture, rows = np.full((height, width, 3), GROUND, np.uint8), []
    half = np.array([width, height]) // 2
    for cell, kind in zip(product((0, 1), repeat=2), random.permutation(len(COLOURS)), strict=False):
        low = half * cell + random.integers(0, half // 3)
        high = half * cell + half - random.integers(1, half // 3)
        picture[low[1] : high[1], low[0] : high[0]] = COLOURS[kind]
        rows.append([kind, *((low + high) / 2 / (width, height)), *((high - low) / (width, height))])
    return picture, np.array(rows)


def write_painted(folder, count, suffix=".png", sides=(40, 110)):
    random, records = np.random.default_rng(count), []
    for index in range(count):
        picture, rows = paint(random, *random.integers(*sides, size=2))
        path = folder / f"{index:03d}{suffix}"
        cv2.imwrite(str(path), picture[..., ::-1])
        records.append((path, rows[:, 1:], rows[:, 0].astype(int)))
    return gm.Dataset.from_records(records, [f"colour {k}" for k in range(len(COLOURS))])


def host_rows(batch):
    """For each image: index, pixels, boxes, classes, track ids, without padding."""
    fields = [to_host(array) for array in (batch.indices, batch.images, batch.boxes, batch.classes, batch.track_ids)]
    return [
        (index, image, boxes[:count], classes[:count], tracks[:count])
        for index, image, boxes, classes, tracks, count in zip(*fields, to_host(batch.counts), strict=True)
    ]


def endless(loader):
    while True:
        yield from loader


def run(loader, steps):
    """The rows of the next steps, across epochs."""
    return [host_rows(batch) for batch in islice(endless(loader), steps)]


def assert_same(found, wanted):
    np.testing.assert_equal(found, wanted)


def assert_painted(image, boxes, classes, margin=3):
    """Each box of an upright (3, H, W) uint8 image holds its class's colour. Returns how many were checked."""
    checked, size = 0, np.array(image.shape[:0:-1])
    for box, kind in zip(boxes, classes, strict=True):
        x0, y0 = np.ceil((box[:2] - box[2:] / 2) * size + margin).astype(int)
        x1, y1 = np.floor((box[:2] + box[2:] / 2) * size - margin).astype(int)
        if x0 < x1 and y0 < y1:
            assert np.abs(image[:, y0:y1, x0:x1] - COLOURS[kind][:, None, None]).max() <= 2
            checked += 1
    return checked


def plain_darknet(size=64, **settings):
    """Darknet's geometry with the colours left alone."""
    return gm.Darknet(size, **{"hue": 0, "saturation": 1, "exposure": 1, "mosaic_prob": 0.8, **settings})


def plain_yolo(size=64, **settings):
    return gm.Yolo(size, hsv_h=0, hsv_s=0, hsv_v=0, **settings)
