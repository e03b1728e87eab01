"""Darknet's recorded draws, through gpumosaic's layout, box and render code."""

import json

import numpy as np
from rendering import box_rows, dataset_of, render

import gpumosaic as gm
from gpumosaic.images.decoding import read_image
from gpumosaic.labels.table import Labels
from gpumosaic.plan.output import OutputFormat
from gpumosaic.recipes.darknet.layout import Draws


def read_jsonl(path):
    return [json.loads(line) for line in path.read_text(encoding="utf-8").splitlines() if line.strip()]


def replay(case, folder, renderer):
    config, tiles = case["config"], case["tiles"]
    recipe = gm.Darknet(
        size=(config["width"], config["height"]),
        mosaic=case["mode"] == "mosaic",
        mixup=case["mode"] == "mixup",
        **{key: config[key] for key in ("jitter", "resize", "letter_box", "mosaic_bound")},
    )

    def drawn(key, dtype=np.float32):
        return np.array([[tile[key]] for tile in tiles], dtype)

    draws = Draws(
        size=np.array([[recipe.width], [recipe.height]]),
        combined=np.array([len(tiles) > 1]),
        cut=np.array([[case["cut_x"] or 0], [case["cut_y"] or 0]]),
        jitter=np.array([[drawn("r1"), drawn("r3")], [drawn("r2"), drawn("r4")]]),
        resize=np.array([drawn("resize_r1"), drawn("resize_r2")]),
        corner=drawn("corner", bool),
        flip=drawn("flip", bool),
        hue=drawn("dhue"),
        saturation=drawn("dsat"),
        exposure=drawn("dexp"),
        blur=drawn("blur", int),
        noise=np.zeros((len(tiles), 1)),
        seed=np.zeros(1, int),
    )
    pictures = [read_image(str(folder / tile["source"])) for tile in tiles]
    data = dataset_of(pictures, [tile["boxes"] for tile in tiles])
    plan = recipe.lay_out(draws, np.arange(len(tiles))[:, None], Labels.of(data))
    # The CPU renderer's results are whole levels, and a detour through 0..1 would only add rounding to them.
    dtype, to_levels = ("uint8", 1) if renderer == "cpu" else ("float32", 255)
    (image,) = render(renderer, plan, pictures, OutputFormat.of(dtype))
    return image.transpose(1, 2, 0) * to_levels, box_rows(renderer, plan, data)[0]
