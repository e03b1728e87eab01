"""The launcher of kernels/render.cu."""

import math
from collections.abc import Callable

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.cuda.blur import blur_tiles
from gpumosaic.backends.cuda.device import Device, blocks
from gpumosaic.plan.noise import noise_table
from gpumosaic.plan.output import OutputFormat
from gpumosaic.plan.records import Plan

C_TYPES = {"float32": "float", "float16": "__half", "uint8": "uchar"}
NORMALISATION = np.dtype([("scale", "f4", 3), ("bias", "f4", 3)])
RUN = 4  # pixels for each thread
BLOCK = (8, 32, 1)


def render_defines(output: OutputFormat, general: bool) -> dict[str, object]:
    nhwc = output.layout == "nhwc" and output.channels > 1
    return {"OUTPUT": C_TYPES[output.dtype], "CHANNELS": output.channels, "NHWC": int(nhwc), "GENERAL": int(general)}


class Renderer:
    def __init__(self, device: Device, output: OutputFormat, largest_size: tuple[int, int]) -> None:
        self._device, self._output, self._largest_size = device, output, largest_size
        self._normalisation = np.array([(np.resize(output.scale, 3), np.resize(output.bias, 3))], NORMALISATION)
        self._noise_table: Array = None

    def release(self) -> None:
        self._noise_table = None

    def stage(self, plan: Plan, size: tuple[int, int], addresses: np.ndarray) -> Callable[[], Array]:
        """Queue the upload of a plan, and its blurs. The result queues the render, on whichever stream is then current.

        It owns the plan's device memory: hold it, and the sources, until the render is done.
        """
        device, output = self._device, self._output
        count, layers, tiles_per_layer = plan.tiles.shape
        if not count:
            return lambda: device.xp.empty(output.shape(0, size), output.dtype)
        if self._noise_table is None:
            self._noise_table = device.xp.asarray(noise_table())
        tiles = plan.tiles.view(np.uint8).copy().view(plan.tiles.dtype)  # as bytes; field by field is ten times slower
        tiles["address"] = addresses
        blurred = blur_tiles(device, tiles.reshape(count, -1), plan.sharp) if tiles["blur"].any() else None
        tables, table_addresses = device.upload(plan.images, plan.layers, tiles)
        kernel = device.kernel("render.cu", "render", **render_defines(output, layers > 1 or not plan.upright))
        grid = blocks(size[0], BLOCK[0] * RUN), blocks(size[1], BLOCK[1]), count
        inputs = *table_addresses, self._noise_table
        settings = self._normalisation, *map(np.int32, (*size, layers, tiles_per_layer))
        shape, room = output.shape(count, size), math.prod(output.shape(count, self._largest_size))

        def render(_memory: object = (tables, blurred)) -> Array:
            # Always as much as the largest size takes, so that a change of size needs no new block from the driver.
            images = device.xp.empty(room, output.dtype)[: math.prod(shape)].reshape(shape)
            kernel(grid, BLOCK, (*inputs, images, *settings))
            return images

        return render
