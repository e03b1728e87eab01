"""Room for decoded images, in pages of one size, so that every freed page serves again."""

import numpy as np

from gpumosaic.arrays import ceil_div
from gpumosaic.backends.cuda.device import Device, Memory

USUAL_BYTES, USUAL_IMAGES = 32 << 20, 32  # a page is the smaller of the two


class Pages:
    """Images lie end to end. A page is free once all who were given it have let go."""

    def __init__(self, device: Device, stored_bytes: np.ndarray) -> None:
        largest = int(stored_bytes.max())
        self._device = device
        self._size = largest * ceil_div(min(USUAL_BYTES, int(USUAL_IMAGES * stored_bytes.mean())), largest)
        self._page: Memory = None
        self._used = self._size

    def place(self, sizes: np.ndarray) -> tuple[np.ndarray, list[Memory]]:
        """An address for each, and the pages to hold."""
        addresses, pages = [], [] if self._page is None else [self._page]
        for size in sizes.tolist():
            if self._used + size > self._size:
                self._page, self._used = self._device.malloc(self._size, "pages"), 0
                pages.append(self._page)
            addresses.append(self._page.ptr + self._used)
            self._used += size
        return np.array(addresses, np.uint64), pages

    def clear(self) -> None:
        self._page, self._used = None, self._size
