"""How far an image and its boxes may be from those recorded from darknet."""

from typing import Any

import numpy as np

# Largest mean, 99th percentile and maximum of the absolute error, in 0..255.
PLAIN_LIMITS = (0.5, 1.5, 2.0)
HSV_LIMITS = (1.5, 10.0, float("inf"))
BOX_LIMIT = 1e-4  # on normalised cx, cy, w, h
MOSAIC_EDGE_LIMIT_PX = 1.01  # darknet truncates box edges to whole pixels in a mosaic
OPTIONAL_SIDE_PX = 2.01  # a thinner box may be absent on either side

Case = dict[str, Any]


def image_fault(case: Case, got: np.ndarray, want: np.ndarray, warp_error: float) -> str | None:
    if got.shape != want.shape:
        return f"image has shape {got.shape}, expected {want.shape}"
    if not np.isfinite(got).all():
        return "image holds NaN or infinity"
    hsv = any((t["dhue"], t["dsat"], t["dexp"]) != (0, 1, 1) for t in case["tiles"])
    limits = np.add(HSV_LIMITS if hsv else PLAIN_LIMITS, [warp_error / 16, warp_error / 2, warp_error])
    error = np.abs(got - want)
    found = (error.mean(), np.percentile(error, 99), error.max())
    over = [
        f"{name} {value:.2f} > {limit}"
        for name, value, limit in zip(("mean", "p99", "max"), found, limits, strict=True)
        if value > limit
    ]
    if not over:
        return None
    y, x, _ = np.unravel_index(error.argmax(), error.shape)
    return f"pixel error {', '.join(over)} (worst at x={x}, y={y})"


def edges(rows: np.ndarray) -> np.ndarray:
    return np.hstack([rows[:, 1:3] - rows[:, 3:] / 2, rows[:, 1:3] + rows[:, 3:] / 2])


def unmatched(close: np.ndarray, required: np.ndarray) -> list[int]:
    """Required rows of `close` left over by a largest one-to-one matching with its columns."""
    owner: dict[int, int] = {}

    def assign(row: int, seen: set[int]) -> bool:
        for column in np.flatnonzero(close[row]).tolist():
            if column not in seen:
                seen.add(column)
                if column not in owner or assign(owner[column], seen):
                    owner[column] = row
                    return True
        return False

    return [row for row in np.flatnonzero(required).tolist() if not assign(row, set())]


def box_fault(case: Case, got: np.ndarray, want: np.ndarray) -> str | None:
    if got.size == 0:
        got = got.reshape(0, 5)
    if got.ndim != 2 or got.shape[1] != 5:
        return f"rows has shape {got.shape}, expected (k, 5)"
    if not np.isfinite(got).all() or (got[:, 3:] <= 0).any():
        return "rows holds NaN, infinity or a box without area (padding?)"
    size = np.array([case["config"]["width"], case["config"]["height"]])
    if case["mode"] == "mosaic":
        gap = np.abs(edges(want)[:, None] - edges(got)[None]) * np.tile(size, 2)
        close = (gap <= MOSAIC_EDGE_LIMIT_PX).all(axis=2)
    else:
        close = (np.abs(want[:, None, 1:] - got[None, :, 1:]) <= BOX_LIMIT).all(axis=2)
    close &= want[:, None, 0] == got[None, :, 0]
    faults = []
    for word, rows, pairs in (("missing", want, close), ("unexpected", got, close.T)):
        visible = edges(rows).clip(0, 1) if word == "missing" else edges(rows)
        sides = (visible[:, 2:] - visible[:, :2]) * size
        left = unmatched(pairs, sides.min(axis=1) > OPTIONAL_SIDE_PX)
        if left:
            faults.append(f"{len(left)} {word} box(es), first {rows[left[0]].round(5).tolist()}")
    return "; ".join(faults) or None
