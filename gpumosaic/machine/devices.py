"""Choosing the device, with an explanation where a GPU cannot be used."""

import ctypes
import re
import sys
from functools import cache

from gpumosaic.arguments import ArgumentError
from gpumosaic.errors import DeviceError
from gpumosaic.machine.installation import ON_CPU, check_gpu_packages
from gpumosaic.machine.launcher import local_gpu

DRIVER_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
NO_DEVICE, STUB_DRIVER = 100, 34  # CUresult values that mean "no GPU here", not "something is broken"


@cache
def driver() -> tuple[int, int]:
    """The number of visible GPUs and the newest CUDA major version of their driver. Needs neither CuPy nor DALI."""
    try:
        library = ctypes.CDLL(DRIVER_LIBRARY)
    except OSError:
        return 0, 0
    count, version = ctypes.c_int(), ctypes.c_int()
    status = library.cuInit(0) or library.cuDeviceGetCount(ctypes.byref(count))
    if status in (NO_DEVICE, STUB_DRIVER):
        return 0, 0
    if status:
        raise DeviceError(f"The NVIDIA driver does not start (CUDA error {status}): check nvidia-smi, {ON_CPU}.")
    library.cuDriverGetVersion(ctypes.byref(version))
    return count.value, version.value // 1000


def parse_device(device: object) -> re.Match[str]:
    if not (match := re.fullmatch(r"auto|cpu|cuda(?::(\d+))?", str(device))):
        raise ArgumentError("device", "'auto', 'cpu', 'cuda' or 'cuda:N'", device)
    return match


def resolve_device(device: object) -> str:
    """Either "cpu" or "cuda:N", ready to use."""
    match = parse_device(device)
    if match[0] == "cpu":
        return "cpu"
    visible, cuda_version = driver()
    if not visible:
        if match[0] == "auto":
            return "cpu"
        raise DeviceError(f"No NVIDIA GPU is visible: check nvidia-smi and CUDA_VISIBLE_DEVICES, {ON_CPU}.")
    index = local_gpu(visible) if match[1] is None else int(match[1])
    if index >= visible:
        raise DeviceError(f"There is no cuda:{index}: the visible GPUs are numbered 0 to {visible - 1}.")
    check_gpu_packages(cuda_version)
    return f"cuda:{index}"
