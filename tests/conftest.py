import shutil
from collections import Counter

import hostcuda
import pytest
from painted import write_painted

from gpumosaic.machine.devices import driver


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="count a skipped gpu test as failed")
    parser.addoption("--fail-on-skip", action="store_true", help="count a skip as failed unless the test needs a GPU")


def pytest_runtest_setup(item):
    for marker, needed in (("gpu", 1), ("two_gpus", 2)):
        if item.get_closest_marker(marker) and driver()[0] < needed:
            pytest.skip(f"needs {'an NVIDIA GPU' if needed == 1 else 'two NVIDIA GPUs'}")


def _fail_if_skipped(report, config, option):
    if report.skipped and config.getoption(option):
        report.outcome, report.longrepr = "failed", f"{option}, but: {report.longrepr[2]}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if item.get_closest_marker("two_gpus"):
        return report
    return _fail_if_skipped(
        report, item.config, "--require-gpu" if item.get_closest_marker("gpu") else "--fail-on-skip"
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(collector):
    return _fail_if_skipped((yield), collector.config, "--fail-on-skip")


def pytest_terminal_summary(terminalreporter):
    """One line for each reason, where pytest's own list has one for each test."""
    reasons = Counter(report.longrepr[2] for report in terminalreporter.stats.get("skipped", []))
    for reason, count in reasons.most_common():
        terminalreporter.write_line(f"{count} tests: {reason}")


@pytest.fixture(scope="session")
def compiler():
    if not shutil.which("g++"):
        pytest.skip("needs g++ to run the kernels on the host")


@pytest.fixture
def host_gpu(monkeypatch, compiler):
    """device="cuda" runs the CUDA back end on the host. The value is the stand-in for CuPy."""
    pytest.importorskip("nvidia.dali", reason="needs DALI (no GPU): install the cuda12 or cuda13 extra")
    return hostcuda.plug_in(monkeypatch)


def _device(request):
    if request.param == "host gpu":
        request.getfixturevalue("host_gpu")
    return "cpu" if request.param == "cpu" else "cuda"


GPUS = ["host gpu", pytest.param("real gpu", marks=pytest.mark.gpu)]
device = pytest.fixture(_device, params=["cpu", *GPUS], name="device")
cuda = pytest.fixture(_device, params=GPUS, name="cuda")


def _renderer(request):
    if request.param == "kernel":
        request.getfixturevalue("compiler")
    return request.param


KERNELS = ["kernel", pytest.param("cuda", marks=pytest.mark.gpu)]
renderer = pytest.fixture(_renderer, params=["cpu", *KERNELS], name="renderer")
kernel = pytest.fixture(_renderer, params=KERNELS, name="kernel")


@pytest.fixture(scope="session")
def jpegs(tmp_path_factory):
    """As `painted`, but ordinary JPEG files, which take DALI's route on a GPU."""
    return write_painted(tmp_path_factory.mktemp("jpegs"), 45, ".jpg")


@pytest.fixture(scope="session")
def painted(tmp_path_factory):
    """45 small images whose boxes are each filled with their class's colour. Do not change its files."""
    return write_painted(tmp_path_factory.mktemp("painted"), 45)
