import json
import os
import subprocess
import sys
import time
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hostcuda import stand_in

import gpumosaic as gm
from gpumosaic.bench import timing
from gpumosaic.bench.advice import cache_advice, limit_advice
from gpumosaic.bench.copies import copy_dataset
from gpumosaic.bench.peers.dali import DaliPeer, Tuning
from gpumosaic.bench.streams import loader_stream
from gpumosaic.bench.survey import Survey
from gpumosaic.bench.timing import Pace, Rate, Stream, race
from gpumosaic.cli import main
from gpumosaic.plan.output import OutputFormat

BRIEFLY = ["--size", "32", "--batch-size", "4", "--seconds", "0", "--repeats", "2"]
BENCHMARKS = Path(__file__).parents[2] / "benchmarks"
COLOURS = [(255, 0, 0), (0, 255, 0), (0, 0, 255)]


@pytest.fixture(autouse=True)
def cupy_for_timing(monkeypatch):
    """Teach the host GPU the few calls that only the bench makes. The value counts the waits for the device."""
    waits = []

    class Runtime:
        getDeviceProperties = staticmethod(lambda index: {"name": b"host GPU"})

    def start(cupy, real_start=stand_in.StandInCupy.__init__):
        real_start(cupy)
        cupy.cuda.runtime = Runtime
        cupy.copyto = lambda target, source: np.copyto(target.host, source.host)

    monkeypatch.setattr(stand_in.StandInCupy, "__init__", start)
    monkeypatch.setattr(stand_in._Device, "synchronize", lambda device: waits.append(device), raising=False)
    return waits


@pytest.fixture
def folder(tmp_path):
    """Twelve black images, each with one box that is filled with its class's colour."""
    root = tmp_path / "data"
    root.mkdir()
    for index in range(12):
        picture = np.zeros((60, 80, 3), np.uint8)
        picture[12:48, 8:48] = COLOURS[index % 3][::-1]
        cv2.imwrite(str(root / f"{index:02}.jpg"), picture)
        (root / f"{index:02}.txt").write_text(f"{index % 3} 0.35 0.5 0.5 0.6")
    return root


@pytest.fixture
def bench(capsys):
    def bench(*arguments):
        with pytest.raises(SystemExit) as exit:
            main(["bench", *BRIEFLY, *map(str, arguments)])
        return exit.value.code, *capsys.readouterr()

    return bench


def test_batches_made_during_another_turn_are_not_timed(monkeypatch):
    clock = SimpleNamespace(now=0.0)
    fake = SimpleNamespace(perf_counter=lambda: clock.now, process_time=lambda: 0.0, sleep=lambda _: None)
    monkeypatch.setattr(timing, "time", fake)

    def prefetching():
        """Takes a second for each batch of 8, and works up to three ahead."""
        done = clock.now
        while True:
            done = max(done + 1, clock.now - 2)
            clock.now = max(clock.now, done)
            yield 8, 4

    rates = race([Stream(name, prefetching(), ahead=3) for name in "ab"], Pace(seconds=5, repeats=3))
    assert [(rate.timings, rate.decodes_per_image) for rate in rates] == [([8, 8, 8], 0.5)] * 2


def test_a_resting_loader_works_no_further_ahead_than_is_discarded(folder, device):
    data = gm.open_dataset(folder).subset(np.arange(1200) % 12)
    with gm.Loader(data, gm.Letterbox(32), 4, device=device) as loader:
        stream = loader_stream("loader", loader)
        next(stream.batches)
        time.sleep(0.2)
        assert 4 < loader.stats.decodes <= 4 * (1 + stream.ahead)


