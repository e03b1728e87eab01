"""The manual's examples, run from the pages themselves."""

import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from dataset_files import JPEG, ROW, coco, write

import gpumosaic as gm
from gpumosaic.arrays import to_host

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
POLYGON = "0 0.2 0.2 0.8 0.3 0.7 0.8 0.2 0.7\n"
ROWS = {"pets": ROW, "parts": POLYGON, "ships": POLYGON, "people": "0 0.5 0.5 0.4 0.4 0.4 0.5 2 0.6 0.5 2\n"}


@pytest.fixture(autouse=True)
def datasets(tmp_path, monkeypatch):
    """Those that the pages name."""
    monkeypatch.chdir(tmp_path)
    for name, row in ROWS.items():
        pose = "kpt_shape: [2, 3]\nflip_idx: [1, 0]\n" * (name == "people")
        write(tmp_path / name, {"data.yaml": f"train: images/train\nval: images/val\nnames: [cat, dog]\n{pose}"})
        for split in ("train", "val"):
            for index in range(3):
                write(tmp_path / name, {f"images/{split}/{index}.jpg": JPEG, f"labels/{split}/{index}.txt": row})
    for split in ("train2017", "val2017"):
        described = coco(categories=((9, "dog"), (2, "cat"), (11, "hen")))
        write(tmp_path / "coco", {f"annotations/instances_{split}.json": described, f"{split}/a.jpg": JPEG})


def run(page, after_each=lambda names: None):
    names = {"__name__": __name__}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL):
        exec(compile(block, page, "exec", dont_inherit=True), names)
        after_each(names)
    return names


@pytest.mark.parametrize("page", ["../README.md", "how-to.md", "loader.md", "recipes.md", "tasks.md"])
def test_a_pages_examples_give_batches_with_objects(page):
    if page == "../README.md":
        pytest.importorskip("torch")
    batches = []

    def take_one(names):
        if loader := names.pop("loader", None):
            if "batch" not in names:
                names["batch"] = next(iter(loader))
            loader.close()
        batches.extend(filter(None, [names.pop("batch", None)]))

    run(page, take_one)
    assert batches
    assert all(batch.host_counts.sum() for batch in batches)


def test_the_datasets_page_builds_selects_and_merges(tmp_path):
    photograph = cv2.imencode(".jpg", np.zeros((120, 160, 3), np.uint8))[1].tobytes()
    write(tmp_path, {"photos/a.jpg": photograph, "photos/b.jpg": photograph})
    names = run("datasets.md")
    assert (names["both"].task, len(names["both"].boxes), len(names["weights"])) == ("segment", 2, 2)


def test_the_darknet_page_trains_from_a_cfg(tmp_path):
    files = {
        "yolov4-custom.cfg": "[net]\nbatch=2\nwidth=64\nheight=64\nchannels=3\n[yolo]\nclasses=2\n",
        "data/obj.data": "classes=2\ntrain=data/train.txt\n",
        "data/train.txt": "data/obj/a.jpg\n",
        "data/obj/a.jpg": JPEG,
        "data/obj/a.txt": ROW,
    }
    write(tmp_path, files)
    assert run("darknet.md")["truth"].shape == (2, 1, 6)


def test_the_own_recipe_shows_native_pixels_under_its_boxes(tmp_path, device):
    random = np.random.default_rng(0)
    for index, (width, height) in enumerate([(1500, 1100), (700, 300)]):
        picture, rows = np.zeros((height, width, 3), np.uint8), ""
        for x, y in np.mgrid[20 : width - 60 : 100, 20 : height - 60 : 100].reshape(2, -1).T + random.integers(9):
            picture[y : y + 30, x : x + 40] = 255
            rows += f"0 {(x + 20) / width} {(y + 15) / height} {40 / width} {30 / height}\n"
        files = {f"images/{index}.png": cv2.imencode(".png", picture)[1].tobytes(), f"labels/{index}.txt": rows}
        write(tmp_path / "aerial", files | {"data.yaml": "train: images\nnames: [roof]\n"})
    recipe = run("own-recipe.md")["loader"].recipe
    batch = next(iter(gm.Loader("aerial/data.yaml", recipe, 6, device=device, dtype="uint8")))
    assert set(np.unique(to_host(batch.images))) == {0, 114, 255}  # any resampling would blend them
    for picture, boxes, count in zip(to_host(batch.images), to_host(batch.boxes) * 512, batch.host_counts, strict=True):
        assert np.rint(boxes[:count, 2:].max(axis=0)).tolist() == [40, 30]
        for x, y, w, h in boxes[:count]:
            assert picture[:, round(y - h / 2) : round(y + h / 2), round(x - w / 2) : round(x + w / 2)].min() == 255


def test_the_detr_page_evaluates_and_trains(monkeypatch):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("accelerate")

    def small_detr(_, id2label=None, **__):
        backbone = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8] * 4, depths=[1] * 4)
        layers = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 32, "num_queries": 5}
        labels = id2label or dict(enumerate(map(str, range(91))))
        config = transformers.DetrConfig(backbone_config=backbone, id2label=labels, **layers)
        return transformers.DetrForObjectDetection(config)

    monkeypatch.setattr(transformers.AutoModelForObjectDetection, "from_pretrained", small_detr)
    monkeypatch.setattr(transformers.AutoImageProcessor, "from_pretrained", lambda _: transformers.DetrImageProcessor())
    names = run("detr.md")
    assert [row["image_id"] for row in names["results"]] == [7] * 5
    assert {label for target in names["inputs"]["labels"] for label in target["class_labels"].tolist()} == {9}
    assert (names["trainer"].state.global_step, names["loader"].epoch) == (2, 1)


def test_the_frameworks_page_writes_coco_results():
    for module in ("torchvision", "transformers", "lightning", "jax"):
        pytest.importorskip(module)
    assert {row["image_id"] for row in run("frameworks.md")["results"]} == {7}


def _anchors(page):
    headings = re.findall(r"^#+ (.+)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in _anchors(target), f"{file}#{anchor}"
