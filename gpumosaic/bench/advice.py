"""What a survey means for the user."""

import math

from gpumosaic.bench.stages import PER_FILE
from gpumosaic.bench.survey import Survey
from gpumosaic.pipeline.cache import CACHE_SHARE

WORTHWHILE_GAIN = 1.15

REMEDIES = {
    "read": "move the dataset to a local SSD, raise --threads to overlap the waits, or use --cache",
    "decode": "use --cache or more cores (--threads), or store the images as JPEG near the training size",
    "plan": "raise --batch-size, or turn off blur and cutmix, which move the boxes while planning",
    "render": "use a GPU or more cores (--threads), --dtype uint8, or a smaller --size",
    "boxes": "remove the labels that you do not train on, or use less mosaic and mixup, which multiply them",
}
GPU_REMEDIES = REMEDIES | {
    "decode": "use --cache, try other --threads and --hw-decoder-load, or store baseline JPEG near the training size",
    "render": "use --dtype float16 or uint8, or a larger --batch-size",
}


def size_text(size: float) -> str:
    return f"{size / 2**30:.1f} GiB" if size >= 2**30 else f"{size / 2**20:.1f} MiB"


def limit_advice(found: Survey) -> str:
    stage, rate = found.limiting_stage, found.as_if_large or found.rate
    remedy = (REMEDIES if found.device == "cpu" else GPU_REMEDIES)[stage]
    return (
        f"The limiting stage is {stage}. Training that takes fewer than {rate.steady:,.0f} "
        f"images/s, and leaves the loader its cores, does not wait for data. To go faster, {remedy}."
    )


def small_dataset_advice(found: Survey) -> str | None:
    if not (large := found.as_if_large):
        return None
    return (
        "This dataset is so small that it fits, wholly or largely, in the window of recent images. That saves "
        f"decodes, which flatters the rate. With its files listed over and over as a large dataset, the loader gives "
        f"{large} images/s at {large.decodes_per_image:.2f} decodes per image."
    )


def _cache_gain(found: Survey) -> float:
    """On the CPU the stages share the cores, so their times add. On a GPU they overlap."""
    seconds = found.seconds_per_image
    combined = sum if found.device == "cpu" else max
    return combined(seconds.values()) / combined(seconds[name] for name in seconds if name not in PER_FILE)


def cache_advice(found: Survey) -> str:
    memory = "RAM" if found.device == "cpu" else "GPU memory"
    cost = f"{size_text(found.dataset_bytes)} of {memory}, of {size_text(found.cache_room)}"
    if found.cache_bytes:
        return f"The cache holds {found.cache_bytes / found.dataset_bytes:.0%} of the dataset; all of it takes {cost}."
    if (gain := _cache_gain(found)) < WORTHWHILE_GAIN:
        return f"A cache would not help, as little time goes into reading and decoding. It would take {cost}."
    benefit = f"Caching the whole dataset would give up to {gain:.1f}x the rate, going by the stages, and take {cost}"
    if (share := found.cache_room * CACHE_SHARE / found.dataset_bytes) >= 1:
        return f"{benefit}: measure it with --cache true."
    if found.dataset_bytes < found.cache_room:
        whole = f"--cache {math.ceil(found.dataset_bytes / 2**30)}GiB"
        return f"{benefit}. --cache true would hold {share:.0%} of it, and {whole} all."
    return (
        f"{benefit}, so it does not fit. --cache true would hold {share:.0%} of it, and save that share of the decodes."
    )


def advice(found: Survey) -> list[str]:
    return [text for text in (small_dataset_advice(found), limit_advice(found), cache_advice(found)) if text]
