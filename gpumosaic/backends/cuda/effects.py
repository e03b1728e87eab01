"""The launcher of kernels/effects.cu."""

from collections.abc import Sequence

import cv2
import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.cuda.device import Device, blocks, checked
from gpumosaic.machine.threads import Workers
from gpumosaic.plan.effects import Step

BLOCK = (32, 8, 1)
WITH_NEIGHBOURS = ("convolve", "median")  # these read one picture and write another


class Pictures:
    """Finished pictures of the images of one batch that drew an effect."""

    def __init__(self, device: Device, steps: Sequence[Step], images: int, size: tuple[int, int]) -> None:
        self._device, self._steps, self._size = device, [step for step in steps if len(step.images)], size
        device.kernel("effects.cu", "table")  # compiled now, and not at the step that first draws a rare effect
        self._bytes = 4 * size[0] * size[1]
        self._place = np.full(images, -1)  # among the pictures in memory
        for step in self._steps:
            self._place[step.images] = 0
        drew = int((self._place == 0).sum())
        self._place[self._place == 0] = np.arange(drew)
        spare = max((len(step.images) for step in self._steps if step.kind in WITH_NEIGHBOURS), default=0)
        self._spare = np.arange(drew, drew + spare)
        self.memory = device.allocate((drew + spare) * self._bytes)

    @property
    def addresses(self) -> np.ndarray:
        """Where each image's picture is now; 0 for one that has none."""
        return np.where(self._place < 0, 0, self.memory.data.ptr + self._place * self._bytes).astype(np.uint64)

    def apply(self, noise_table: Array, workers: Workers) -> None:
        """Queue every step. One that calls the user's function waits for the stream."""
        if not self._steps:
            return
        _values, values_at = self._device.upload(
            *(checked("values", s.values, np.float32, len(s.images), None) for s in self._steps)
        )
        tables, places = [], []
        for step, address in zip(self._steps, values_at, strict=True):
            count, before = len(step.images), self._place[step.images]
            if step.kind in WITH_NEIGHBOURS:
                self._place[step.images], self._spare[:count] = self._spare[:count], before
            passes = np.empty((count, 3), np.int64)  # from, to, values
            passes[:, 0], passes[:, 1] = before, self._place[step.images]
            passes[:, :2] = passes[:, :2] * self._bytes + self.memory.data.ptr
            passes[:, 2] = address + np.arange(count) * step.values.strides[0]
            tables.append(passes)
            places.append(before)
        _passes, passes_at = self._device.upload(*tables)
        for step, address, place in zip(self._steps, passes_at, places, strict=True):
            if step.kind == "call":
                self._call(step, place, workers)
            else:
                self._launch(step, np.uint64(address), noise_table)

    def _launch(self, step: Step, passes: np.uint64, noise_table: Array) -> None:
        device, (width, height), count = self._device, self._size, len(step.images)

        def over(across: int, down: int) -> tuple[int, int, int]:
            return blocks(across, BLOCK[0]), blocks(down, BLOCK[1]), count

        arguments: tuple[object, ...] = passes, np.int32(width), np.int32(height)
        if step.kind == "noise":
            arguments += (noise_table,)
        elif step.kind == "clahe":
            grid = int(step.values[0, 1])
            arguments += np.int32(grid), device.xp.zeros((count, grid, grid, 256), np.int32)
            device.kernel("effects.cu", "clahe_count")(over(width + grid, height + grid), BLOCK, arguments)
            device.kernel("effects.cu", "clahe_tables")((grid, grid, count), (1, 1, 1), arguments)
        device.kernel("effects.cu", step.kind)(over(width, height), BLOCK, arguments)

    def _call(self, step: Step, places: np.ndarray, workers: Workers) -> None:
        device, function, (width, height) = self._device, step.function, self._size
        assert function
        pictures = [self.memory[place * self._bytes : (place + 1) * self._bytes] for place in places.tolist()]
        words = [device.download(picture).reshape(height, width, 4) for picture in pictures]

        def call(item: int) -> None:
            result = function(cv2.cvtColor(words[item], cv2.COLOR_RGBA2RGB), int(step.values[item, 0]))
            cv2.cvtColor(result, cv2.COLOR_RGB2RGBA, dst=words[item])

        workers.wait(workers.submit(call, len(words)))
        for picture, changed in zip(pictures, words, strict=True):
            picture.set(changed.reshape(-1))
