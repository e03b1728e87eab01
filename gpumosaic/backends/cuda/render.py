"""The launcher of kernels/render.cu."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpumosaic.arrays import Array
from gpumosaic.backends.base import Scene
from gpumosaic.backends.cuda.blur import blur_tiles
from gpumosaic.backends.cuda.device import Device, Kernel, blocks, checked
from gpumosaic.backends.cuda.effects import Pictures
from gpumosaic.backends.cuda.masks import fill_masks
from gpumosaic.labels.masks import Grid, stencil_spans
from gpumosaic.labels.outlines import Shapes
from gpumosaic.machine.threads import Workers
from gpumosaic.plan import NO_SOURCE, Plan
from gpumosaic.plan.noise import noise_table
from gpumosaic.plan.output import OutputFormat
from gpumosaic.plan.records import IMAGE, LAYER, TILE, TONE, copy_of

C_TYPES = {"float32": "float", "float16": "__half", "uint8": "uchar"}
NORMALISATION = np.dtype([("scale", "f4", 3), ("bias", "f4", 3)])
COUNTS = np.dtype([("layers", "i4"), ("tiles", "i4"), ("stencilled", "i4")])
STENCILS, PICTURES = 4, 5  # among the kernel's tables
RUN = 4  # pixels for each thread
BLOCK = (16, 8, 1)
FEATURES = ("GENERAL", "STENCILS", "TONES", "FILTERED", "EFFECTS")


def features_of(plan: Plan) -> dict[str, int]:
    general = plan.layers.shape[1] > 1 or not plan.upright
    used = general, plan.stencilled, plan.tones is not None, plan.filtered, plan.effects
    return {name: int(bool(value)) for name, value in zip(FEATURES, used, strict=True)}


def output_defines(output: OutputFormat | None) -> dict[str, object]:
    """None stands for the pictures that effects work on."""
    if output is None:
        return {"OUTPUT": "Word", "CHANNELS": 3, "NHWC": 0}
    nhwc = output.layout == "nhwc" and output.channels > 1
    return {"OUTPUT": C_TYPES[output.dtype], "CHANNELS": output.channels, "NHWC": int(nhwc)}


@dataclass(frozen=True)
class Staged:
    """Rows of a plan on the device. Hold it, and the sources, until its renders are done."""

    kernel: Kernel
    first: int
    addresses: list[int]  # of images, layers, tiles, tones, stencils, pictures and the noise table
    strides: list[int]  # from one image to the next
    counts: np.ndarray
    memory: list[Any]

    def tables(self, first: int) -> tuple[Any, ...]:
        """The first arguments of a launch that begins with that image of the plan."""
        offsets = ((first - self.first) * stride for stride in self.strides)
        return *(np.uint64(at + offset) for at, offset in zip(self.addresses, offsets, strict=True)), self.counts


class Renderer:
    def __init__(self, device: Device, output: OutputFormat, largest_size: tuple[int, int], workers: Workers) -> None:
        self._device, self._output, self._largest_size, self._workers = device, output, largest_size, workers
        self._normalisation = np.array([(np.resize(output.scale, 3), np.resize(output.bias, 3))], NORMALISATION)
        self._noise_table: Array = None
        self._forms: dict[tuple[Any, ...], tuple[Any, ...]] = {}

    def release(self) -> None:
        self._noise_table = None

    def stage(self, scene: Scene, rows: slice, addresses: np.ndarray) -> Staged:
        """Queue the upload of these rows of the plan, and whatever passes come before the render.

        `addresses` are those of the tiles' sources. Unless the plan needs a single pass, the rows have one size.
        """
        device, features, plan = self._device, features_of(scene.plan), scene.plan.part(rows.start, rows.stop)
        count, depth, per_layer = shape = addresses.shape
        if self._noise_table is None:
            self._noise_table = device.xp.asarray(noise_table())
        tiles = copy_of(checked("tiles", plan.tiles, TILE, *shape))
        tiles["address"] = checked("addresses", addresses, np.uint64, *shape)
        if not (addresses.astype(bool) | (tiles["source"] == NO_SOURCE)).all():
            raise ValueError("addresses must hold one for every tile that has a source.")
        memory = (
            [] if scene.plan.single_pass else [blur_tiles(device, tiles.reshape(count, depth * per_layer), plan.sharp)]
        )
        tables = [
            checked("images", plan.images, IMAGE, count),
            checked("layers", plan.layers, LAYER, count, depth),
            tiles,
        ]
        tables.append(np.empty((count, 0), TONE) if plan.tones is None else checked("tones", plan.tones, TONE, *shape))
        uploaded, tables_at = device.upload(*tables)
        staged = Staged(
            device.kernel("render.cu", "render", **output_defines(self._output), **features),
            rows.start,
            [*tables_at, 0, 0, self._noise_table.data.ptr],
            [*(table[:1].nbytes for table in tables), 0, 0, 0],
            np.array([(depth, per_layer, sum(1 << layer for layer in plan.stencilled))], COUNTS),
            [*memory, uploaded, self._noise_table],
        )
        if count and plan.stencilled:
            self._add_stencils(staged, scene, rows, plan)
        if count and plan.effects:
            self._add_effects(staged, plan, features)
        return staged

    def _add_stencils(self, staged: Staged, scene: Scene, rows: slice, plan: Plan) -> None:
        if scene.rings is None:
            raise ValueError("A plan with stencils needs a dataset with outlines.")
        shapes = Shapes(*map(self._device.xp.asarray, scene.stencils_of(rows.start, rows.stop)))
        (first, counts), grid = stencil_spans(plan), Grid.for_stencils(plan.images["size"][0].tolist())
        planes = fill_masks(
            self._device, scene.rings, shapes, first.ravel(), counts.ravel(), grid, "plane for each picture"
        )
        staged.memory.append(planes)
        staged.addresses[STENCILS] = planes.data.ptr

    def _add_effects(self, staged: Staged, plan: Plan, features: dict[str, int]) -> None:
        device, (width, height) = self._device, plan.images["size"][0].tolist()
        kernel = device.kernel("render.cu", "render", **output_defines(None), **features)
        pictures = Pictures(device, plan.effects, len(plan), (width, height))
        table, (staged.addresses[PICTURES],) = device.upload(pictures.addresses)
        if pictures.memory.size:
            arguments = (
                *staged.tables(staged.first),
                np.uint64(0),
                self._normalisation,
                np.int32(width),
                np.int32(height),
            )
            kernel(_grid(len(plan), (width, height)), BLOCK, arguments)
            pictures.apply(self._noise_table, self._workers)
            table, (staged.addresses[PICTURES],) = device.upload(pictures.addresses)
        staged.memory.extend([pictures.memory, table])

    def launcher(self, staged: Staged, rows: slice, size: tuple[int, int]) -> "Launcher":
        if (key := (rows.stop - rows.start, size)) not in self._forms:
            self._forms[key] = self._batch_form(*key)
        return Launcher(self._device, staged, staged.tables(rows.start), *self._forms[key])

    def _batch_form(self, count: int, size: tuple[int, int]) -> tuple[Any, ...]:
        output = self._output
        # Always as much as the largest size takes, so that a change of size needs no new block from the driver.
        room = math.prod(output.shape(count, self._largest_size)) * np.dtype(output.dtype).itemsize
        if size[0] * size[1] > math.prod(self._largest_size):
            raise ValueError(f"The size {size} is larger than the largest, {self._largest_size}.")
        settings = self._normalisation, np.int32(size[0]), np.int32(size[1])
        form = output.shape(count, size), np.dtype(output.dtype)
        return _grid(count, size), settings, form, room


def _grid(count: int, size: tuple[int, int]) -> tuple[int, int, int]:
    return blocks(size[0], BLOCK[0] * RUN), blocks(size[1], BLOCK[1]), count


@dataclass(slots=True)
class Launcher:
    """One batch's render, with all that can be worked out beforehand."""

    device: Device
    staged: Staged
    tables: tuple[Any, ...]
    grid: tuple[int, int, int]
    settings: tuple[Any, ...]
    form: tuple[tuple[int, ...], np.dtype]
    room: int

    def __call__(self) -> Array:
        """Queue it on the current stream."""
        images = self.device.xp.ndarray(*self.form, self.device.malloc(self.room, "images"))
        if self.room:
            self.staged.kernel(self.grid, BLOCK, (*self.tables, images, *self.settings))
        return images
