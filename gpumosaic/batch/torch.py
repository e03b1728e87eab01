"""Batches in the forms that PyTorch detectors take."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from gpumosaic.arrays import Array

if TYPE_CHECKING:
    from gpumosaic.batch.batch import Batch

Target = dict[str, torch.Tensor]

# As a share of the image. Some 160 float32 steps, so a side is still positive after the model has rescaled it.
MIN_SIDE = 1e-5


def as_tensor(array: Array) -> torch.Tensor:
    return array if isinstance(array, torch.Tensor) else torch.from_dlpack(array)


def _float_planes(batch: "Batch") -> torch.Tensor:
    """(N, C, H, W). From "nhwc" this is a view, which torch knows as channels_last."""
    images = batch.images if batch.layout == "nchw" else batch.images.permute(0, 3, 1, 2)
    return images if images.is_floating_point() else images.float().div_(255)


def _per_image(batch: "Batch", **padded: torch.Tensor) -> list[Target]:
    counts = batch.host_counts.tolist()
    return [{key: rows[image, :count] for key, rows in padded.items()} for image, count in enumerate(counts)]


def _corners_px(batch: "Batch") -> torch.Tensor:
    boxes = batch.boxes.float()
    centre, half = boxes[..., :2], boxes[..., 2:] / 2
    low = (centre - half).clamp(0, 1 - MIN_SIDE)
    corners = torch.cat([low, torch.maximum(centre + half, low + MIN_SIDE).clamp(max=1)], dim=-1)
    for axis, side in enumerate(batch.size):  # as scalars: making a tensor of them on a GPU would wait for it
        corners[..., axis::2].mul_(side)
    return corners


def for_torchvision(batch: "Batch") -> tuple[list[torch.Tensor], list[Target]]:
    labels = batch.classes.long() + 1  # 0 is the background
    return list(_float_planes(batch)), _per_image(batch, boxes=_corners_px(batch), labels=labels)


def for_detr(batch: "Batch") -> dict[str, Any]:
    labels = _per_image(batch, boxes=batch.boxes, class_labels=batch.classes.long())
    return {"pixel_values": _float_planes(batch), "labels": labels}


FORMS: dict[str, Callable[["Batch"], Any]] = {"torchvision": for_torchvision, "detr": for_detr}
