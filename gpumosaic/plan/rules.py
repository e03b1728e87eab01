"""What a valid plan is. On every such plan the renderers agree."""

from itertools import combinations

import numpy as np

from gpumosaic.arguments import MAX_SIDE
from gpumosaic.plan.records import IMAGE, LAYER, NO_SOURCE, PASTED, SHARP, TILE, TONE, Plan

MAX_LAYERS, MAX_TILES = 16, 64
FARTHEST = 1e9  # of any value; far beyond it float32 overflows on the way to a pixel


class PlanError(ValueError):
    """A recipe laid out something that cannot be rendered. The message names the field."""


def _require(holds: np.ndarray, field: str, rule: str) -> None:
    """`holds` has the images on its first axis."""
    if not holds.all():
        raise PlanError(f"{field} must {rule}, and for image {np.argwhere(~holds)[0][0]} of the plan it does not.")


def check(plan: Plan, images: int, dataset_images: int) -> None:
    """Raise PlanError unless this is a valid plan of `images` outputs."""
    _check_shapes(plan, images)
    if images:
        _check_numbers(plan)
        _check_images(plan.images)
        _check_layers(plan)
        _check_tiles(plan, dataset_images)
        _check_options(plan)


def _check_shapes(plan: Plan, images: int) -> None:
    if not isinstance(plan, Plan):
        raise PlanError(f"lay_out must return a Plan, as gm.plan.assemble makes, not {type(plan).__name__}.")
    shape = np.shape(plan.tiles)
    if len(shape) != 3 or shape[0] != images or not (1 <= shape[1] <= MAX_LAYERS and 1 <= shape[2] <= MAX_TILES):
        raise PlanError(f"tiles must have the shape ({images}, 1 to {MAX_LAYERS}, 1 to {MAX_TILES}), not {shape}.")
    wanted = {"tiles": (TILE, shape), "layers": (LAYER, shape[:2]), "images": (IMAGE, shape[:1])}
    wanted |= {"sharp": (SHARP, (np.size(plan.sharp),)), "pasted": (PASTED, (np.size(plan.pasted),))}
    if plan.tones is not None:
        wanted["tones"] = TONE, shape
    for name, form in wanted.items():
        records = getattr(plan, name)
        if not isinstance(records, np.ndarray) or (records.dtype, records.shape) != form:
            raise PlanError(f"{name} must be contiguous records of shape {form[1]}, as gm.plan's builders make.")
        if not records.flags.c_contiguous:
            raise PlanError(f"{name} must be contiguous: copy it.")


def _check_numbers(plan: Plan) -> None:
    for name, records in (
        ("images", plan.images),
        ("layers", plan.layers),
        ("tiles", plan.tiles),
        ("tones", plan.tones),
    ):
        if records is None:
            continue
        fields = [field for field in records.dtype.names or () if records.dtype[field].base.kind == "f"]
        # The floats come first in each record. One pass over them all is far quicker than one for each field.
        count = sum(records.dtype[field].itemsize for field in fields) // 4
        if not np.abs(records.view(np.float32).reshape(records.size, -1)[:, :count]).max() < FARTHEST:
            for field in fields:
                _require(np.abs(records[field]) < FARTHEST, f"{name}.{field}", f"hold numbers under {FARTHEST:g}")


def _columns(records: np.ndarray, field: str) -> np.ndarray:
    """A vector field with its values first, each contiguous."""
    return np.ascontiguousarray(np.moveaxis(records[field], -1, 0))


def _check_images(images: np.ndarray) -> None:
    _require((images["size"] >= 1) & (images["size"] <= MAX_SIDE), "images.size", f"be from 1 to {MAX_SIDE}")
    _require(images["colour"][:, 1:] >= 0, "images.colour", "have no negative gain")


def _check_layers(plan: Plan) -> None:
    weight, fill = plan.layers["weight"], plan.layers["fill"]
    _require((weight >= 0) & (weight <= 1), "layers.weight", "be from 0 to 1")
    _require(weight[:, 0] == 1, "layers.weight", "be 1 for the first layer")
    _require((fill >= 0) & (fill <= 255) & (fill == np.floor(fill)), "layers.fill", "be a whole level from 0 to 255")
    rect, (width, height) = _columns(plan.layers, "rect"), _columns(plan.images, "size")[..., None]
    x0, y0, x1, y1 = rect
    inside = (x0 >= 0) & (y0 >= 0) & (x1 <= width) & (y1 <= height) & (x0 <= x1) & (y0 <= y1)
    _require(inside & (rect == np.floor(rect)).all(axis=0), "layers.rect", "be whole pixels within the output")
    _require(((x1 - x0 == width) & (y1 - y0 == height))[:, 0], "layers.rect", "be the whole output for the first layer")
    a, b, c, d, e, f, g, h, i = _columns(plan.layers, "to_layer").astype(np.float64)
    _require(a * (e * i - f * h) + b * (f * g - d * i) + c * (d * h - e * g) != 0, "layers.to_layer", "have an inverse")


