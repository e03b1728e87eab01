"""COCO's run-length masks, as rings along the edges of their pixels."""

from typing import NamedTuple

import msgspec
import numpy as np

from gpumosaic.datasets.instances import starts_from_counts

# A character, less 48, holds five bits of a number, lowest first.
_FIRST_CHARACTER, _BITS, _SIGN, _MORE = 48, 5, 16, 32
_MOST_CHARACTERS = 7  # of one number: enough for the largest image


class RunLengths(msgspec.Struct, gc=False):
    """The lengths of the runs down the columns, starting with background: as a list, or packed into a string."""

    size: tuple[int, int]  # height, width
    counts: list[int] | str


class Rings(NamedTuple):
    points: np.ndarray  # (P, 2) int64 x, y in pixels
    lengths: np.ndarray  # (R,) in points
    holes: np.ndarray  # (R,) bool


def trace(mask: RunLengths) -> Rings:
    """Rings that hold the centres of exactly the mask's pixels, with a point only at each corner.

    Raises ValueError, with the cause, for counts that are not a mask of that size.
    """
    height, width = mask.size
    counts = _unpack(mask.counts) if isinstance(mask.counts, str) else mask.counts
    if min(counts, default=0) < 0 or sum(counts) != height * width:
        raise ValueError(f"the runs do not add up to {width} x {height} pixels")
    columns, tops, bottoms = _column_pieces(np.array(counts, np.int64), height)
    if not len(columns):
        return Rings(np.zeros((0, 2), np.int64), np.zeros(0, np.int64), np.zeros(0, bool))

    # Rings keep the mask on their right: top edges run rightwards, and bottom edges leftwards.
    top_left, top_right, top_y = _joined_edges(columns, tops, width)
    bottom_left, bottom_right, bottom_y = _joined_edges(columns, bottoms, width)
    start_x, end_x = np.concatenate([top_left, bottom_right]), np.concatenate([top_right, bottom_left])
    y = np.concatenate([top_y, bottom_y])
    # Upright edges do not overlap, and each leads from the end of one level edge to the start of another.
    following = np.empty(len(y), np.int64)
    following[np.lexsort((y, end_x))] = np.lexsort((y, start_x))

    order, edge_counts = _cycles(following.tolist())
    start_x, end_x, y = start_x[order], end_x[order], y[order]
    areas = np.add.reduceat((start_x - end_x) * y, starts_from_counts(edge_counts)[:-1])
    return Rings(np.column_stack([start_x, y, end_x, y]).reshape(-1, 2), 2 * edge_counts, areas < 0)


def _unpack(text: str) -> list[int]:
    codes = np.frombuffer(text.encode(errors="replace"), np.uint8).astype(np.int64) - _FIRST_CHARACTER
    lasts = np.flatnonzero(codes & _MORE == 0)
    starts = np.concatenate([[0], lasts + 1])
    lengths = np.diff(starts)
    whole = len(lasts) and starts[-1] == len(codes) and lengths.max() <= _MOST_CHARACTERS
    if not whole or codes.min() < 0 or codes.max() >= 2 * _MORE:
        raise ValueError("the counts are not COCO's packed run lengths")
    places = np.arange(len(codes)) - np.repeat(starts[:-1], lengths)
    numbers = np.add.reduceat(codes % _MORE << _BITS * places, starts[:-1])
    numbers -= np.where(codes[lasts] & _SIGN, 1 << _BITS * lengths, 0)
    # From the fourth on, a number is the difference from the count two before.
    for first in (1, 2):
        numbers[first::2] = numbers[first::2].cumsum()
    return numbers.tolist()


def _column_pieces(counts: np.ndarray, height: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The column, top and bottom of each unbroken piece of the mask within one column."""
    changes = counts.cumsum()[: len(counts) // 2 * 2]
    if not counts[1:].all():  # two changes at one place undo each other
        places, repeats = np.unique(changes, return_counts=True)
        changes = places[repeats % 2 == 1]
    begins, ends = changes[::2], changes[1::2]
    spans = (ends - 1) // height - begins // height + 1
    run = np.repeat(np.arange(len(spans)), spans)
    columns = (begins // height - starts_from_counts(spans)[:-1])[run] + np.arange(len(run))
    return columns, np.maximum(begins[run] - columns * height, 0), np.minimum(ends[run] - columns * height, height)


def _joined_edges(columns: np.ndarray, ys: np.ndarray, width: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The left, right and y of the level edges that edges one pixel long add up to."""
    stride = width + 1  # so that the end of one row does not touch the start of the next
    places = np.sort(ys * stride + columns)
    breaks = places[1:] != places[:-1] + 1
    y, left = np.divmod(places[np.concatenate([[True], breaks])], stride)
    return left, places[np.concatenate([breaks, [True]])] % stride + 1, y


def _cycles(following: list[int]) -> tuple[np.ndarray, np.ndarray]:
    """The members of a permutation, cycle after cycle, and the length of each cycle."""
    order: list[int] = []
    lengths = []
    seen = [False] * len(following)
    for first in range(len(following)):
        if seen[first]:
            continue
        member, before = first, len(order)
        while not seen[member]:
            seen[member] = True
            order.append(member)
            member = following[member]
        lengths.append(len(order) - before)
    return np.array(order), np.array(lengths)