def test_bench_reports_every_stage_and_a_flattering_dataset(bench, folder, device, tmp_path):
    status, text, _ = bench(folder, "--device", device, "--json", tmp_path / "new" / "out.json")
    report = json.loads((tmp_path / "new" / "out.json").read_text())
    assert status == 0
    assert list(report["stage_seconds"]) == ["read", "decode", "plan", "render", "boxes"]
    assert len(report["rate"]["timings"]) == 2
    assert 0 < report["rate"]["memory_held"] <= report["memory_bound"]
    assert report["as_if_large"]["images"] > 0
    assert "flatters the rate" in " ".join(text.split())
    assert f"The limiting stage is {report['limiting_stage']}." in text


def test_a_cache_is_full_before_the_timing(bench, folder):
    report = json.loads(bench(folder, "--json", "-", "--window", "none", "--cache")[1])
    assert (report["rate"]["decodes"], report["as_if_large"]) == (0, None)
    assert "holds 100% of the dataset" in report["advice"][-1]


@pytest.mark.filterwarnings("ignore")
def test_a_damaged_file_does_not_end_the_bench(bench, folder):
    damaged = folder / "03.jpg"
    damaged.write_bytes(damaged.read_bytes()[:700])
    assert bench(folder, "--device", "cpu")[0] == 0


def test_devices_measures_one_gpu_then_both(bench, folder, host_gpu, cupy_for_timing, tmp_path):
    pytest.importorskip("matplotlib")
    report = json.loads(bench(folder, "--devices", "--json", "-", "--plot", tmp_path / "chart.png")[1])
    assert [rate["images"] for rate in report["devices"]] == [4 * 4, 4 * 8]
    assert {device.enter_result for device in cupy_for_timing} == {0, 1}
    assert cv2.imread(str(tmp_path / "chart.png")).std() > 10


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["--against", "ffcv"], "choose from ultralytics and dali"),
        (["--devices", "--device", "cpu"], "on the CPU"),
        (["--plot", "chart.txt"], "must end in .png"),
        (["--cache", "8"], "such as '8GiB'"),
        (["--window", "wide"], "window"),
    ],
)
def test_a_wrong_option_gets_one_sentence(bench, folder, arguments, words):
    status, text, error = bench(folder, *arguments)
    assert (status, text, error.count("\n")) == (2, "", 1)
    assert words in error


def test_a_missing_peer_gets_its_install_line(bench, folder, monkeypatch):
    monkeypatch.setattr("gpumosaic.bench.comparison.find_spec", lambda name: None)
    status, text, error = bench(folder, "--against", "ultralytics", "--device", "cpu")
    assert (status, error) == (0, "Ultralytics is not installed, so it is left out: run `pip install ultralytics`.\n")
    assert "steady" in text


def test_advice_follows_the_stages():
    rate = Rate("", 0, 0, 0, timings=[500], images=10, decodes=20)
    stages = {"read": 0, "decode": 0.003, "plan": 0, "render": 0.004, "boxes": 0}
    found = Survey("cpu", 1, rate, None, stages, 0, 0, dataset_bytes=2**31, cache_bytes=0, cache_room=2**32)
    assert "limiting stage is decode" in limit_advice(found)  # twice for each image
    assert "up to 2.5x" in cache_advice(found)
    assert "would hold 50% of it, and --cache 2GiB all" in cache_advice(found)
    assert "up to 1.5x" in cache_advice(replace(found, device="cuda:0"))
    assert "does not fit" in cache_advice(replace(found, cache_room=2**30))
    assert "would not help" in cache_advice(replace(found, rate=replace(rate, decodes=1)))


def test_ultralytics_leaves_the_dataset_as_it_was(folder):
    if not find_spec("ultralytics"):
        pytest.skip("needs Ultralytics")
    for image in folder.glob("*.jpg"):
        image.write_bytes(image.read_bytes() + b"tail")  # it rewrites a JPEG whose last bytes are no end marker
    before = {path: path.read_bytes() for path in folder.iterdir()}
    command = [sys.executable, "-m", "gpumosaic", "bench", folder, *BRIEFLY, "--against", "ultralytics", "--json", "-"]
    rates = {rate["name"]: rate for rate in json.loads(subprocess.check_output(command))["peers"]}
    assert {path: path.read_bytes() for path in folder.parent.rglob("*.*")} == before
    assert [rate["decodes"] for name, rate in rates.items() if "RAM cache" in name] == [0]


