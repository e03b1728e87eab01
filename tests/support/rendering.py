"""Executing one Plan with each renderer, from pixels in memory."""

import numpy as np
from hostcuda import HostDevice

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.backends.cpu.render import render_image
from gpumosaic.backends.cpu.store import Store
from gpumosaic.backends.cpu.warp import Source
from gpumosaic.backends.cuda import Device
from gpumosaic.backends.cuda.ingest import ingest, source_bytes
from gpumosaic.backends.cuda.render import Renderer
from gpumosaic.labels.boxes import pad_boxes
from gpumosaic.labels.table import Labels
from gpumosaic.plan.output import OutputFormat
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
    return recipe.lay_out(recipe.draw(cells), sources, Labels.of(data))


def device_of(renderer):
    if renderer == "cuda":
        return Device(0)
    device = HostDevice()
    device.allocate = lambda size: device.xp.empty(size, np.uint8)  # no slack to hide an overrun from the sanitizer
    return device


def ingested(device, picture, factors=(1, 1), grey=False):
    """Each picture gets its own allocations, and starts at an odd address as DALI's may."""
    size, factors = np.array([picture.shape[1::-1]]), np.array([factors])
    decoded = device.xp.asarray(np.insert(picture.ravel(), 0, 0))
    memory = device.allocate(int(source_bytes(-(-size // factors))[0]))
    ingest(device, [decoded.data.ptr + 1], size, factors, [memory.data.ptr], grey)
    return memory


def render(renderer, plan, pictures, output=None):
    """The plan's images as a NumPy batch."""
    output, size = output or OutputFormat.of("uint8"), tuple(plan.images["size"][0].tolist())
    if renderer == "cpu":
        sources = np.array([Source() for _ in pictures], object)
        for source, picture in zip(sources, pictures, strict=True):
            source.pixels = picture
        images, store = np.empty(output.shape(len(plan), size), output.dtype), Store(output)
        for item, image in enumerate(images):
            store(render_image(plan, item, sources[plan.tiles["source"][item]]), image)
        return images
    device = device_of(renderer)
    memory = [ingested(device, picture) for picture in pictures]
    addresses = np.array([*(block.data.ptr for block in memory), 0], np.uint64)
    staged = Renderer(device, output, size).stage(plan, size, addresses[plan.tiles["source"]])
    return staged().get()


def box_rows(renderer, plan, data):
    """For each image a (k, 5) table of class, cx, cy, w, h."""
    labels = Labels.of(data).on(np if renderer == "cpu" else device_of(renderer).xp)
    padded = pad_boxes(plan, labels, np.array([0, len(plan)]))
    table = np.column_stack([to_host(padded.classes), to_host(padded.boxes)])[:-1].reshape(len(plan), -1, 5)
    return [rows[:count] for rows, count in zip(table, padded.host_counts, strict=True)]