def _check_tiles(plan: Plan, dataset_images: int) -> None:
    tiles = plan.tiles
    source, (x0, y0, x1, y1) = np.ascontiguousarray(tiles["source"]), _columns(tiles, "rect")
    _require((source >= NO_SOURCE) & (source < dataset_images), "tiles.source", "be a dataset index or NO_SOURCE")
    shown, absent = (x0 < x1) & (y0 < y1), source == NO_SOURCE
    _require(~(shown & absent), "tiles.rect", "be empty where the source is NO_SOURCE")
    _require((x0 <= x1) & (y0 <= y1), "tiles.rect", "be x0, y0, x1, y1 with x0 <= x1 and y0 <= y1")
    scale = tiles["to_source"]
    _require(absent | ((scale[..., 0] != 0) & (scale[..., 1] != 0)), "tiles.to_source", "have no scale of 0")
    clamp = _columns(tiles, "clamp")
    whole = (clamp == np.floor(clamp)).all(axis=0) & (clamp[0] < clamp[2]) & (clamp[1] < clamp[3])
    _require(whole | ~shown, "tiles.clamp", "be whole source pixels, and at least one")
    colour = tiles["colour"]
    _require(np.minimum(colour[..., 1], colour[..., 2]) >= 0, "tiles.colour", "have no negative gain")
    _require(tiles["noise"] >= 0, "tiles.noise", "not be negative")
    for one, other in combinations(range(tiles.shape[2]), 2):
        across = np.minimum(x1[..., one], x1[..., other]) <= np.maximum(x0[..., one], x0[..., other])
        down = np.minimum(y1[..., one], y1[..., other]) <= np.maximum(y0[..., one], y0[..., other])
        _require(across | down, "tiles.rect", "not overlap another tile of its layer")
    if tiles["blur"].any():
        _check_blurs(plan)


def _check_blurs(plan: Plan) -> None:
    tiles, blur = plan.tiles, plan.tiles["blur"]
    _require((blur == 0) | ((blur % 2 == 1) & (blur > 0) & (blur <= MAX_SIDE + 1)), "tiles.blur", "be odd, or 0")
    one_to_one = (plan.layers["to_layer"] == np.eye(3).ravel()).all(axis=-1)[..., None]
    plain = plan.tones is None and not plan.filtered
    _require((blur == 0) | (one_to_one & plain), "tiles.blur", "be 0 under a warp, with tones or with the filter")
    rect, frame, size = tiles["rect"], tiles["blur_frame"], plan.images["size"][:, None, None]
    nested = (frame[..., :2] <= rect[..., :2]) & (rect[..., 2:] <= frame[..., 2:])
    whole = (rect == np.floor(rect)).all(axis=-1) & (frame == np.floor(frame)).all(axis=-1)
    inside = (rect[..., :2] >= 0) & (rect[..., 2:] <= size)
    empty = (rect[..., :2] == rect[..., 2:]).any(axis=-1)
    fits = (blur == 0) | empty | (whole & (nested & inside).all(axis=-1))
    _require(fits, "tiles.blur_frame", "hold a blurred tile's rect, which is whole pixels within the output")


def _check_options(plan: Plan) -> None:
    if plan.filtered:
        _require(plan.upright_layers, "layers.to_layer", "only scale and shift where the plan is filtered")
    if plan.tones is not None:
        _require((plan.tones["channels"] >= 0) & (plan.tones["channels"] < 3), "tones.channels", "be 0, 1 or 2")
    depths = plan.stencilled
    if (np.diff([-1, *depths, plan.layers.shape[1] + 1]) < 2).any():
        raise PlanError(f"stencilled must list, in order, layers that each follow one without a stencil, not {depths}.")
    for depth in depths:
        layer, before = plan.layers[:, depth], plan.layers[:, depth - 1]
        alike = (layer["weight"] == before["weight"]) & (layer["rect"] == before["rect"]).all(axis=-1)
        _require(alike | (layer["weight"] == 0), "layers.weight", "be 0 or, as the rect, that of the layer pasted on")
    slots = plan.tiles[0].size
    for name, table in (("sharp", plan.sharp), ("pasted", plan.pasted)):
        image, slot = table["image"], table["slot"]
        known = (image >= 0) & (image < len(plan)) & (slot >= 0) & (slot < slots)
        if not known.all() or (np.diff(image.astype(np.int64) * slots + slot) < 0).any():
            raise PlanError(f"{name} must name tiles of the plan, ordered by image and then by slot.")
    if not np.isin(plan.pasted["slot"] // plan.tiles.shape[2], depths).all():
        raise PlanError("pasted must name tiles of stencilled layers only.")
