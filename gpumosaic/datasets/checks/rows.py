"""A draft's rows while they are checked."""

from collections.abc import Callable

import numpy as np

from gpumosaic.datasets.checks.draft import BOX, IMAGE, ROW_LENGTH, Draft

PIXELS_REMEDY = "If these are pixels, divide x and w by the image's width, y and h by its height."


class Rows:
    """Remembers which rows are still good, so that each bad one is reported once."""

    def __init__(self, draft: Draft, image_sizes: np.ndarray) -> None:
        self.draft = draft
        self.table = np.frombuffer(draft.objects.rows).reshape(-1, ROW_LENGTH)
        self.images = self.table[:, IMAGE].astype(np.intp)
        self.image_sizes = image_sizes
        self.good = np.ones(len(self.table), bool)
        self.outlined = np.zeros(len(self.table), bool)
        self.hulled = np.zeros(len(self.table), bool)  # their box is their outline's hull, as x0, y0, x1, y1

    def __len__(self) -> int:
        return len(self.table)

    def units(self, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
        """(rows, 2) the width and height of each row's image, in the unit of the labels."""
        sizes = self.image_sizes[self.images[rows]]
        return sizes if self.draft.notation.pixels else np.ones_like(sizes)

    def set_hulls(self, hulled: np.ndarray, corners: np.ndarray) -> None:
        self.hulled = hulled
        self.table[hulled, BOX] = corners[hulled]

    def report(self, faulty: np.ndarray, cause: str, remedy: str) -> None:
        """Report rows that are kept all the same."""
        self._tell(self.draft.report_row, faulty, cause, remedy)

    def reject(self, faulty: np.ndarray, cause: str, remedy: str) -> None:
        self._tell(self.draft.reject_row, faulty, cause, remedy)
        self.good &= ~faulty

    def reject_not_finite(self, values: np.ndarray) -> None:
        """`values` has a row for each row."""
        faulty = np.asarray(~np.isfinite(values).all(axis=1))
        self.reject(faulty, "a value is not a finite number", "Mend the tool that wrote it.")

    def _tell(
        self, tell: Callable[[int, int, str, str, str], None], faulty: np.ndarray, cause: str, remedy: str
    ) -> None:
        for row in np.flatnonzero(faulty & self.good):
            image, place, class_, *box = self.table[row].tolist()
            shape = "outline within" if self.hulled[row] else "box"
            tell(int(image), int(place), cause, remedy, f"class {class_:g}, {shape} {' '.join(f'{v:g}' for v in box)}")
