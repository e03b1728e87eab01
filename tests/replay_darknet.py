"""Feed draws recorded from darknet to gpumosaic's layout, box and render code.

Writes OUT/<id>.npz with `image` (H x W x 3) and `rows` (class, cx, cy, w, h) for each case of CASES/inputs.jsonl.
"""

import argparse
import json
import sys
import traceback
from pathlib import Path

import numpy as np
from rendering import RENDERERS, box_rows, dataset_of, render

import gpumosaic as gm
from gpumosaic.boxes import Labels
from gpumosaic.images import read_image
from gpumosaic.output import OutputFormat
from gpumosaic.recipes.darknet_layout import Draws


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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--renderer", choices=RENDERERS, default="cpu")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    failed = 0
    for case in read_jsonl(args.cases / "inputs.jsonl"):
        try:
            image, rows = replay(case, args.cases, args.renderer)
        except Exception:
            print(f"{case['id']} is left out:\n{traceback.format_exc()}", file=sys.stderr)
            failed += 1
        else:
            np.savez(args.out / f"{case['id']}.npz", image=image, rows=rows)
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
