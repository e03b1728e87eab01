"""The loops that turn run lengths into rings, in time that grows with the outline and not with the image."""

import numpy as np

from gpumosaic.machine.compiled import compiled

# A character, less 48, holds five bits of a number, lowest first.
_FIRST_CHARACTER, _BITS, _SIGN, _MORE = 48, 5, 16, 32
_MOST_CHARACTERS = 7  # of one number: enough for the largest image


@compiled()
def unpack(text: bytes) -> np.ndarray:
    """Empty if the text is not COCO's packed run lengths."""
    counts = np.empty(len(text), np.int64)
    found = number = characters = 0
    for character in text:
        code = character - _FIRST_CHARACTER
        if not 0 <= code < 2 * _MORE or characters == _MOST_CHARACTERS:
            return counts[:0]
        number += code % _MORE << _BITS * characters
        characters += 1
        if not code & _MORE:
            if code & _SIGN:
                number -= 1 << _BITS * characters
            # From the fourth on, a number is the difference from the count two before.
            counts[found] = number + (counts[found - 2] if found > 2 else 0)
            found, number, characters = found + 1, 0, 0
    return counts[: 0 if characters else found]


@compiled()
def add_up_to(counts: np.ndarray, pixels: int) -> bool:
    for count in counts:
        if not 0 <= count <= pixels:
            return False
        pixels -= count
    return pixels == 0


@compiled()
def rings_of(counts: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The points, the length of each ring, and whether it is a hole."""
    start_x, end_x, y, following = _level_edges(_marks(counts, height), height)
    points = np.empty((2 * len(y), 2), np.float32)
    lengths, holes = np.empty(len(y), np.int64), np.empty(len(y), np.bool_)
    seen = np.zeros(len(y), np.bool_)
    rings = written = 0
    for first in range(len(y)):
        edge, before, area = first, written, 0
        while not seen[edge]:
            seen[edge] = True
            points[written, 0], points[written + 1, 0] = start_x[edge], end_x[edge]
            points[written, 1] = points[written + 1, 1] = y[edge]
            area += (start_x[edge] - end_x[edge]) * y[edge]
            edge, written = following[edge], written + 2
        if written > before:
            lengths[rings], holes[rings] = written - before, area < 0
            rings += 1
    return points, lengths[:rings], holes[:rings]


@compiled()
def _marks(counts: np.ndarray, height: int) -> np.ndarray:
    """The top and the bottom of each unbroken piece of a column, in rising order.

    A mark is twice its place among the pixels' corners, counted down the columns, and one more for a bottom.
    """
    marks = np.empty(len(counts) + 2 * (counts.sum() // height), np.int64)
    found = column = y = 0
    for run, count in enumerate(counts):
        if run % 2 == 0:
            column, y = column + (y + count) // height, (y + count) % height
            continue
        remaining = count
        while remaining:
            length = min(remaining, height - y)
            top = 2 * (column * (height + 1) + y)
            if found and marks[found - 1] == top + 1:  # only a run of no length lies between two pieces
                found -= 2
            else:
                marks[found] = top
            marks[found + 1] = top + 2 * length + 1
            found, remaining, y = found + 2, remaining - length, y + length
            if y == height:
                column, y = column + 1, 0
    return marks[:found]


@compiled()
def _level_edges(marks: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """The start's x, the end's x, the y and the next edge of each row of marks that lie side by side.

    Rings keep the mask on their right: top edges run rightwards, and bottom edges leftwards.
    """
    start_x, end_x, y, following, edge_of, starting, ending = np.empty((7, len(marks)), np.int64)
    edges = starts = ends = left = right = 0
    # The marks' left ends are merged with their right ends, so that corners are met down each line between columns.
    while right < len(marks):
        beside = marks[right] + 2 * (height + 1)
        if left < len(marks) and marks[left] == beside:
            edge_of[left] = edge_of[right]
            left, right = left + 1, right + 1
            continue
        if left < len(marks) and marks[left] < beside:
            corner, edge, is_start = marks[left], edges, marks[left] % 2 == 0
            edge_of[left] = edge
            edges, left = edges + 1, left + 1
        else:
            corner, edge, is_start = beside, edge_of[right], beside % 2 == 1
            right += 1
        x, y[edge] = divmod(corner // 2, height + 1)
        if is_start:
            start_x[edge], starting[starts], starts = x, edge, starts + 1
        else:
            end_x[edge], ending[ends], ends = x, edge, ends + 1
    # Upright edges do not overlap, and each leads from the end of one level edge to the start of another.
    for place in range(edges):
        following[ending[place]] = starting[place]
    return start_x[:edges], end_x[:edges], y[:edges], following[:edges]
