"""Pipelines of DALI's own operators: a mosaic, and decoding alone."""

import json
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gpumosaic.backends.cuda.dali import decoded
from gpumosaic.bench.copies import Copies
from gpumosaic.bench.streams import gpu_of, waiter
from gpumosaic.bench.timing import Pace, Stream, measure
from gpumosaic.machine.resources import usable_cores
from gpumosaic.plan.output import OutputFormat

QUEUE_DEPTH = 2
DECODER_LOADS = (1.0, 0.85, 0.65)
CUT_RANGE = (0.2, 0.8)


def _write_coco(copies: Copies) -> Path:
    data, path = copies.data, copies.folder / "instances.json"
    owners = np.arange(len(data)).repeat(np.diff(data.box_starts))
    boxes = np.hstack([data.boxes[:, :2] - data.boxes[:, 2:] / 2, data.boxes[:, 2:]]) * np.tile(data.sizes[owners], 2)
    images = [
        {"id": index, "file_name": Path(file).name, "width": width, "height": height}
        for index, (file, (width, height)) in enumerate(zip(data.paths, data.sizes.tolist(), strict=True))
    ]
    annotations = [
        {"image_id": owner, "bbox": box, "category_id": class_ + 1}
        for owner, box, class_ in zip(owners.tolist(), boxes.round(2).tolist(), data.classes.tolist(), strict=True)
    ]
    categories = [{"id": index + 1} for index in range(len(data.names))]
    path.write_text(json.dumps({"images": images, "annotations": annotations, "categories": categories}))
    return path


def _mosaic(images: Any, boxes: Any, labels: Any, size: tuple[int, int]) -> tuple[Any, Any, Any]:
    """Four crops from within the batch, meeting at a random point. Boxes are x1, y1, x2, y2 in 0..1."""
    from nvidia.dali import fn, types

    def whole(values: Any) -> Any:
        return fn.cast(values, dtype=types.INT32)

    def relative(pixels: Any) -> Any:
        return fn.cat(pixels, pixels) / np.array(size * 2, np.float32)

    sides = np.array(size, np.int32)
    cut = whole(fn.random.uniform(range=CUT_RANGE, shape=[2]) * sides)
    tiles = []
    for far in (np.array(corner, np.int32) for corner in product((0, 1), repeat=2)):
        partner, place, shape = fn.batch_permutation(), cut * far, cut * (1 - 2 * far) + sides * far
        crop: Any = fn.random_bbox_crop(
            *(fn.permute_batch(part, indices=partner) for part in (boxes, labels)),
            crop_shape=shape,
            input_shape=size,
            bbox_layout="xyXY",
            allow_no_crop=False,
        )
        anchor, _, kept, kept_labels = crop
        moved = kept * relative(shape) + relative(place)
        tiles.append((partner, whole(anchor)[::-1], shape[::-1], place[::-1], moved, kept_labels))
    *regions, tile_boxes, tile_labels = zip(*tiles, strict=True)
    partners, anchors, shapes, places = (fn.stack(*parts) for parts in regions)
    pasted = fn.multi_paste(
        images, in_ids=partners, in_anchors=anchors, shapes=shapes, out_anchors=places, output_size=size[::-1]
    )
    return pasted, fn.cat(*tile_boxes), fn.cat(*tile_labels)


class Tuning(NamedTuple):
    batch_size: int
    threads: int
    hw_decoder_load: float = 1.0


class DaliPeer:
    """Both pipelines decode one file for each output image."""

    def __init__(self, copies: Copies, device: str) -> None:
        self._images, self._annotations, self._device = copies.folder / "images", _write_coco(copies), device
        gpu = gpu_of(device)
        self._gpu = gpu.dali_device if gpu else None

    def _pipeline(self, tuning: Tuning, outputs: Callable[[Any, Any, Any], tuple[Any, ...]]) -> Any:
        from nvidia.dali import Pipeline, fn

        pipeline = Pipeline(tuning.batch_size, tuning.threads, self._gpu, seed=0, prefetch_queue_depth=QUEUE_DEPTH)
        with pipeline:
            read: Any = fn.readers.coco(
                file_root=str(self._images),
                annotations_file=str(self._annotations),
                ltrb=True,
                ratio=True,
                shuffle_after_epoch=True,
            )
            files, boxes, labels = read
            images = decoded(files, self._gpu, tuning.hw_decoder_load)
            pipeline.set_outputs(*outputs(images, boxes, labels))
        pipeline.build()
        return pipeline

    def decoding(self, tuning: Tuning) -> Any:
        return self._pipeline(tuning, lambda images, *_: (images,))

    def mosaic(self, size: tuple[int, int], output: OutputFormat, tuning: Tuning) -> Any:
        """After DALI's YOLOv4 example: resize, twist the colours, flip, paste. It has no jitter and no random zoom."""
        from nvidia.dali import fn, math, types

        def outputs(images: Any, boxes: Any, labels: Any) -> tuple[Any, ...]:
            gains = {name: fn.random.uniform(range=(1 / 1.5, 1.5)) for name in ("brightness", "contrast")}
            flip = fn.random.coin_flip()
            images = fn.resize(images, size=size[::-1])
            images = fn.flip(fn.color_twist(images, hue=fn.random.uniform(range=(-36, 36)), **gains), horizontal=flip)
            # Rounding can leave an edge just outside the image, which the crop refuses.
            boxes = math.clamp(fn.bb_flip(boxes, horizontal=flip, ltrb=True), 0.0, 1.0)
            images, boxes, labels = _mosaic(images, boxes, labels, size)
            images = fn.crop_mirror_normalize(
                images,
                dtype={"float32": types.FLOAT, "float16": types.FLOAT16, "uint8": types.UINT8}[output.dtype],
                output_layout=output.layout[1:].upper(),
                scale=output.scale[0],
            )
            padded = fn.pad(boxes, axes=[0]), fn.pad(labels, fill_value=-1)
            return images, *(part if self._gpu is None else part.gpu() for part in padded)

        return self._pipeline(tuning, outputs)

    def _stream(self, name: str, pipeline: Any) -> Stream:
        def batches() -> Iterator[tuple[int, int]]:
            while True:
                pipeline.run()
                yield pipeline.max_batch_size, pipeline.max_batch_size

        return Stream(name, batches(), waiter(self._device), ahead=QUEUE_DEPTH + 1)

    def best_stream(self, name: str, make: Callable[[Tuning], Any], batch_sizes: list[int], pace: Pace) -> Stream:
        """At the settings that short trials find best, one setting after another."""

        @cache
        def trial(tuning: Tuning) -> float:
            return measure(self._stream(name, make(tuning)), replace(pace, repeats=1)).steady

        cores = usable_cores()
        best = Tuning(batch_sizes[0], cores)
        if self._gpu is not None:
            best = max((best._replace(hw_decoder_load=load) for load in DECODER_LOADS), key=trial)
            best = max((best._replace(threads=max(1, cores // share)) for share in (1, 2, 4)), key=trial)
            best = max((best._replace(batch_size=size) for size in batch_sizes), key=trial)
            name += f" (batch {best.batch_size}, {best.threads} threads, load {best.hw_decoder_load:g})"
        return self._stream(name, make(best))
