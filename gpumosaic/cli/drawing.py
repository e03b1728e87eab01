"""Drawing a batch's labels into its images."""

import colorsys
from collections.abc import Iterator

import cv2
import numpy as np

from gpumosaic.arrays import corners_of, to_host
from gpumosaic.batch.batch import Batch
from gpumosaic.datasets.problems import printable

GOLDEN_RATIO = 0.618034  # steps round the colour circle that keep neighbouring numbers apart
MASK_OPACITY = 0.45


def _colour(number: int) -> list[float]:
    return [255 * part for part in colorsys.hsv_to_rgb(number * GOLDEN_RATIO % 1, 0.7, 1)]


def _line_width(picture: np.ndarray) -> int:
    return 1 + picture.shape[1] // 500


def _draw_masks(picture: np.ndarray, objects: np.ndarray, classes: np.ndarray) -> None:
    colours, inside = np.array([_colour(number) for number in classes.tolist()]).reshape(-1, 3), objects > 0
    picture[inside] = (1 - MASK_OPACITY) * picture[inside] + MASK_OPACITY * colours[objects[inside] - 1]


def _draw_keypoints(picture: np.ndarray, keypoints: np.ndarray) -> None:
    """Each has the colour of its number, so that a swap of left and right shows."""
    for row, number in np.argwhere(keypoints[:, :, 2]).tolist():
        place = (keypoints[row, number, :2] * picture.shape[1::-1]).astype(int).tolist()
        cv2.circle(picture, place, 1 + _line_width(picture), _colour(number), cv2.FILLED, cv2.LINE_AA)


def _corners(boxes: np.ndarray, size: tuple[int, int]) -> list[np.ndarray]:
    """(4, 2) pixels for each upright or oriented box."""
    pixels = boxes[:, :4] * (*size, *size)
    if boxes.shape[1] == 4:
        return list((np.rint(corners_of(pixels)) - (0, 0, 1, 1))[:, [[0, 1], [2, 1], [2, 3], [0, 3]]])
    turned = zip(pixels.tolist(), np.degrees(boxes[:, 4]).tolist(), strict=True)
    return [cv2.boxPoints((box[:2], box[2:], angle)) for box, angle in turned]


def _draw_box(picture: np.ndarray, corners: np.ndarray, name: str, colour: list[float]) -> None:
    points, width = corners.astype(np.int32), picture.shape[1]
    cv2.polylines(picture, [points], True, colour, _line_width(picture))
    font, scale = cv2.FONT_HERSHEY_SIMPLEX, max(0.3, width / 1400)
    (text_width, text_height), descent = cv2.getTextSize(name, font, scale, 1)
    tag_height, (x, y) = text_height + descent + 1, points[points[:, 1].argmin()].tolist()
    left, top = max(0, min(x, width - text_width - 2)), y - tag_height if y >= tag_height else max(y, 0)
    cv2.rectangle(picture, (left, top), (left + text_width + 2, top + tag_height), colour, cv2.FILLED)
    cv2.putText(picture, name, (left + 1, top + text_height + 1), font, scale, (0, 0, 0), 1, cv2.LINE_AA)


def labelled_pictures(batch: Batch, names: list[str]) -> Iterator[np.ndarray]:
    """In BGR, from a batch of uint8 nhwc images."""
    images, classes = to_host(batch.images), to_host(batch.classes)
    boxes = to_host(batch.boxes if batch.oriented_boxes is None else batch.oriented_boxes)
    masks = None if batch.mask_source is None else to_host(batch.masks(stride=1))
    keypoints = None if batch.keypoints is None else to_host(batch.keypoints)
    for row, count in enumerate(batch.host_counts):
        picture = cv2.cvtColor(images[row], cv2.COLOR_RGB2BGR if images.shape[3] == 3 else cv2.COLOR_GRAY2BGR)
        if masks is not None:
            _draw_masks(picture, masks[row], classes[row, :count])
        for corners, number in zip(_corners(boxes[row, :count], batch.size), classes[row].tolist(), strict=False):
            _draw_box(picture, corners, printable(names[number]), _colour(number))
        if keypoints is not None:
            _draw_keypoints(picture, keypoints[row, :count])
        yield picture
