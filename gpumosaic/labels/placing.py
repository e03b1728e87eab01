"""Which objects each tile of a plan brings."""

import math
from dataclasses import dataclass

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.datasets.instances import starts_from_counts
from gpumosaic.labels.table import Labels
from gpumosaic.plan import NO_SOURCE, Plan, PlanError


@dataclass(frozen=True)
class Placed:
    """Every object of every tile, ordered by image. The first two arrays are on the labels' device."""

    tile: Array  # (k,) among the plan's tiles, flattened
    row: Array  # (k,) among the labels
    image_starts: np.ndarray  # (images + 1,)


def place(plan: Plan, labels: Labels) -> Placed:
    xp, source = labels.xp, plan.tiles["source"].astype(np.int64)
    first, stop = labels.starts[source], labels.starts[source + 1]
    brings = (source != NO_SOURCE) & (plan.layers["weight"] > 0)[..., None]
    counts = np.where(brings, stop - first, 0)
    counts[:, plan.stencilled] = 0
    if not len(plan.pasted):
        starts = starts_from_counts(counts.ravel())
        tile = xp.asarray(np.arange(source.size, dtype=np.int32).repeat(counts.ravel())).astype(np.int64)
        row = xp.asarray(first.ravel() - starts[:-1])[tile] + xp.arange(len(tile))
        return Placed(tile, row, starts[:: math.prod(source.shape[1:])])

    pasted_tile, pasted_row = pasted_tiles(plan), plan.pasted["object"]
    if ((pasted_row < first.ravel()[pasted_tile]) | (pasted_row >= stop.ravel()[pasted_tile])).any():
        raise PlanError("pasted must name objects of its tiles' own sources.")
    shown = brings.ravel()[pasted_tile]
    counts = counts.ravel() + np.bincount(pasted_tile[shown], minlength=source.size)
    starts, tile = starts_from_counts(counts), np.arange(source.size).repeat(counts)
    row = (first.ravel() - starts[:-1])[tile] + np.arange(len(tile))
    is_stencilled = np.zeros(source.shape, bool)
    is_stencilled[:, plan.stencilled] = True
    row[is_stencilled.ravel()[tile]] = pasted_row[shown]
    return Placed(xp.asarray(tile), xp.asarray(row), starts[:: source[0].size])


def pasted_tiles(plan: Plan) -> np.ndarray:
    """The tile of each pasted object, among the plan's tiles flattened."""
    return plan.pasted["image"].astype(np.int64) * math.prod(plan.tiles.shape[1:]) + plan.pasted["slot"]
