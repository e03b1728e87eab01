"""The CUDA back end's targets, which are set for an H100."""

from dataclasses import replace
from functools import partial

import numpy as np

from gpumosaic.bench.comparison import absence, scaling, side_by_side
from gpumosaic.bench.parts import Parts
from gpumosaic.bench.peers.dali import DaliPeer
from gpumosaic.bench.peers.ultralytics import go_offline
from gpumosaic.bench.streams import call_stream, copy_stream, loader_stream
from gpumosaic.bench.survey import threads_of
from gpumosaic.bench.timing import race
from gpumosaic.machine.resources import usable_cores
from suite.cores import pinned
from suite.part import Findings, Result, Setting, at_least, not_measured, part, times

FEW_CORES = 4
DECODER_LOADS = (0, 0.25, 0.5, 0.65, 0.8, 1)
KERNEL_TARGET = "200,000 images/s, and at most 1.5x the time of the copy"


def _dali(setting: Setting, hw_decoder_load: float) -> DaliPeer:
    return DaliPeer(setting.photos, setting.batch, setting.device, threads_of(setting.device, {}), hw_decoder_load)


@part(
    "gpu-kernel",
    "The render kernel",
    {
        "`gm.Darknet(mosaic_prob=1)` at 608x608": "200,000 images/s",
        "`gm.Darknet(mosaic_prob=1)`": KERNEL_TARGET,
        "`gm.Yolo`": KERNEL_TARGET,
    },
)
def kernel(setting: Setting) -> Findings:
    """float32. One batch's launch is repeated, with its plan and sources on the device; together with the output they
    are several times the size of the L2 cache. The copy is of that batch, from device to device."""
    found = Findings()
    for recipe in (setting.darknet(), setting.darknet(size=setting.size), setting.yolo()):
        with setting.loader(recipe) as loader, (parts := Parts(loader)).backend.working():
            step, name = parts.decoded_step(), f"{type(recipe).__name__} {recipe.size}"
            launches = call_stream(f"kernel, {name}", parts.kernel(step), setting.batch, setting.device)
            render, copy = race([launches, replace(copy_stream(loader), name=f"copy, {name}")], setting.pace)
        near_copy = recipe.size != setting.size or copy.over(render) <= 1.5
        text = f"{render} images/s, {copy.over(render):.2f}x the time of the copy"
        found.results.append(Result(text, render.steady >= 200_000 and near_copy))
        found.rates += [render, copy]
    return found


@part(
    "gpu-peers",
    "Against the peers",
    {
        "cached": "100,000 images/s",
        "cached, against the fastest peer": "5x",
        "cached, CPU time of all threads for a batch": "at most 0.5 ms",
        "from JPEG files, against DALI decoding only": "0.9x",
        "from JPEG files, against DALI's mosaic at equal threads": "1x",
        "from JPEG files on 4 cores, against Ultralytics on all": "4x, where all is 16",
    },
    charted=True,
)
def peers(setting: Setting) -> Findings:
    """`gm.Yolo`, float32. Each contender ends in a batch on the device. The cached ones run on 512 files for each core.
    DALI has gpumosaic's threads and decoder settings; its mosaic has no zoom, and takes its partners from the batch."""
    with pinned(FEW_CORES):
        confined = setting.stream(f"gpumosaic, {FEW_CORES} cores", setting.yolo(), threads=FEW_CORES)
        next(confined.batches)  # its threads start here, and stay on these cores
    rates = side_by_side(setting.photos, setting.yolo(), setting.options(), setting.pace, confined=confined)
    files, cached, few = rates["files"], rates["cached"], rates["confined"]
    rivals = [rates[role] for role in ("dali", "ultralytics", "ultralytics cached") if role in rates]
    fastest = max(rivals, key=lambda rate: rate.steady)
    host_ms = 1e3 * cached.cpu_seconds / cached.images * setting.batch
    lead, frugal = times(cached, fastest, 5), times(few, rates.get("ultralytics"), 4)
    results = [
        at_least(cached, 100_000),
        lead._replace(text=f"{lead.text} ({fastest.name})"),
        Result(f"{host_ms:.2f} ms", host_ms <= 0.5),
        times(files, rates["decode only"], 0.9),
        times(files, rates["dali"], 1),
        frugal._replace(text=f"{frugal.text} (all is {usable_cores()})"),
    ]
    return Findings(results, list(rates.values()))


