"""Ultralytics' multi-GPU launch, with two CPU processes in place of the GPUs."""

import inspect
import os
from unittest import mock

import numpy as np
import pytest
from ultralytics_runs import Recording, has_mosaics, pixels, train, write_project

# isort: split
import torch
import ultralytics.utils.dist

if "cloudpickle" not in inspect.getsource(ultralytics.utils.dist):
    pytest.skip("this Ultralytics can only launch a trainer that the ranks can import", allow_module_level=True)
pytest.importorskip("cloudpickle")  # carries the trainer's class to the ranks


def test_two_ranks_share_the_batches_of_one_process(tmp_path):
    class Unwindowed(Recording):  # local, like a class in the user's script: the ranks cannot import it
        window = None

    class OnTwoProcesses(Unwindowed):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self.world_size, self.ddp = 2, "LOCAL_RANK" not in os.environ

        def _setup_ddp(self):
            torch.distributed.init_process_group("gloo")

        def final_eval(self):
            """Under DDP, Ultralytics loads the best weights onto a GPU whatever the device."""

        def _do_train(self):
            wrapper = torch.nn.parallel.DistributedDataParallel
            wrap = wrapper.__init__
            with mock.patch.object(wrapper, "__init__", lambda *args, device_ids, **options: wrap(*args, **options)):
                super()._do_train()
            torch.save(dict(self.batches), tmp_path / f"rank-{os.environ['RANK']}.pt")

    project, settings = write_project(tmp_path), {"epochs": 2, "close_mosaic": 1}
    train(project, OnTwoProcesses, **settings)
    ranks = [torch.load(tmp_path / f"rank-{rank}.pt") for rank in range(2)]
    alone = train(project, Unwindowed, **settings).batches
    for epoch in range(2):
        interleaved = [batch for step in zip(ranks[0][epoch], ranks[1][epoch], strict=True) for batch in step]
        assert np.array_equal(pixels(interleaved), pixels(alone[epoch]))
    assert [[has_mosaics(batches) for batches in rank.values()] for rank in ranks] == [[True, False]] * 2
