"""Asking the driver, here a small library of the same name that notes who starts it."""

import os
import subprocess
import sys

import pytest

from gpumosaic.datasets.shapes import write_shapes

DRIVER = """
static int started;
extern "C" {
int cuInit(int) { started = 1; return 0; }
int cuDeviceGetCount(int* count) { *count = 2; return started ? 0 : 3; }
int cuDriverGetVersion(int* version) { *version = 13000; return 0; }
int cuDeviceGetAttribute(int* value, int which, int device) { *value = which == 75 ? 9 - 2 * device : 0; return 0; }
}
"""
SCRIPT = """
import ctypes, sys, gpumosaic as gm
from gpumosaic.machine import devices
devices.check_gpu_packages = lambda version: None
loader = gm.Loader(sys.argv[1], gm.Yolo(), 2)
print(loader.device, len(loader), ctypes.CDLL("libcuda.so.1").cuDeviceGetCount(ctypes.byref(ctypes.c_int())))
gm.Loader(sys.argv[1], gm.Yolo(), device="cuda:1")
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_making_a_loader_does_not_start_the_driver_and_an_old_gpu_is_named(tmp_path, compiler):
    subprocess.run(
        ["g++", "-shared", "-fPIC", "-xc++", "-", "-o", tmp_path / "libcuda.so.1"], input=DRIVER, text=True, check=True
    )
    command = [sys.executable, "-c", SCRIPT, write_shapes(tmp_path / "data", count=4)]
    done = subprocess.run(command, env=os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}, capture_output=True, text=True)
    assert done.stdout == "cuda:0 2 3\n"
    assert "cuda:1 has compute capability 7.0" in done.stderr.splitlines()[-1]
