import shutil

import hostcuda
import pytest
from painted import write_painted

from gpumosaic.devices import driver


def pytest_addoption(parser):
    parser.addoption("--require-gpu", action="store_true", help="count a skipped gpu test as failed")


def pytest_runtest_setup(item):
    for marker, needed in (("gpu", 1), ("two_gpus", 2)):
        if item.get_closest_marker(marker) and driver()[0] < needed:
            pytest.skip(f"needs {'an NVIDIA GPU' if needed == 1 else 'two NVIDIA GPUs'}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("gpu") and item.config.getoption("require_gpu"):
        report.outcome, report.longrepr = "failed", f"--require-gpu, but: {report.longrepr[2]}"
    return report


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
def painted(tmp_path_factory):
    """45 small images whose boxes are each filled with their class's colour. Do not change its files."""
    return write_painted(tmp_path_factory.mktemp("painted"), 45)
