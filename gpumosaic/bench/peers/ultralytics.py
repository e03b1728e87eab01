"""Ultralytics' own training loader, built by its own functions."""

import io
import os
from collections.abc import Iterator
from contextlib import redirect_stdout
from dataclasses import fields, replace
from pathlib import Path
from typing import Any

from gpumosaic.bench.copies import Copies
from gpumosaic.bench.streams import waiter
from gpumosaic.bench.timing import Pace, Stream, measure
from gpumosaic.machine.resources import usable_cores
from gpumosaic.recipes import Yolo

SENT = ("img", "bboxes", "cls", "batch_idx", "masks", "keypoints")
BUFFER_BATCHES = 8  # a worker keeps this many batches' images as partners, and is slower until it has them


def go_offline(folder: Path) -> None:
    """Call before Ultralytics is imported: it then fetches nothing, prints nothing and leaves its settings alone."""
    os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="0", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(folder))


class _CountingDecodes:
    """A stock dataset whose samples also say how many files were decoded for them."""

    def __init__(self, dataset: Any) -> None:
        self._dataset, self._decodes = dataset, 0
        self.collate_fn = dataset.collate_fn
        dataset.load_image = self._load_image

    def _load_image(self, index: int, *args: Any, **options: Any) -> Any:
        self._decodes += self._dataset.ims[index] is None
        return type(self._dataset).load_image(self._dataset, index, *args, **options)

    def __len__(self) -> int:
        return len(self._dataset)

    def __getitem__(self, index: int) -> dict[str, Any]:
        self._decodes = 0
        return self._dataset[index] | {"decodes": self._decodes}


def _dataset(copies: Copies, recipe: Yolo, batch_size: int, cache: bool) -> _CountingDecodes:
    from ultralytics.cfg import DEFAULT_CFG_DICT, get_cfg
    from ultralytics.data import build_yolo_dataset

    data, shared = copies.data, {field.name for field in fields(recipe)} & DEFAULT_CFG_DICT.keys()
    settings = {name: getattr(recipe, name) for name in shared - {"epochs", "close_mosaic"}} | {"task": data.task}
    # No augmentations: where Albumentations is installed it would add work that gm.Yolo does not do.
    arguments = get_cfg(overrides=settings | {"imgsz": recipe.width, "cache": cache and "ram", "augmentations": []})
    listing = copies.folder / "listed.txt"
    listing.write_text("\n".join(data.paths), encoding="utf-8")
    description = {"names": dict(enumerate(data.names)), "nc": len(data.names), "channels": recipe.channels}
    if data.keypoints is not None:
        description |= {"kpt_shape": data.keypoints.shape[1:], "flip_idx": list(data.flip_idx or ())}
    with redirect_stdout(io.StringIO()):  # its progress bars ignore YOLO_VERBOSE
        dataset = build_yolo_dataset(arguments, str(listing), batch_size, description)
    if cache and not dataset.cache:
        raise MemoryError("Ultralytics finds too little free memory for its RAM cache")
    return _CountingDecodes(dataset)


def _stream(name: str, dataset: _CountingDecodes, batch_size: int, workers: int, device: str, dtype: str) -> Stream:
    import torch
    from ultralytics.data import build_dataloader

    loader = build_dataloader(dataset, batch_size, workers, device=device)

    def batches() -> Iterator[tuple[int, int]]:
        while True:
            for batch in loader:
                # What its trainer does before the model sees a batch.
                images, *_ = (batch[key].to(device, non_blocking=True) for key in SENT if key in batch)
                if dtype != "uint8":
                    images = images.to(getattr(torch, dtype)).div_(255)
                yield len(images), sum(batch["decodes"])

    workers = loader.num_workers  # it may have taken fewer
    return Stream(
        f"{name}, {workers} worker{'s' * (workers != 1)}",
        batches(),
        waiter(device),
        ahead=workers * (loader.prefetch_factor + 1) if workers else 0,
        warm_up=BUFFER_BATCHES * max(workers, 1),
        processes=workers,
        close=loader.close,
    )


def ultralytics_stream(
    copies: Copies, recipe: Yolo, batch_size: int, device: str, dtype: str, cache: bool, pace: Pace
) -> Stream:
    """At the worker count that a short trial finds best on the cores that this thread may use."""
    go_offline(copies.folder)
    dataset, cores = _dataset(copies, recipe, batch_size, cache), usable_cores()
    name = "Ultralytics, RAM cache" if cache else "Ultralytics"

    def trial(workers: int) -> float:
        stream = _stream(name, dataset, batch_size, workers, device, dtype)
        # Taken without a pause from its start, it has no batch in hand.
        return measure(replace(stream, ahead=max(workers, 1), warm_up=0), replace(pace, repeats=1)).steady

    best = max(sorted({cores // 2, cores * 3 // 4, cores}, reverse=True), key=trial)
    stream = _stream(name, dataset, batch_size, best, device, dtype)
    return replace(stream, warm_up=1 if cache else max(1, stream.warm_up - stream.ahead))
