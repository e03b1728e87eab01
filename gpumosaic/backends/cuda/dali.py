"""A DALI pipeline that decodes the files it is told to."""

import importlib
import os
import weakref
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gpumosaic.errors import DeviceError
from gpumosaic.machine.installation import ON_CPU

DEPTH = 2
PRIMER = str(Path(__file__).with_name("primer.jpg"))
OUT_OF_MEMORY = ("out of memory", "Can't allocate", "bad_alloc", "cudaErrorMemoryAllocation", "ALLOCATOR_FAILURE")


def _path_table(paths: Sequence[str]) -> np.ndarray:
    return np.array([os.fsencode(path) for path in paths]).view(np.uint8).reshape(len(paths), -1)


def decoded(files: Any, device: int | None, hw_decoder_load: float) -> Any:
    """The decoding operator, for a pipeline that is being defined."""
    from nvidia.dali import fn

    return fn.decoders.image(
        files,
        device="cpu" if device is None else "mixed",
        jpeg_fancy_upsampling=True,  # as OpenCV does
        affine=False,  # pinned threads would collide with other ranks' and the trainer's
        hw_decoder_load=hw_decoder_load,
    )


class DaliPipeline:
    """Batches come out in the order in which they were started. After an error it must be dropped."""

    def __init__(self, device: int | None, threads: int, max_batch: int, hw_decoder_load: float) -> None:
        """With `device` None, DALI decodes on the CPU."""
        from nvidia import dali

        self._pipeline = dali.Pipeline(max_batch, threads, device, prefetch_queue_depth=DEPTH)
        with self._pipeline:
            # Without mmap, a file that vanishes or a network mount that stalls is an error and not a SIGBUS.
            files = dali.fn.io.file.read(dali.fn.external_source(name="paths"), dont_use_mmap=True)
            # DALI 2.4's decoder crashes the process on a header that it cannot parse, once a batch is large enough to
            # be parsed on several threads. This operator raises instead; the reshape, to -1, makes the decoder wait.
            shapes = dali.fn.peek_image_shape(files, dtype=dali.types.INT32)
            parsed = dali.fn.reshape(files, shape=shapes[:1] * 0 - 1)
            self._pipeline.set_outputs(
                decoded(parsed, device, hw_decoder_load), files if device is None else files.gpu()
            )
        try:
            self._pipeline.build()
        except RuntimeError as error:
            _raise_if_out_of_memory(error)
            raise DeviceError(
                f"DALI cannot start ({' '.join(str(error).split())}): run `gpumosaic doctor`, {ON_CPU}."
            ) from error
        # The first schedule_run() runs DEPTH batches: feed too few, and outputs lag their inputs from then on. And the
        # first batch's size fixes, as a count, how many images the JPEG hardware gets of every later one.
        self._surplus = DEPTH - 1
        for _ in range(self._surplus):
            self._pipeline.feed_input("paths", _path_table([PRIMER] * max_batch))

    def start(self, paths: Sequence[str]) -> None:
        self._pipeline.feed_input("paths", _path_table(paths))
        self._pipeline.schedule_run()

    def take(self) -> tuple[Any, Any]:
        """Wait for the oldest batch: its pictures and its files. They are ready for any stream, and live while held.

        Raises RuntimeError, for the whole batch, if DALI dislikes one of its files.
        """
        try:
            for _ in range(self._surplus + 1):
                images, files = self._pipeline.share_outputs()
                self._pipeline.release_outputs()
        except RuntimeError as error:
            _raise_if_out_of_memory(error)
            raise
        self._surplus = 0
        return images, files

    def disown(self) -> None:
        """DALI waits for its pipelines when Python exits, which for one with a stalled read is for ever."""
        type(self._pipeline)._pipes.discard(weakref.ref(self._pipeline))


def release_dali_memory() -> None:
    """DALI's pools belong to the process, and keep what a dropped pipeline used."""
    importlib.import_module("nvidia.dali.backend").ReleaseUnusedMemory()  # its type stubs leave this out


def _raise_if_out_of_memory(error: RuntimeError) -> None:
    if any(words in str(error) for words in OUT_OF_MEMORY):
        raise MemoryError(str(error)) from error
