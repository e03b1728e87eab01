"""Ctrl-C, close() in a signal handler, a fork or a stalled read, at any moment."""

import os
import random
import signal
import subprocess
import sys
import threading
import time

import pytest
from painted import assert_same, endless, host_rows, run

import gpumosaic as gm
from gpumosaic.backends import base, reads
from gpumosaic.datasets.shapes import write_shapes
from gpumosaic.images import decoding


def our_threads():
    return {thread for thread in threading.enumerate() if thread.name.startswith("gpumosaic")}


@pytest.fixture
def after_a_moment():
    """Has a signal call the handler on this thread, within 10 ms."""
    moments, before = random.Random(0), signal.getsignal(signal.SIGUSR1)

    def arm(handler):
        signal.signal(signal.SIGUSR1, lambda *_: handler())
        timer = threading.Timer(
            moments.uniform(0.001, 0.01), signal.pthread_kill, (threading.get_ident(), signal.SIGUSR1)
        )
        timer.start()

    yield arm
    signal.signal(signal.SIGUSR1, before)


class Interrupt(KeyboardInterrupt):
    pass


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_interrupts_change_no_batch_and_leave_no_thread(jpegs, device, after_a_moment):
    before, struck, seen = our_threads(), [], []

    def interrupt():
        struck.append(True)
        raise Interrupt

    with gm.Loader(jpegs, gm.Yolo(16), 4, device=device, threads=2) as loader:
        wanted = run(loader, len(loader))
        for _ in range(60):
            struck.clear()
            try:
                after_a_moment(interrupt)
                while not struck:  # a finalizer may swallow the exception
                    loader.set_epoch(0)
                    seen.extend(enumerate(loader))
            except Interrupt:
                pass
        loader.set_epoch(0)
        assert_same(run(loader, len(loader)), wanted)
    assert_same([host_rows(batch) for _, batch in seen], [wanted[step] for step, _ in seen])
    assert our_threads() <= before


def test_close_in_a_signal_handler_ends_the_loop_and_the_threads(painted, device, after_a_moment):
    before = our_threads()
    run(gm.Loader(painted, gm.Yolo(16), 4, device=device), 1)
    for _ in range(40 if device == "cpu" else 8):
        loader = gm.Loader(painted, gm.Yolo(16), 4, device=device, threads=2)
        after_a_moment(loader.close)
        with pytest.raises(RuntimeError, match="closed"):
            for _batch in endless(loader):
                pass
    del loader
    assert our_threads() <= before


def test_an_interrupted_first_step_leaves_the_devices_of_one_process_together(painted, monkeypatch):
    loader = gm.MultiLoader(painted, gm.Yolo(16), 5, devices=["cpu", "cpu"])
    with monkeypatch.context() as patch, pytest.raises(Interrupt):
        patch.setattr(loader.loaders[1].feed(), "take", lambda *_: (_ for _ in ()).throw(Interrupt))
        next(iter(loader))
    assert {index for step in loader for batch in step for index in batch.host_indices} == set(range(45))
    assert [each.epoch for each in loader.loaders] == [1, 1]


def test_a_stalled_read_is_named_and_does_not_hold_up_close(painted, device, monkeypatch, caplog):
    release, real = threading.Event(), decoding.open_binary
    monkeypatch.setattr(
        decoding, "open_binary", lambda path: (path != painted.paths[9] or release.wait()) and real(path)
    )
    monkeypatch.setattr(reads, "STALLED_SECONDS", 0.1)
    monkeypatch.setattr(base, "STUCK_SECONDS", 0.1)
    loader = gm.Loader(painted, gm.Letterbox(16), 4, device=device, threads=1)

    def close_once_it_is_named():
        while painted.paths[9] not in caplog.text:
            time.sleep(0.02)
        loader.close()

    (closer := threading.Thread(target=close_once_it_is_named)).start()
    with pytest.raises(RuntimeError, match="closed"):
        list(loader)
    closer.join()
    release.set()
    assert caplog.text.count("still being read") == 1


def test_a_child_forked_while_the_threads_import_and_compile_runs_its_own_loop(tmp_path):
    script = """
import os, sys, time, gpumosaic as gm
loader = gm.Loader(sys.argv[1], gm.Yolo(32), 4, device="cpu", threads=2)
loader.start()
while "numba" not in sys.modules:
    time.sleep(0.001)
if not os.fork():
    os._exit(sum(map(len, loader)))
print(os.waitstatus_to_exitcode(os.wait()[1]))
"""
    command = [sys.executable, "-c", script, write_shapes(tmp_path, count=8)]
    assert subprocess.check_output(command, text=True, timeout=120) == "8\n"


def test_one_ctrl_c_ends_a_program_whose_read_has_stalled_in_dali(tmp_path, host_gpu):
    script = """
import os, signal, sys, hostcuda, pytest, gpumosaic as gm
signal.signal(signal.SIGINT, signal.default_int_handler)
hostcuda.plug_in(pytest.MonkeyPatch())
gm.Loader, gm.Yolo
sys.modules["gpumosaic.backends.reads"].STALLED_SECONDS = 1
data = gm.open_dataset(sys.argv[1])
os.remove(data.paths[3]), os.mkfifo(data.paths[3])
list(gm.Loader(data, gm.Letterbox(16), 4, device="cuda"))
"""
    command = [sys.executable, "-c", script, write_shapes(tmp_path, count=8)]
    with subprocess.Popen(
        command, stderr=subprocess.PIPE, text=True, env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    ) as child:
        try:
            assert "still being read" in child.stderr.readline()
            child.send_signal(signal.SIGINT)
            assert child.wait(30)
        finally:
            child.kill()
