"""The checks of a draft's image files."""

from contextlib import suppress
from itertools import chain
from typing import NamedTuple

import numpy as np

from gpumosaic.datasets.checks.draft import Draft
from gpumosaic.datasets.files import map_files, spread_sample
from gpumosaic.datasets.problems import Problem
from gpumosaic.errors import DatasetError
from gpumosaic.images.decoding import ImageHeader, probe_image, read_image
from gpumosaic.images.headers import FULL_DEPTH, ImageError

_NO_HEADER = ImageHeader(0, 0, plain=False)
_FILES_TO_JUDGE = 12
_DARK_DEPTH = 14  # values of so few bits come out at a quarter of white, or less
_HOT_PIXELS = 0.01  # the share of values that may exceed the depth unreported


class Headers(NamedTuple):
    sizes: np.ndarray  # (n, 2) int32; zeros for a file that is no image
    plain: np.ndarray  # (n,) bool
    deep: np.ndarray  # (n,) bool: its values have 16 bits


def probe_images(draft: Draft) -> Headers:
    depth = draft.options.depth or FULL_DEPTH

    def probe(path: str) -> ImageHeader | Problem:
        try:
            return probe_image(path, depth)
        except ImageError as error:
            return Problem(path, str(error), remedy="It is left out: replace it, or remove it from the dataset.")

    headers = []
    for header in map_files(probe, draft.paths, "Images", draft.options.progress):
        if isinstance(header, Problem):
            draft.report(header)
            header = _NO_HEADER
        headers.append(header)
    table = np.fromiter(chain.from_iterable(headers), np.int32).reshape(-1, len(_NO_HEADER))
    return Headers(table[:, :2], table[:, 2].astype(bool), table[:, 3].astype(bool))


def leave_out_resized(draft: Draft, sizes: np.ndarray, usable: np.ndarray) -> None:
    """Nothing tells whether the pixel boxes of such an image refer to the stated size or to the real one."""
    stated = np.array(draft.stated_sizes, np.float64).reshape(-1, 2)
    for image in np.flatnonzero(usable & (stated > 0).all(axis=1) & (stated != sizes).any(axis=1)).tolist():
        usable[image] = False
        turned = (stated[image, ::-1] == sizes[image]).all()
        draft.report(
            Problem(
                draft.paths[image],
                "the image is left out: its size is not the one that its labels state",
                remedy="Mend the stated size, or drop the EXIF turn if the boxes were drawn without it."
                if turned
                else "Mend the stated size, and scale the boxes too if the image was resized.",
                detail="it is {} x {}, but {} says {:g} x {:g}".format(
                    *sizes[image], draft.label_file(image), *stated[image]
                ),
            )
        )


def check_depth(draft: Draft, deep: np.ndarray) -> np.ndarray | None:
    """Each image's depth, or None if all have the full one. A sample of the 16-bit files must bear it out."""
    depth = draft.options.depth
    if depth == FULL_DEPTH or not deep.any():
        return None
    brightest = {}  # on the full scale, as 0..255
    for image in spread_sample(np.flatnonzero(deep).tolist(), _FILES_TO_JUDGE):
        with suppress(ImageError):  # the loader reports damage
            pixels = read_image(draft.paths[image])
            brightest[draft.paths[image]] = int(pixels.max())
            if depth is not None and (pixels > _white(depth)).mean() > _HOT_PIXELS:
                cause = f"the image has values of more than depth={depth} bits"
                draft.report(Problem(draft.paths[image], cause, remedy="They become white: give a greater depth."))
    if depth is not None:
        return np.where(deep, depth, FULL_DEPTH).astype(np.uint8)
    dark = {path: level for path, level in brightest.items() if level <= _white(_DARK_DEPTH)}
    if len(dark) > len(brightest) / 2:
        bits = next(bits for bits in range(8, FULL_DEPTH) if max(dark.values()) <= _white(bits))
        raise DatasetError(
            f"{draft.source}: the values of 16-bit images such as {next(iter(dark))} fit in {bits} bits, so they would "
            f"come out nearly black. Give the camera's depth, such as depth={bits} (--depth {bits}), or "
            f"depth={FULL_DEPTH} if they are meant to be that dark."
        )
    return None


def _white(depth: int) -> int:
    """What the largest value of that many bits comes to, at most, when 16 bits are scaled to 8."""
    return 1 << (depth - 8)
