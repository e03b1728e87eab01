"""Kernels compiled by g++, launched with CuPy's rules for arguments."""

import ctypes
import functools
import math
import os
import re
import subprocess
import tempfile
from pathlib import Path

import numpy as np

SANITIZE = ["-g", "-fsanitize=address,undefined,float-cast-overflow", "-fno-sanitize-recover=all"]


@functools.cache
def _library(code):
    kernels = re.findall(r'extern "C" __global__ void\s+(?:__launch_bounds__\(.*?\)\s+)?(\w+)', code)
    unit = code + "".join(f"\nHOST_LAUNCHER({name})" for name in kernels)
    flags = [
        "-std=c++17",
        "-O1",
        "-shared",
        "-fPIC",
        "-Wall",
        "-Werror",
        "-Wno-unknown-pragmas",
        "-fno-strict-aliasing",
    ]
    if "libasan" in os.environ.get("LD_PRELOAD", ""):
        flags += SANITIZE
    with tempfile.TemporaryDirectory() as folder:
        header, library = Path(__file__).with_name("cuda_host.h"), f"{folder}/kernels.so"
        command = ["g++", *flags, "-include", header, "-o", library, "-xc++", "-"]
        subprocess.run(command, input=unit, text=True, check=True, env=os.environ | {"LD_PRELOAD": ""})
        return ctypes.CDLL(library)


def sanitizer_environment():
    """AddressSanitizer must be loaded before Python, to guard NumPy's allocations too."""
    runtime = subprocess.check_output(["g++", "-print-file-name=libasan.so"], text=True).strip()
    return os.environ | {"LD_PRELOAD": f"{runtime} libstdc++.so.6", "ASAN_OPTIONS": "detect_leaks=0"}


def launch(code, name, grid, block, values):
    """`values` are one-element NumPy arrays, each passed by value."""
    if not (0 < math.prod(block) <= 1024 and min(grid) > 0 and max(grid[1:]) <= 65535):
        raise ValueError(f"{name}: grid {grid}, block {block} is outside CUDA's limits")
    status = _library(code)[f"launch_{name}"](
        (ctypes.c_uint * 6)(*grid, *block),
        (ctypes.c_void_p * len(values))(*(value.ctypes.data for value in values)),
        (ctypes.c_int * len(values))(*(value.nbytes for value in values)),
        len(values),
    )
    if status:
        raise TypeError(f"{name}: wrong {'argument count' if status < 0 else f'size of argument {status}'}")


def by_value(argument):
    if not isinstance(argument, np.generic | np.ndarray) or argument.size != 1:
        raise TypeError(f"{argument!r} has no definite C type")
    return np.array(argument)
