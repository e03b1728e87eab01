"""Real launchers with two processes on gloo, which meet on the loopback interface."""

import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from torchrun_worker import digests, make_loader, undisturbed_run

from gpumosaic.datasets.shapes import write_shapes

torch = pytest.importorskip("torch")

SUPPORT = Path(__file__).parents[1] / "support"
EXAMPLE = SUPPORT.parents[1] / "examples" / "train_torchvision.py"
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d"]
TORCHRUN += ["--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
ENVIRONMENT = {
    "CUDA_VISIBLE_DEVICES": "",
    "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    "MASTER_ADDR": "127.0.0.1",
    "OMP_NUM_THREADS": "1",
}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_shapes(tmp_path_factory.mktemp("shapes"), count=14)  # four steps, the last one wrapping round


def python(*arguments, check=True):
    command = [sys.executable, *map(str, arguments)]
    result = subprocess.run(command, env=os.environ | ENVIRONMENT, capture_output=True, text=True)
    assert not check or result.returncode == 0, result.stdout + result.stderr
    return result


def test_two_processes_killed_in_mid_epoch_are_continued_by_one(data, tmp_path):
    killed = python(*TORCHRUN, SUPPORT / "torchrun_worker.py", data, tmp_path, 6, check=False)
    assert signal.SIGKILL.name in killed.stderr
    saved, expected = json.loads((tmp_path / "checkpoint.json").read_text()), undisturbed_run(data)
    assert saved["seen"] == expected[:6]
    with make_loader(data) as loader:
        loader.load_state_dict(saved["loader"])
        assert [digests(batch) for batch in loader] == expected[6:]


def test_one_process_stopped_in_mid_epoch_is_continued_by_two(data, tmp_path):
    checkpoint = tmp_path / "checkpoint.json"
    with make_loader(data) as loader:
        checkpoint.write_text(json.dumps({"seen": [digests(next(iter(loader)))], "loader": loader.state_dict()}))
    python(*TORCHRUN, SUPPORT / "torchrun_worker.py", data, tmp_path)
    assert json.loads(checkpoint.read_text())["seen"] == undisturbed_run(data)


def test_lightning_ddp_shards_a_loader_made_before_it_started(data, tmp_path):
    pytest.importorskip("lightning")
    python(SUPPORT / "torchrun_lightning_worker.py", data, tmp_path)
    assert json.loads((tmp_path / "seen.json").read_text()) == undisturbed_run(data)


def test_the_example_runs_alone_and_resumes_in_mid_epoch_under_torchrun(tmp_path):
    pytest.importorskip("torchvision")
    checkpoint = tmp_path / "checkpoint.pt"
    example = EXAMPLE, "--batch=4", "--save-every=1", f"--checkpoint={checkpoint}"
    assert python(*example, "--stop-at=1").stdout.startswith("epoch 0 step 1 loss")
    (line,) = python(*TORCHRUN, *example, "--stop-at=2").stdout.splitlines()
    assert line.startswith("epoch 0 step 2 loss")
    saved = torch.load(checkpoint)
    assert saved["loader"]["step"] == saved["optimiser"]["state"][0]["step"] == 2
