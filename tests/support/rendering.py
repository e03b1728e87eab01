"""Executing one Plan with each renderer, from pixels in memory."""

from functools import partial

import cv2
import numpy as np
from hostcuda import HostDevice

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.backends.base import Scene
from gpumosaic.backends.cpu import render as on_cpu
from gpumosaic.backends.cpu.store import Store
from gpumosaic.backends.cpu.warp import Source
from gpumosaic.backends.cuda import Device
from gpumosaic.backends.cuda.ingest import ingest, source_bytes
from gpumosaic.backends.cuda.masks import fill_masks
from gpumosaic.backends.cuda.outlines import fit_outlines
from gpumosaic.backends.cuda.render import Renderer
from gpumosaic.batch.masks import MaskSource
from gpumosaic.labels.masks import Grid
from gpumosaic.labels.outlines import Shapes, stencils_of
from gpumosaic.labels.packing import pack
from gpumosaic.labels.table import Labels, Rings
from gpumosaic.machine.threads import Workers
from gpumosaic.plan.output import OutputFormat
from gpumosaic.plan.rules import check
from gpumosaic.sampling.randomness import Cells

RENDERERS = ("cpu", "kernel", "cuda")


def dataset_of(pictures, rows):
    """`rows` holds a (k, 5) table of class, cx, cy, w, h for each picture."""
    table = np.concatenate([np.reshape(some, (-1, 5)) for some in rows])
    return gm.Dataset(
        paths=[f"picture {i}" for i in range(len(pictures))],
        sizes=np.array([picture.shape[1::-1] for picture in pictures], np.int32),
        box_starts=np.cumsum([0, *map(len, rows)]),
        boxes=table[:, 1:].astype(np.float32),
        classes=table[:, 0].astype(np.int32),
        track_ids=np.arange(len(table), dtype=np.int32),
        names=[],
        plain=np.ones(len(pictures), bool),
    )


def random_plan(recipe, data, count, seed):
    cells = Cells(seed, 1, np.zeros(count, np.int64), np.arange(count))
    sources = np.random.default_rng(seed).integers(len(data), size=(recipe.selection.slots, count))
    plan = recipe.plan(cells, sources, Labels.of(data))
    check(plan, count, len(data))
    return plan


def device_of(renderer):
    if renderer == "cuda":
        return Device(0)
    device = HostDevice()
    device.allocate = lambda size: device.empty((size,), np.uint8)  # no slack to hide an overrun from the sanitizer
    return device


def ingested(device, picture, factors=(1, 1), grey=False, kept=None):
    """Each picture gets its own allocations, and starts at an odd address as DALI's may."""
    size, factors = np.array([picture.shape[1::-1]]), np.array([factors])
    kept = -(-size // factors) if kept is None else np.array([kept])
    decoded = device.xp.asarray(np.insert(picture.ravel(), 0, 0))
    memory = device.allocate(int(source_bytes(kept)[0]))
    ingest(device, [decoded.data.ptr + 1], [memory.data.ptr], size, kept, factors, grey)
    return memory


def labels_on(device, data):
    labels = Labels.of(data)
    return labels.on(device.xp, labels.rings and Rings(*map(device.xp.asarray, labels.rings))) if device else labels


def render(renderer, plan, pictures, output=None, data=None):
    """The plan's images as a NumPy batch. A plan with stencils needs its `data`."""
    output, size = output or OutputFormat.of("uint8"), tuple(plan.images["size"][0].tolist())
    device, data = (
        None if renderer == "cpu" else device_of(renderer),
        data or dataset_of(pictures, [[]] * len(pictures)),
    )
    scene = Scene(plan, stencils_of(plan, Labels.of(data)), labels_on(device, data).rings, labels=None)
    if renderer == "cpu":
        sources = np.array([Source() for _ in pictures], object)
        for source, picture in zip(sources, pictures, strict=True):
            source.pixels = picture
        images, store = np.empty(output.shape(len(plan), size), output.dtype), Store(output)
        for item, image in enumerate(images):
            store(on_cpu.render_image(scene, item, sources[plan.tiles["source"][item]]), image)
        return images
    memory = [ingested(device, picture) for picture in pictures]
    addresses = np.array([*(block.data.ptr for block in memory), 0], np.uint64)
    workers, rows = Workers(1, 1, lambda: None), slice(0, len(plan))
    try:
        launching = Renderer(device, output, size, workers)
        launcher = launching.launcher(launching.stage(scene, rows, addresses[plan.tiles["source"]]), rows, size)
        return launcher().get()
    finally:
        workers.close(lambda: False)


def label_columns(renderer, plan, data, strides=()):
    """The plan's labels as one padded batch in NumPy. Masks are under (stride, overlap)."""
    device = None if renderer == "cpu" else device_of(renderer)
    labels, fit = labels_on(device, data), partial(fit_outlines, device) if device else on_cpu.fit_outlines
    packed = pack(plan, labels, fit, np.array([0, len(plan)]), np.zeros(len(plan), int))
    columns = packed.views(0)
    for stride in strides:
        fill = partial(fill_masks, device) if device else on_cpu.fill_masks
        source = MaskSource(fill, labels.rings, Shapes(columns["shape_views"], columns["shape_rows"]), None)
        grid = Grid.for_masks(plan.images["size"][0].tolist(), stride)
        columns |= {(stride, overlap): source.draw(packed.host_counts, grid, overlap) for overlap in (True, False)}
    return {name: to_host(column) for name, column in columns.items()}


def box_rows(renderer, plan, data):
    """For each image a (k, 5) table of class, cx, cy, w, h."""
    columns = label_columns(renderer, plan, data)
    table = np.dstack([columns["classes"], columns["boxes"]])
    return [rows[:count] for rows, count in zip(table, columns["counts"], strict=True)]


def warp_is_coarse():
    """OpenCV 4.10 places the CPU renderer's samples on a grid of 1/32 pixel, where later versions are exact."""
    step, shift = np.array([[[0] * 3, [255] * 3]] * 2, np.uint8), np.array([[1, 0, 0.01], [0, 1, 0]])
    return not cv2.warpAffine(step, shift, (1, 1), flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP).any()


# In levels: what half a step of that grid does, along both axes, at an edge from black to white.
WARP_ERROR = 2 * 255 / 64 * warp_is_coarse()
