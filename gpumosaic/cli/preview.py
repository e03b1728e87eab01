"""`gpumosaic preview`: what the network will see."""

import math
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

import click
import cv2
import numpy as np

from gpumosaic.cli.drawing import labelled_pictures
from gpumosaic.cli.options import with_data_and_recipe
from gpumosaic.datasets import Dataset
from gpumosaic.loader.loader import Loader
from gpumosaic.recipes import Recipe

MOST_ON_A_SHEET = 256
SHEET_WIDTH = 4096  # at most; larger sheets are scaled down
GAP = 4


def _pictures(loader: Loader) -> Iterator[tuple[int, np.ndarray]]:
    """Each image's main source, and its picture with the labels drawn in."""
    while True:
        for batch in loader:
            yield from zip(batch.host_indices.tolist(), labelled_pictures(batch, loader.data.names), strict=True)
        if loader.recipe.selection.order.evaluates:
            return


def _sheet(pictures: list[np.ndarray]) -> np.ndarray:
    columns = math.ceil(math.sqrt(len(pictures)))
    height, width, _ = np.max([picture.shape for picture in pictures], axis=0).tolist()
    scale = min(1, SHEET_WIDTH / (columns * max(width, height)))
    width, height = math.ceil(width * scale), math.ceil(height * scale)
    sheet = np.full(
        (math.ceil(len(pictures) / columns) * (height + GAP) + GAP, columns * (width + GAP) + GAP, 3), 255, np.uint8
    )
    for place, picture in enumerate(pictures):
        x, y = GAP + place % columns * (width + GAP), GAP + place // columns * (height + GAP)
        own_height, own_width = (math.ceil(side * scale) for side in picture.shape[:2])
        sheet[y : y + own_height, x : x + own_width] = cv2.resize(
            picture, (own_width, own_height), interpolation=cv2.INTER_AREA
        )
    return sheet


def _save(path: Path, picture: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(cv2.imencode(path.suffix, picture)[1].tobytes())


def _refuse_image_folder(folder: Path, data: Dataset) -> None:
    """A picture saved there could overwrite an image, and would be trained on as a background."""
    if folder.resolve() in {parent.resolve() for parent in {Path(path).parent for path in data.paths}}:
        raise click.UsageError(f"{folder.resolve()} holds the dataset's images: save the preview somewhere else.")


@click.command()
@click.option("--out", type=click.Path(dir_okay=False, path_type=Path), help="The sheet [default: preview.jpg].")
@click.option("--each", type=click.Path(file_okay=False, path_type=Path), help="A folder for one picture per image.")
@click.option("--count", type=click.IntRange(1), default=16, show_default=True, help="How many images.")
@click.option("--seed", type=int, default=0, show_default=True)
@click.option("--device", default="auto", show_default=True, help="auto, cpu, cuda or cuda:N.")
@with_data_and_recipe
def preview(
    data: Dataset, recipe: Recipe, out: Path | None, each: Path | None, count: int, seed: int, device: str
) -> None:
    """Draw augmented images with their labels and class names."""
    out = out or (None if each else Path("preview.jpg"))
    if out and out.suffix.lower() not in (".jpg", ".jpeg", ".png", ".webp", ".bmp"):
        raise click.UsageError(f"--out must end in .jpg, .png, .webp or .bmp, not {out.name!r}.")
    if out and count > MOST_ON_A_SHEET:
        raise click.UsageError(f"A sheet holds at most {MOST_ON_A_SHEET} images: use --each alone for more.")
    for folder in filter(None, (out and out.parent, each)):
        _refuse_image_folder(folder, data)
    batch_size = recipe.selection.whole_groups(min(count, 16))
    kept, written = [], 0
    with Loader(
        data, recipe, batch_size, seed=seed, device=device, dtype="uint8", layout="nhwc", world_size=1
    ) as loader:
        for index, picture in islice(_pictures(loader), count):
            if each:
                _save(each / f"{written:05d}_{Path(data.paths[index]).stem[:100]}.jpg", picture)
            if out:
                kept.append(picture)
            written += 1
    if out:
        _save(out, _sheet(kept))
    click.echo(
        f"Wrote {written} images to {' and '.join(str(path) for path in (out, each) if path)} ({loader.device})."
    )
