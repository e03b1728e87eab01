"""The pipeline that RT-DETR and D-FINE train with, of torchvision's transforms, as a stream to be timed."""

import random
from itertools import cycle, islice

from PIL import Image

from gpumosaic.arrays import corners_of
from gpumosaic.bench.streams import call_stream
from gpumosaic.bench.timing import Stream
from gpumosaic.datasets import Dataset


def torchvision_stream(data: Dataset, size: int, batch_size: int) -> Stream:
    import torch
    from torchvision import tv_tensors
    from torchvision.transforms import v2

    torch.set_num_threads(1)  # as in a DataLoader's worker
    transforms = v2.Compose(
        [
            v2.RandomPhotometricDistort(p=0.5),
            v2.RandomZoomOut(fill=0),
            v2.RandomApply([v2.RandomIoUCrop()], p=0.8),
            v2.SanitizeBoundingBoxes(),
            v2.RandomHorizontalFlip(),
            v2.Resize((size, size)),
            v2.SanitizeBoundingBoxes(),
            v2.PILToTensor(),
            v2.ToDtype(torch.float32, scale=True),
        ]
    )
    sides = [*range(size * 3 // 4 // 32 * 32, size * 5 // 4 + 1, 32), size, size]
    samples = cycle(sample for sample in data if len(sample.boxes))

    def loaded(sample):
        corners = corners_of(sample.boxes) * (sample.size * 2)
        boxes = tv_tensors.BoundingBoxes(corners, format="xyxy", canvas_size=sample.size[::-1], dtype=torch.float32)
        return transforms(
            Image.open(sample.path).convert("RGB"), {"boxes": boxes, "labels": torch.tensor(sample.classes)}
        )

    def batch():
        images, targets = zip(*map(loaded, islice(samples, batch_size)), strict=True)
        return torch.nn.functional.interpolate(torch.stack(images), random.choice(sides)), targets

    return call_stream("torchvision", batch, batch_size, decodes=batch_size)
