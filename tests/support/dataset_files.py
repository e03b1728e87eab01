"""Tiny datasets, written by the tests that read them."""

import io
import json
import warnings

import numpy as np
import PIL
import pytest
from PIL import Image

from gpumosaic.datasets import DatasetWarning, open_dataset

SIZE = (50, 40)
ROW = "0 0.5 0.5 0.2 0.4\n"
BOX = [0.5, 0.5, 0.2, 0.4]
YAML = "train: images/train\nnames: [cat, dog]\n"


def noise(size=SIZE, seed=0):
    return Image.fromarray(np.random.default_rng(seed).integers(0, 256, (size[1], size[0], 3), np.uint8))


def encode(picture, format="JPEG", **options):
    if (format == "AVIF" or "keep_rgb" in options) and int(PIL.__version__.partition(".")[0]) < 11:
        pytest.skip("needs a newer Pillow to write such a file")
    buffer = io.BytesIO()
    picture.save(buffer, format, **options)
    return buffer.getvalue()


JPEG = encode(noise())


def write(root, files):
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, dict | list):
            content = json.dumps(content)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return root


def yolo(root, yaml=YAML, **labels):
    """An image for each keyword, with that label file or, for None, without one."""
    files = {"data.yaml": yaml}
    for stem, label in labels.items():
        files[f"images/train/{stem}.jpg"] = JPEG
        if label is not None:
            files[f"labels/train/{stem}.txt"] = label
    return write(root, files) / "data.yaml"


def item(name="dog", corners=(20, 12, 30, 28), extra=""):
    box = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>".format(*corners)
    return f"<object>{extra}<name> {name} </name><bndbox>{box}</bndbox></object>\n"


def xml(*items, size=(50, 40), filename="stale.jpg"):
    head = "<filename>{}</filename><size><width>{}</width><height>{}</height></size>".format(filename, *size)
    return f"<annotation>{head}\n{''.join(items or [item()])}</annotation>"


def voc(root, **annotations):
    for stem, content in annotations.items():
        write(root, {f"JPEGImages/{stem}.jpg": JPEG, f"Annotations/{stem}.xml": content})
    return root


def image(id_, name, **fields):
    return {"id": id_, "file_name": name, "width": 50, "height": 40, **fields}


def annotation(**fields):
    return {"image_id": 7, "category_id": 9, "bbox": [20, 12, 10, 16], "segmentation": [[1, 2, 3, 4]], **fields}


def coco(images=(), annotations=(), categories=((9, "dog"), (2, "cat"))):
    return {
        "images": [image(7, "a.jpg"), *images],
        "annotations": [annotation(), *annotations],
        "categories": [{"id": id_, "name": name} for id_, name in categories],
    }


def beside_images(root, content):
    return write(root, {"a.jpg": JPEG, "b.jpg": JPEG, "set.json": content}) / "set.json"


def read(*arguments, **options):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DatasetWarning)
        return open_dataset(*arguments, **options)


def stems(data):
    return [path.rpartition("/")[2].rpartition(".")[0] for path in data.paths]


def messages(data):
    return "\n".join(map(str, data.problems))
