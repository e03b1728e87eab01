"""Which objects copy-paste takes. Every offered box meets every existing one, which is too much for NumPy."""

import numpy as np

from gpumosaic.machine.compiled import compiled
from gpumosaic.sampling.scalar_draws import uniform

MOST_COVER = 0.3  # of any existing box's area


@compiled()
def _worst_cover(box: np.ndarray, others: np.ndarray) -> float:
    """The largest share of another box that this one hides, or any share that is too much."""
    worst = 0.0
    for other in range(len(others)):
        across = min(box[2], others[other, 2]) - max(box[0], others[other, 0])
        down = min(box[3], others[other, 3]) - max(box[1], others[other, 1])
        if across > 0 and down > 0:
            area = (others[other, 2] - others[other, 0]) * (others[other, 3] - others[other, 1])
            worst = max(worst, across * down / area)
            if worst >= MOST_COVER:
                break
    return worst


@compiled()
def choose_pasted(
    boxes: np.ndarray,
    existing: np.ndarray,
    offered_boxes: np.ndarray,
    offered: np.ndarray,
    share: np.ndarray,
    seeds: np.ndarray,
) -> np.ndarray:
    """A mask of `offered_boxes`. Picture i has the boxes from `existing[0, i]` to `existing[1, i]`; `offered` alike."""
    chosen = np.zeros(len(offered_boxes), np.bool_)
    for picture in range(len(share)):
        others, first, stop = (
            boxes[existing[0, picture] : existing[1, picture]],
            offered[0, picture],
            offered[1, picture],
        )
        if not len(others) or not share[picture]:
            continue
        rank, eligible = np.full(stop - first, np.inf), 0
        for item in range(stop - first):
            cover = _worst_cover(offered_boxes[first + item], others)
            if cover < MOST_COVER:
                rank[item] = cover + 1e-9 * uniform(seeds[picture], item)
                eligible += 1
        for item in np.argsort(rank)[: int(np.rint(share[picture] * eligible))]:
            chosen[first + item] = True
    return chosen
