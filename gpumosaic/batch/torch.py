"""Batches in the forms that PyTorch detectors take."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch

from gpumosaic.arrays import Array, corners_of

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
    corners = corners_of(batch.boxes.float())
    low = corners[..., :2].clamp(0, 1 - MIN_SIDE)
    return _in_pixels(torch.cat([low, torch.maximum(corners[..., 2:], low + MIN_SIDE).clamp(max=1)], dim=-1), batch, 4)


def _in_pixels(values: torch.Tensor, batch: "Batch", coordinates: int) -> torch.Tensor:
    """In place, for the first `coordinates` on the last axis."""
    for axis, side in enumerate(batch.size):  # as scalars: making a tensor of them on a GPU would wait for it
        values[..., axis:coordinates:2].mul_(side)
    return values


def for_torchvision(batch: "Batch") -> tuple[list[torch.Tensor], list[Target]]:
    if batch.normalised:
        raise ValueError(
            "torchvision's detectors normalise their input, so these images would be normalised twice: make the "
            "loader without mean and std."
        )
    columns = {"boxes": _corners_px(batch), "labels": batch.classes.long() + 1}  # 0 is the background
    if batch.keypoints is not None:
        columns["keypoints"] = _in_pixels(batch.keypoints.clone(), batch, 2)
    targets = _per_image(batch, **columns)
    if batch.mask_source is not None:
        for target, masks in zip(targets, batch.masks(1, overlap=False).split(batch.host_counts.tolist()), strict=True):
            target["masks"] = masks
    return list(_float_planes(batch)), targets


def for_detr(batch: "Batch") -> dict[str, Any]:
    labels = _per_image(batch, boxes=batch.boxes, class_labels=batch.classes.long())
    return {"pixel_values": _float_planes(batch), "labels": labels}


FORMS: dict[str, Callable[["Batch"], Any]] = {"torchvision": for_torchvision, "detr": for_detr}
