"""One step's images with their labels."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from gpumosaic import arrays
from gpumosaic.arguments import one_of, switch, whole
from gpumosaic.arrays import Array
from gpumosaic.batch.masks import MaskSource
from gpumosaic.batch.predictions import in_sources
from gpumosaic.labels.masks import Grid

DEVICE_FIELDS = ("images", "boxes", "classes", "counts", "indices", "track_ids")
OPTIONAL_FIELDS = ("keypoints", "oriented_boxes")


@dataclass(eq=False, repr=False)
class Batch:
    """N images with up to M boxes each. The arrays are the holder's own: NumPy on the CPU, CuPy on a GPU."""

    images: Array  # (N, C, H, W), or (N, H, W, C)
    boxes: Array  # (N, M, 4) float32 cx, cy, w, h in 0..1, padded with 0
    classes: Array  # (N, M) int32, padded with -1
    counts: Array  # (N,) int32
    indices: Array  # (N,) int64 dataset index of each image's main source
    track_ids: Array  # (N, M) int32, padded with -1
    # What follows is always on the host, so reading it never waits for the device.
    host_counts: np.ndarray
    host_indices: np.ndarray
    size: tuple[int, int]  # width, height
    layout: str
    source_sizes: np.ndarray  # (N, 2) width and height of each main source
    source_maps: np.ndarray | None  # (N, 4) source x, y = batch x, y * [:2] + [2:]; None unless that says it all
    image_ids: list[Any] | None  # COCO's, per image
    category_ids: Any  # COCO's, per class, or None
    stream: Any = None  # the CuPy stream that wrote the arrays, and that their memory returns to
    normalised: bool = False  # by the loader's mean and std
    # By the dataset's task; row for row with the boxes, and padded with 0.
    keypoints: Array | None = None  # (N, M, K, 3) float32 x, y in 0..1, and v: 0 where the point is not shown
    oriented_boxes: Array | None = None  # (N, M, 5) float32 cx, cy, w, h in 0..1, and the angle of w in radians
    mask_source: MaskSource | None = None
    extra_columns: dict[str, Array] = field(default_factory=dict)  # the dataset's, (N, M, ...) each

    @classmethod
    def of(cls, columns: dict[str, Array], **fields: Any) -> Self:
        """`columns` are emptied of those that have a field of their own."""
        named = {name: columns.pop(name) for name in (*DEVICE_FIELDS, *OPTIONAL_FIELDS) if name in columns}
        return cls(**named, extra_columns=columns, **fields)

    def __len__(self) -> int:
        return len(self.host_counts)

    def __repr__(self) -> str:
        pixels = "{}x{} {} {}".format(*self.size, str(self.images.dtype).removeprefix("torch."), self.layout)
        place = f"{arrays.library_of(self.images)} on {arrays.device_name(self.images)}"
        return f"Batch(images={len(self)}, boxes={self.host_counts.sum()}, {pixels}, {place})"

    def __getstate__(self) -> dict[str, Any]:
        """A copy of a CuPy stream would destroy the stream a second time."""
        return vars(self) | {"stream": None}

    def _converted(self, convert: Callable[[Array], Array]) -> Self:
        with arrays.working_on(self.images, self.stream):
            named = {name: getattr(self, name) for name in (*DEVICE_FIELDS, *OPTIONAL_FIELDS)}
            converted = {name: convert(array) for name, array in named.items() if array is not None}
            extra = {name: convert(array) for name, array in self.extra_columns.items()}
            return replace(self, stream=None, extra_columns=extra, **converted)

    def torch(self) -> Self:
        """The same memory as torch tensors, ready to read on torch's current stream."""
        from gpumosaic.batch.torch import as_tensor

        return self._converted(as_tensor)

    def jax(self) -> Self:
        """The same memory as JAX arrays. Unless JAX has x64 enabled, `indices` is an int32 copy."""
        from gpumosaic.batch.jax import as_jax

        return self._converted(as_jax)

    def to(self, *args: Any, **options: Any) -> Self:
        """As torch tensors, by the arguments of `Tensor.to`. The labels follow the images' device, not their dtype."""
        tensors = self.torch()
        images = tensors.images = tensors.images.to(*args, **options)
        non_blocking = options.get("non_blocking", False)
        return tensors._converted(lambda tensor: tensor.to(images.device, non_blocking=non_blocking))

    def masks(self, stride: int = 4, overlap: bool = True) -> Array:
        """Drawn now, with a cell for each `stride` x `stride` pixels, in the batch's library and on its device.

        With `overlap`, an int32 map (N, h, w) that holds i + 1 for row i, the smaller on top. Without, uint8 (B, h, w)
        of 0 and 1 for the batch's B objects, image by image.
        """
        if self.mask_source is None:
            raise ValueError("This batch has no masks: open the dataset with task='segment'.")
        grid = Grid.for_masks(self.size, whole("stride", stride, 1, min(self.size)))
        with arrays.working_on(self.mask_source.shapes.rows, self.mask_source.stream):
            masks = self.mask_source.draw(self.host_counts, grid, switch("overlap", overlap))
            match arrays.library_of(self.counts):
                case "torch":
                    from gpumosaic.batch.torch import as_tensor

                    return as_tensor(masks).to(self.counts.device)
                case "jax":
                    from gpumosaic.batch.jax import as_jax

                    return as_jax(masks)
        return masks

    def truth(self, max_boxes: int | None = None) -> Array:
        """Darknet's (N, max_boxes or M, 6) float32 rows of cx, cy, w, h, class, track id, padded with zeros.

        An image with more than `max_boxes` boxes keeps its first ones.
        """
        rows = self.boxes.shape[1] if max_boxes is None else whole("max_boxes", max_boxes, 1)
        xp = arrays.module_of(self.boxes)
        with arrays.working_on(self.boxes, self.stream):
            ids = xp.stack([self.classes[:, :rows], self.track_ids[:, :rows]], axis=-1).clip(min=0)
            truth = xp.concatenate([self.boxes[:, :rows], arrays.as_dtype(ids, "float32")], axis=-1)
            return truth if truth.shape[1] == rows else arrays.padded_rows(truth, rows)

    def targets(self, form: str) -> Any:
        """A torch model's arguments: `model(*batch.targets("torchvision"))`, `model(**batch.targets("detr"))`."""
        from gpumosaic.batch.torch import FORMS

        return FORMS[one_of("form", form, FORMS)](self.torch())

    def to_source(self, boxes: Any, box_format: str = "cxcywh", pixels: bool | None = None) -> Any:
        """Boxes on an evaluation batch, (N, K, 4) or a list of (k, 4), as x1, y1, x2, y2 in the original images.

        "cxcywh" is taken to run from 0 to 1 and "xyxy" to be in the batch's pixels, unless `pixels` says otherwise.
        With "xy" they are points from 0 to 1, (N, ..., 2 or 3) or a list of (..., 2 or 3); a third value is kept.
        """
        if self.source_maps is None:
            raise ValueError(
                "This is a training batch, whose images are cut from several sources at random, so its boxes cannot "
                "be mapped back. Predict on the batches of a loader with gm.Letterbox or gm.Stretch."
            )
        return in_sources(boxes, self.source_maps, self.source_sizes, self.size, box_format, pixels)
