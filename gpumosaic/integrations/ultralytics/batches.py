"""A Batch as the dict that Ultralytics' losses and metrics read. Nothing here waits for a GPU or copies an image."""

from typing import Any

import numpy as np
import torch

from gpumosaic.batch.batch import Batch
from gpumosaic.datasets import Dataset

DTYPE = "uint8"  # the stock `preprocess_batch`, and any that a user wrote, divides by 255


def batch_dict(batch: Batch, data: Dataset, args: Any) -> dict[str, Any]:
    """The objects of all images come in one list, without padding."""
    tensors = batch.torch()
    image, row = _object_places(batch.host_counts, tensors.images.device)
    boxes = tensors.boxes if tensors.oriented_boxes is None else tensors.oriented_boxes
    entries = {
        "img": tensors.images if batch.layout == "nchw" else tensors.images.permute(0, 3, 1, 2),
        "bboxes": boxes[image, row],
        "cls": tensors.classes[image, row].float().unsqueeze(1),
        "batch_idx": image.float(),
        "im_file": [data.paths[index] for index in batch.host_indices.tolist()],
        "resized_shape": [batch.size[::-1]] * len(batch),
    }
    if tensors.keypoints is not None:
        entries["keypoints"] = tensors.keypoints[image, row]
    if data.task == "segment":
        rows = tensors.masks(args.mask_ratio, overlap=True)
        entries["masks"] = rows if args.overlap_mask else tensors.masks(args.mask_ratio, overlap=False)
        entries["sem_masks"] = _class_maps(rows, tensors.classes)
    return entries


def source_entries(batch: Batch) -> dict[str, Any]:
    """What takes predictions on a validation batch back to the original images."""
    assert batch.source_maps is not None
    scale, shift = batch.source_maps[:, :2], batch.source_maps[:, 2:]
    # The maps are in single precision, but images and margins are whole pixels.
    gains = np.rint(batch.source_sizes / scale) / batch.source_sizes
    margins = np.rint(-shift / scale).astype(int)
    return {
        "ori_shape": [(height, width) for width, height in batch.source_sizes.tolist()],
        "ratio_pad": [((y, x), tuple(margin)) for (x, y), margin in zip(gains.tolist(), margins.tolist(), strict=True)],
    }


def _object_places(counts: np.ndarray, device: torch.device) -> tuple[torch.Tensor, ...]:
    """Each object's image, and its row there. The host works them out, in less time than it takes to ask a GPU to."""
    places = torch.from_numpy(np.array(np.nonzero(np.arange(counts.max()) < counts[:, None])))
    if device.type == "cuda":
        places = places.pin_memory().to(device, non_blocking=True)
    return places.unbind()


def _class_maps(rows: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
    """The class of each cell's object, and 0 for none. YOLO26 trains on these too."""
    by_row = torch.nn.functional.pad(classes.float(), (1, 0))
    return by_row.gather(1, rows.flatten(1).long()).view(rows.shape)
