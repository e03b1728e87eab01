"""The mAP of a pretrained DETR on a COCO json, fed by its own processor and by each evaluation recipe.

Needs torch, transformers, timm and pycocotools. The model is fetched by name from Hugging Face.
"""

import io
from contextlib import redirect_stdout

import click
import torch
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from transformers import AutoImageProcessor, AutoModelForObjectDetection

import gpumosaic as gm


def detections(processor, outputs, sizes) -> list[dict]:
    """For each image, every query's box as x1, y1, x2, y2 in pixels of `sizes` (height, width)."""
    return processor.post_process_object_detection(outputs, threshold=0, target_sizes=sizes)


def coco_rows(image_id, boxes, found: dict) -> list[dict]:
    """This model's class numbers are COCO's category ids."""
    return [
        {"image_id": image_id, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1], "score": score}
        for (x1, y1, x2, y2), label, score in zip(
            boxes.tolist(), found["labels"].tolist(), found["scores"].tolist(), strict=True
        )
    ]


def through_processor(model, processor, data: gm.Dataset):
    for sample, image_id in zip(data, data.image_ids, strict=True):
        inputs = processor(Image.open(sample.path).convert("RGB"), return_tensors="pt").to(model.device)
        (found,) = detections(processor, model(**inputs), [sample.size[::-1]])
        yield from coco_rows(image_id, found["boxes"], found)


def through_loader(model, processor, data: gm.Dataset, recipe: gm.Recipe, batch_size: int = 4):
    for batch in gm.Loader(data, recipe, batch_size, mean=processor.image_mean, std=processor.image_std):
        found = detections(processor, model(batch.to(model.device).images), [batch.size[::-1]] * len(batch))
        boxes = batch.to_source([each["boxes"] for each in found], "xyxy")
        for row in zip(batch.image_ids, boxes, found, strict=True):
            yield from coco_rows(*row)


def mean_average_precision(annotations: str, rows: list[dict]) -> float:
    with redirect_stdout(io.StringIO()):
        truth = COCO(annotations)
        truth.dataset.setdefault("info", {})
        evaluation = COCOeval(truth, truth.loadRes(rows), "bbox")
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return 100 * evaluation.stats[0]


@click.command(help=__doc__)
@click.argument("annotations")
@click.option("--model", "name", default="facebook/detr-resnet-50", show_default=True)
@click.option("--size", default=640, show_default=True)
@torch.no_grad()
def main(annotations: str, name: str, size: int) -> None:
    data, processor = gm.open_dataset(annotations), AutoImageProcessor.from_pretrained(name)
    model = AutoModelForObjectDetection.from_pretrained(name).to("cuda" if torch.cuda.is_available() else "cpu").eval()
    fitted = AutoImageProcessor.from_pretrained(name, size={"shortest_edge": size, "longest_edge": size})
    feeds = {f"its own processor, to a longer side of {size}": through_processor(model, fitted, data)}
    for recipe in gm.Stretch(size), gm.Letterbox(size):
        feeds[f"`gm.{type(recipe).__name__}({size})`"] = through_loader(model, processor, data, recipe)
    feeds["its own processor, to a shorter side of 800 (its default)"] = through_processor(model, processor, data)
    unpadded = gm.Letterbox(1200, rect=True, stride=1)
    feeds["`gm.Letterbox(1200, rect=True, stride=1)`, batch 1"] = through_loader(model, processor, data, unpadded, 1)
    click.echo(f"| {name}, {len(data)} images | mAP50-95 |\n| --- | --- |")
    for feed, rows in feeds.items():
        click.echo(f"| {feed} | {mean_average_precision(annotations, list(rows)):.1f} |")


if __name__ == "__main__":
    main()
