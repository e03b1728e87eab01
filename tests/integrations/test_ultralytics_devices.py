"""Where the loader runs for each device of the model, and what it holds there."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
from ultralytics_runs import VALIDATION_IMAGES, Recording, make_trainer, pixels, train, write_project

# isort: split
import torch
from ultralytics import YOLO

from gpumosaic.integrations.ultralytics import Validator
from gpumosaic.integrations.ultralytics import placement as placing
from gpumosaic.machine import devices


def loader_for(project, device, mode="train", gpu_cache=False, **arguments):
    """The loader of a model on a device that need not exist. Nothing is asked of it."""
    trainer = make_trainer(project, **arguments)
    trainer.device, trainer.gpu_cache = torch.device(device), gpu_cache
    trainer.args.workers = 0 if device in ("cpu", "mps") else arguments.get("workers", 8)  # as Ultralytics leaves it
    return trainer.get_dataloader(trainer.data[mode], rank=-1, mode=mode).loader


def plug_in_gpus(monkeypatch, *capabilities):
    monkeypatch.setattr(devices, "_answer", lambda _: [0, 13, *capabilities])
    monkeypatch.setattr(devices, "check_gpu_packages", lambda _: None)


@pytest.mark.parametrize(
    ("device", "cache", "offered", "expected", "warns"),
    [
        ("cuda:1", "ram", False, False, True),
        ("cuda:1", True, False, False, True),
        ("cuda:1", False, False, False, False),
        ("cuda:1", False, "2GiB", "2GiB", False),
        ("cuda:1", "ram", "2GiB", "2GiB", False),
        ("cpu", "disk", False, False, True),
        ("cpu", False, "2GiB", False, False),
        ("mps", "ram", False, True, False),
    ],
)
def test_only_offered_gpu_memory_is_used_as_cache(project, log, monkeypatch, device, cache, offered, expected, warns):
    plug_in_gpus(monkeypatch, 90, 90)
    loader = loader_for(project, device, gpu_cache=offered, cache=cache)
    assert (loader.device, loader.options.cache) == (device.replace("mps", "cpu"), expected)
    assert ("has no effect" in log.text) == warns


@pytest.mark.parametrize("mode", ["train", "val"])
@pytest.mark.parametrize(
    ("device", "capabilities", "hip", "reason"),
    [
        ("mps", [], None, "no NVIDIA GPU"),
        ("cuda:0", [90], "6.2", "no NVIDIA GPU"),  # ROCm, even beside a card of NVIDIA's
        ("cuda:0", [61], None, "compute capability 6.1"),
    ],
)
def test_the_cpu_renders_for_any_other_device(project, log, monkeypatch, mode, device, capabilities, hip, reason):
    plug_in_gpus(monkeypatch, *capabilities)
    monkeypatch.setattr(torch.version, "hip", hip)
    assert loader_for(project, device, mode).device == "cpu"
    (line,) = (line for line in log.messages if f"the CPU renders the batches for {device}" in line)
    assert reason in line and 'device="cpu"' not in line


@pytest.mark.parametrize(
    ("device", "workers", "threads"),
    [("cpu", 8, 6), ("mps", 8, 6), ("cuda:0", 8, 6), ("cuda:0", 3, 3), ("cuda:0", 0, 1)],
)
def test_threads_follow_workers_on_a_gpu_and_the_cores_elsewhere(project, monkeypatch, device, workers, threads):
    plug_in_gpus(monkeypatch, 90)
    monkeypatch.setattr(placing, "usable_cores", lambda: 6)
    assert loader_for(project, device, workers=workers).options.threads == threads


@pytest.mark.parametrize("mode", ["train", "val"])
def test_images_lie_in_memory_as_the_models_weights_do(project, mode):
    trainer, images = make_trainer(project), []
    for memory_format in (torch.contiguous_format, torch.channels_last):
        trainer.model.to(memory_format=memory_format)
        images.append(next(iter(trainer.get_dataloader(trainer.data[mode], rank=-1, mode=mode)))["img"])
        assert images[-1].is_contiguous(memory_format=memory_format)
    assert torch.equal(*images)


@pytest.mark.parametrize(("gibibytes", "is_short"), [(7, False), (9, True)])
def test_a_gpu_is_short_of_memory_once_the_model_has_taken_half(monkeypatch, gibibytes, is_short):
    monkeypatch.setattr(torch.cuda, "max_memory_reserved", lambda _: gibibytes << 30)
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: SimpleNamespace(total_memory=16 << 30))
    assert placing.is_short_of_memory("cuda:0") == is_short


@pytest.mark.parametrize("is_short", [False, True])
def test_validation_gives_its_memory_back_between_epochs_if_that_is_short(project, monkeypatch, is_short):
    monkeypatch.setattr("gpumosaic.integrations.ultralytics.trainer.is_short_of_memory", lambda _: is_short)
    held = []

    class Watching(Recording):
        def validate(self):
            results = super().validate()
            held.append((self.validator.seen, self.test_loader.loader.memory_held > 0))
            return results

    train(project, Watching, epochs=2, val=True, cache="ram")
    assert held == [(VALIDATION_IMAGES, not is_short)] * 2


@pytest.mark.gpu
@pytest.mark.parametrize("kind", ["detect", "segment"])
def test_a_gpu_trains_and_validates_on_the_batches_of_the_cpu(tmp_path, kind):
    project, settings = write_project(tmp_path, kind, suffix=".jpg"), {"epochs": 2, "close_mosaic": 1, "val": True}
    on_cpu, on_gpu = train(project, **settings), train(project, device=0, **settings)
    assert on_gpu.train_loader.loader.device == on_gpu.test_loader.loader.device == "cuda:0"
    pairs = [(on_gpu.batches[epoch], on_cpu.batches[epoch]) for epoch in range(2)]
    for gpu_batches, cpu_batches in [*pairs, (list(on_gpu.test_loader), list(on_cpu.test_loader))]:
        assert np.abs(pixels(gpu_batches).astype(int) - pixels(cpu_batches)).mean() < 1.5  # two decoders
        for gpu_batch, cpu_batch in zip(gpu_batches, cpu_batches, strict=True):
            assert all(gpu_batch[key].is_cuda for key in ("img", "bboxes", "cls", "batch_idx"))
            for key in ("bboxes", "cls", "batch_idx"):
                assert torch.allclose(gpu_batch[key].cpu(), cpu_batch[key], atol=1e-4)
            for key in cpu_batch.keys() & {"masks", "sem_masks"}:
                assert (gpu_batch[key].cpu() != cpu_batch[key]).float().mean() < 0.005
    on_gpu.test_loader.close()
    assert math.isfinite(on_gpu.loss.item())
    metrics = YOLO(on_gpu.best).val(validator=Validator, device=0, plots=False, project=str(project / "runs"))
    assert metrics.nt_per_class.sum() == VALIDATION_IMAGES
