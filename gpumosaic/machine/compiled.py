"""Compiling loops with Numba. It is slow to import, so the modules that use this are imported on first need."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numba

inlined = numba.njit(inline="always", error_model="numpy")


def compiled(fastmath: bool = False) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """The loop runs without the GIL, and its machine code is kept on disk."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        loop = numba.njit(function, nogil=True, fastmath=fastmath, error_model="numpy")
        with suppress(RuntimeError):  # no folder is writable, as in a read-only container: compile in each process
            loop.enable_caching()
        return loop

    return decorate
