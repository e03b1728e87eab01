"""What a loader leaves behind, and what stays valid after it."""

import gc
import signal
import subprocess
import sys
import threading

import cv2
import numpy as np
import psutil
import pytest
from painted import assert_same, host_rows, run

import gpumosaic as gm
from gpumosaic.datasets.shapes import write_shapes


def resources():
    gc.collect()
    process = psutil.Process()
    return threading.active_count(), process.num_fds(), cv2.getNumThreads()


def stop_early(data, device, way):
    loader = gm.Loader(data, gm.Darknet(16), 4, device=device)
    try:
        for _ in loader:
            if way == "raise":
                raise KeyError
            break
    except KeyError:
        pass
    if way == "close":
        loader.close()


@pytest.mark.parametrize("way", ["close", "drop", "raise"])
def test_nothing_is_left_behind(painted, device, way):
    stop_early(painted, device, way)
    before, threads = resources(), psutil.Process().num_threads()
    gc.disable()  # dropping the last reference must be enough
    try:
        for _ in range(100 if device == "cpu" else 10):
            stop_early(painted, device, way)
        assert threading.active_count() == before[0]
    finally:
        gc.enable()
    assert resources() == before
    assert psutil.Process().num_threads() <= threads + 2  # a joined thread may linger in the kernel for a moment


def test_closing_returns_all_device_memory(painted, host_gpu):
    gc.disable()
    try:
        with gm.Loader(painted, gm.Darknet(16, blur=1), 4, device="cuda", cache="100kB") as loader:
            run(loader, 3)
            assert host_gpu.allocated > 100_000
        assert host_gpu.allocated == 0
    finally:
        gc.enable()


def test_a_held_batch_survives_many_steps_and_its_loader(painted, device):
    with gm.Loader(painted, gm.Darknet(32), 4, device=device) as loader:
        batch = next(iter(loader))
        before = [[field.copy() for field in row] for row in host_rows(batch)]
        run(loader, 60)
    assert_same(list(map(list, host_rows(batch))), before)
    with pytest.raises(RuntimeError, match="closed"):
        list(loader)


def test_a_view_or_an_export_alone_keeps_its_pixels(painted):
    loader = gm.Loader(painted, gm.Darknet(32), 4, device="cpu")
    held = [keep(next(iter(loader)).images) for keep in (lambda images: images[1, :2].T, np.from_dlpack, memoryview)]
    before = list(map(np.array, held))
    run(loader, 30)
    assert_same(list(map(np.array, held)), before)


def test_a_forked_child_starts_threads_of_its_own(tmp_path):
    script = """
import os, sys, gpumosaic as gm
loader = gm.Loader(sys.argv[1], gm.Letterbox(64), 4, split="train", device="cpu", cache=True)
list(loader)
if not os.fork():
    sys.exit(sum(map(len, loader)))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    command = [sys.executable, "-c", script, write_shapes(tmp_path, count=7)]
    assert subprocess.check_output(command, text=True, timeout=60) == "7\n"


SCRIPT = """
import sys, gpumosaic as gm
loader = gm.Loader(sys.argv[1], gm.Darknet(64), 4, device="cpu")
next(iter(loader))
print(flush=True)
while sys.argv[2] == "loop":
    for batch in loader:
        pass
"""


@pytest.mark.parametrize("way", ["exit", "loop"])
def test_exit_and_ctrl_c_stop_the_threads(tmp_path, way):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + SCRIPT
    command = [sys.executable, "-c", script, write_shapes(tmp_path, count=8), way]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        if way == "loop":
            process.send_signal(signal.SIGINT)
        _, errors = process.communicate(timeout=60)
    assert errors.splitlines()[-1:] == (["KeyboardInterrupt"] if way == "loop" else [])
    assert "Exception in" not in errors and "Exception ignored" not in errors
