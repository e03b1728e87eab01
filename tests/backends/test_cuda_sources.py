"""What the real toolchain can say without a GPU."""

import re
import subprocess
import sys
from itertools import product
from pathlib import Path

import pytest
from hostcuda import arrays, compiler, stand_in
from nvrtc import compiled

from gpumosaic.backends.cuda.kernel_source import kernel_folder, kernel_source
from gpumosaic.backends.cuda.render import FEATURES, output_defines
from gpumosaic.plan.output import DTYPES, OutputFormat

ARCHITECTURES = ["75", "80", "86", "89", "90", "100", "120"]
NEEDS_CUPY = "needs CuPy (no GPU): install the cuda12 or cuda13 extra"


def variants():
    """Every output form of the common kernels, and each further feature alone and with all the others."""
    yield from (
        kernel_source(path.name, SAMPLES=4) for path in kernel_folder().glob("*.cu") if path.name != "render.cu"
    )
    yield kernel_source("masks.cu", SAMPLES=1)
    none, usual = dict.fromkeys(FEATURES, 0), OutputFormat.of()
    for dtype, form, general in product(DTYPES, [("nchw", 3), ("nhwc", 3), ("nchw", 1)], (0, 1)):
        yield kernel_source("render.cu", **output_defines(OutputFormat.of(dtype, *form)), **none | {"GENERAL": general})
    for features in (["GENERAL", "STENCILS"], ["TONES", "FILTERED"], ["EFFECTS"], FEATURES):
        for output in (usual, None) if "EFFECTS" in features else (usual,):
            yield kernel_source("render.cu", **output_defines(output), **none | dict.fromkeys(features, 1))


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_nvrtc_builds_every_variant_without_warning_or_spill(architecture):
    pytest.importorskip("cupy", reason=NEEDS_CUPY)
    for code in variants():
        log, _ = compiled(code, architecture)
        print(log)
        assert "warning" not in log
        assert set(re.findall(r"(\d+) bytes spill stores", log)) == {"0"}


@pytest.mark.usefixtures("compiler")
def test_kernels_stay_in_bounds_under_the_sanitizers():
    files = [
        "backends/test_renderers",
        "backends/test_scan",
        "labels/test_outlines",
        "plan/test_contract",
        "plan/test_effects",
    ]
    tests = [Path(__file__).parents[1] / f"{name}.py" for name in files]
    chosen = "(agrees or ingest or scan or (output_form and not float16-1 and not float32-1)) and not cpu and not cuda"
    command = [sys.executable, "-m", "pytest", "-q", "-s", "-p", "no:cacheprovider", *tests, "-k", chosen]
    done = subprocess.run(command, env=compiler.sanitizer_environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-2000:] + done.stderr[:4000]


def test_the_stand_in_offers_nothing_that_cupy_lacks():
    cupy = pytest.importorskip("cupy", reason=NEEDS_CUPY)
    cuda, ours = cupy.cuda, stand_in.StandInCupy()
    for real, names in [
        (cupy, [*stand_in.FUNCTIONS, "ndarray", "asarray", "RawModule"]),
        (cupy.ndarray, [*arrays.METHODS, "data", "flags", "get", "set", "size", "T"]),
        (cuda.MemoryPointer, ["ptr", "__add__", "copy_from_host_async"]),
        (cuda.PinnedMemoryPool, vars(ours.cuda.PinnedMemoryPool())),
        (cuda, vars(ours.cuda)),
        (cuda.Stream, ["null", "from_external", "record", "wait_event", "synchronize", "__cuda_stream__", "__enter__"]),
        (cuda.driver, vars(ours.cuda.driver)),
        (cuda.Event, ["done", "synchronize"]),
        (cuda.Device, ["mem_info", "use", "__enter__"]),
        (cuda.MemoryPool, vars(ours.cuda.MemoryPool())),
    ]:
        assert [name for name in names if not hasattr(real, name)] == []
    assert issubclass(cuda.memory.OutOfMemoryError, MemoryError)