@part(
    "gpu-darknet",
    "Darknet's recipe",
    {"from JPEG files, against DALI decoding only": "0.9x", "with blur and noise, against without": "0.8x"},
)
def darknet(setting: Setting) -> Findings:
    """`gm.Darknet(size=608, mosaic_prob=1)`, float32, then with `blur=1` and `gaussian_noise=20`."""
    loader = setting.loader(setting.darknet())
    dali = _dali(setting, Parts(loader).hw_decoder_load)
    streams = [
        dali.stream("DALI decoding only", dali.decoding()),
        loader_stream("gpumosaic", loader),
        setting.stream("gpumosaic, blur and noise", setting.darknet(blur=1, gaussian_noise=20)),
    ]
    decoding, plain, effects = rates = race(streams, setting.pace)
    return Findings([times(plain, decoding, 0.9), times(effects, plain, 0.8)], rates)


def _training_step(setting: Setting):
    go_offline(setting.work)
    import torch
    from ultralytics.cfg import get_cfg
    from ultralytics.nn.tasks import DetectionModel

    model = DetectionModel("yolo11n.yaml", nc=len(setting.photos.data.names), verbose=False).to(setting.device).train()
    model.args = get_cfg()
    optimiser = torch.optim.SGD(model.parameters(), lr=1e-5, momentum=0.9)

    def step(batch) -> None:
        tensors = batch.torch()
        image, box = (tensors.classes >= 0).nonzero(as_tuple=True)
        labels = {"batch_idx": image, "cls": tensors.classes[image, box], "bboxes": tensors.boxes[image, box]}
        with torch.autocast("cuda", torch.bfloat16, enabled=tensors.images.is_cuda):
            loss, _ = model({"img": tensors.images, **{key: value.float() for key, value in labels.items()}})
        loss.sum().backward()
        optimiser.step()
        optimiser.zero_grad()

    return step


@part("gpu-training", "A training step", {"fed from JPEG files, against fed one fixed batch": "at most 3% slower"})
def training(setting: Setting) -> Findings:
    """YOLO11n's forward pass, loss, backward pass and SGD step, in bfloat16 autocast, on `gm.Yolo` batches."""
    if absence("ultralytics"):
        return Findings([not_measured("Ultralytics is not installed")])
    step = _training_step(setting)
    with setting.loader(setting.yolo()) as loader:
        batch = next(iter(loader))
    streams = [
        replace(call_stream("one fixed batch", partial(step, batch), setting.batch, setting.device), warm_up=4),
        loader_stream("gpumosaic", setting.loader(setting.yolo()), step),
    ]
    # Longer than elsewhere: steps are slow, and the difference is small.
    fixed, fed = race(streams, replace(setting.pace, seconds=3 * setting.pace.seconds))
    return Findings([Result(f"{fixed.over(fed) - 1:+.1%} in time", fixed.over(fed) <= 1.03)], [fixed, fed])


@part("gpu-decoders", "DALI's two JPEG decoders", {"pixels at `hw_decoder_load` 1, against 0": "none"})
def decoders(setting: Setting) -> Findings:
    """The loader from JPEG files with `gm.Yolo`, for each share given to the JPEG hardware. The pixels are one batch of
    DALI's own output. A GPU without that hardware uses the CUDA decoder throughout."""
    pictures = []
    for load in (0, 1):
        images = _dali(setting, load).decoding().run()[0].as_cpu()
        pictures.append(np.concatenate([np.array(images[place]).ravel() for place in range(len(images))]))
    gaps = np.abs(pictures[0].astype(np.int16) - pictures[1])
    text = f"{(gaps > 0).mean():.1%} of values differ; by {gaps.mean():.3f} of 255 on average and {gaps.max()} at most"
    streams = [setting.stream(f"hw_decoder_load={n}", setting.yolo(), hw_decoder_load=n) for n in DECODER_LOADS]
    return Findings([Result(text)], race(streams, setting.pace))


@part("gpu-devices", "More GPUs")
def devices(setting: Setting) -> Findings:
    """`gm.MultiLoader` from JPEG files with `gm.Yolo`: one process, and the rate of all its GPUs together."""
    return Findings(rates=scaling(setting.photos.data, setting.yolo(), setting.options(), setting.pace))
