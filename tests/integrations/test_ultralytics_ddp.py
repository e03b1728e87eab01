"""Ultralytics' multi-GPU launch, with two CPU processes in place of the GPUs."""

import inspect
import os
from pathlib import Path

import cv2
import numpy as np
import pytest
from ultralytics_runs import OnTwoProcesses, Recording, has_mosaics, image_numbers, pixels, train, write_project

# isort: split
import torch
import ultralytics.utils.dist

PICKLES_TRAINER = "cloudpickle" in inspect.getsource(ultralytics.utils.dist)
if PICKLES_TRAINER:
    pytest.importorskip("cloudpickle")


@pytest.fixture(autouse=True)
def importable_trainer(monkeypatch):
    """Older releases have the ranks import it, without this process's path."""
    monkeypatch.setenv("PYTHONPATH", str(Path(inspect.getfile(OnTwoProcesses)).parent), prepend=os.pathsep)


def on_two_ranks(project, trainer, **settings):
    """For each rank its training batches by epoch, its validation batches and its sampler's images."""
    folder = train(project, trainer, **settings).save_dir
    return zip(*(torch.load(folder / f"rank-{rank}.pt") for rank in range(2)), strict=True)


@pytest.mark.skipif(not PICKLES_TRAINER, reason="this Ultralytics can only launch a trainer that the ranks can import")
def test_two_ranks_share_the_batches_of_one_process(tmp_path):
    class Unwindowed(Recording):  # local, like a class in the user's script: the ranks cannot import it
        window = None

    class UnwindowedOnTwo(Unwindowed, OnTwoProcesses):
        pass

    project = write_project(tmp_path, "segment")
    settings = {"epochs": 2, "close_mosaic": 1, "copy_paste": 0.5, "mask_ratio": 2, "overlap_mask": False}
    ranks, validated, _ = on_two_ranks(project, UnwindowedOnTwo, **settings)
    alone = train(project, Unwindowed, **settings).batches
    for epoch in range(2):
        interleaved = [batch for step in zip(ranks[0][epoch], ranks[1][epoch], strict=True) for batch in step]
        assert np.array_equal(pixels(interleaved), pixels(alone[epoch]))
        assert torch.equal(*(torch.cat([batch["masks"] for batch in run]) for run in (interleaved, alone[epoch])))
    assert [[has_mosaics(batches) for batches in rank.values()] for rank in ranks] == [[True, False]] * 2
    assert list(map(image_numbers, validated)) == [[0, 1, 2], []]  # one rank has nothing to validate
    assert (project / "runs/train/gpumosaic.json").exists()


def test_two_ranks_train_on_rect_batches_and_validate_each_image_once(tmp_path):
    project = write_project(tmp_path, "pose", val="images/train")
    for index in range(6):
        cv2.imwrite(str(project / f"images/train/{index:02}.png"), np.zeros((80, 40, 3), np.uint8))
    ranks, validated, samplers = on_two_ranks(project, OnTwoProcesses, rect=True, imgsz=128)
    assert {batch["img"].shape[2:] for rank in ranks for batch in rank[0]} == {(128, 64), (96, 128)}
    assert sorted(image_numbers(ranks[0][0] + ranks[1][0])) == list(range(12))
    assert sorted(image_numbers(validated[0] + validated[1])) == list(range(12))
    assert samplers == ([0, 1, 2, 3, 8, 9, 10, 11], [4, 5, 6, 7])
    assert "GPUMOSAIC_RECT" not in os.environ