def test_boxes_of_the_dali_mosaic_cover_their_objects(folder, tmp_path):
    pytest.importorskip("nvidia.dali")
    (folder / "00.txt").write_text("")
    cv2.imwrite(str(folder / "00.jpg"), np.zeros((60, 80, 3), np.uint8))
    peer = DaliPeer(copy_dataset(gm.open_dataset(folder), tmp_path / "copies"), "cpu")
    outputs = peer.mosaic((160, 96), OutputFormat.of("uint8", "nhwc"), Tuning(12, 1)).run()
    images, boxes, labels = (output.as_array() for output in outputs)
    assert images.shape == (12, 96, 160, 3)
    assert (labels > 0).sum(axis=1).max() > 1
    for image, place in np.argwhere(labels > 0):
        x0, y0, x1, y1 = np.rint(boxes[image, place] * (160, 96, 160, 96)).astype(int)
        assert (images[image, y0:y1, x0:x1].argmax(axis=2) == labels[image, place] - 1).mean() > 0.85


@pytest.fixture
def suite(monkeypatch):
    if not hasattr(os, "sched_setaffinity"):
        pytest.skip("the benchmarks pin cores, which needs Linux")
    monkeypatch.syspath_prepend(BENCHMARKS)
    monkeypatch.setattr(timing, "IDLE_POLL", 0.001)
    monkeypatch.setattr(timing, "IDLE_POLLS", 1)
    pytest.importorskip("nvidia.dali")
    return pytest.importorskip("suite")


@pytest.mark.parametrize(
    "name",
    [
        *(f"cpu-{name}" for name in ("peers", "threads", "darknet", "detr", "tasks", "slowest", "sweep")),
        *(
            f"gpu-{name}"
            for name in ("kernel", "peers", "waiting", "recipes", "opencv", "devices", "extremes", "ranks")
        ),
        "host-planning",
        "host-weights",
    ],
)
def test_a_part_of_the_suite_fills_its_section(suite, name, folder, tmp_path, request, monkeypatch):
    part = suite.PARTS[name]
    if part.where == "gpu":
        request.getfixturevalue("host_gpu")
        # On the host GPU torch has no device to move a batch to.
        monkeypatch.setattr("gpumosaic.bench.comparison.absence", lambda peer: peer == "ultralytics")
    photos = copy_dataset(gm.open_dataset(folder), tmp_path / "copies")
    for label in folder.glob("*.txt"):
        label.write_text(f"{label.read_text()[0]} 0.1 0.2 0.6 0.2 0.6 0.8 0.1 0.8")
    device = "cuda:0" if part.where == "gpu" else "cpu"
    try:
        found = part.run(suite.part.Setting(photos, folder, tmp_path, device, Pace(0, 1), True, size=128, batch=8))
    except suite.part.CannotRun as why:
        pytest.skip(str(why))
    assert found.results or found.rates
    assert all(rate.steady > 0 for rate in found.rates)


def test_the_suite_replaces_only_the_sections_that_it_ran(suite, folder, tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "Intro\n<!-- figures -->\n<!-- cpu-peers -->\nkept\n<!-- host-planning -->\nold\n<!-- /figures -->\nEnd"
    )
    command = [sys.executable, BENCHMARKS / "run.py", folder, "--quick", "--only", "host-planning", "--out", page]
    subprocess.run(command, check=True, capture_output=True)
    text = page.read_text()
    assert (text.split()[0], text.split()[-1]) == ("Intro", "End")
    assert "\nkept\n" in text
    assert "\nold\n" not in text
    assert text.count(" images/s |") == 3
    assert "gpu-" not in text
