"""Choosing the device, with an explanation where a GPU cannot be used."""

import os
import re
import subprocess
import sys
from functools import cache

from gpumosaic.arguments import ArgumentError
from gpumosaic.errors import DeviceError
from gpumosaic.machine import driver as nvidia
from gpumosaic.machine.installation import ON_CPU, check_gpu_packages
from gpumosaic.machine.launcher import local_gpu

LEAST_CAPABILITY = 75  # Turing


@cache
def _answer(visible_devices: str | None) -> list[int]:
    """A driver that has not started here is asked in another process: once started, it is lost to forked children."""
    answer = nvidia.ask(start=False)
    if answer[0] == nvidia.NOT_STARTED:
        answer = list(map(int, subprocess.check_output([sys.executable, "-I", "-S", nvidia.__file__]).split()))
    if answer[0] not in (0, nvidia.NO_DEVICE, nvidia.STUB):
        raise DeviceError(f"The NVIDIA driver does not start (CUDA error {answer[0]}): check nvidia-smi, {ON_CPU}.")
    return answer


def capabilities() -> list[int]:
    """Of each visible GPU, such as 90."""
    return _answer(os.environ.get("CUDA_VISIBLE_DEVICES"))[2:]


def driver() -> tuple[int, int]:
    """The number of visible GPUs and the newest CUDA major version of their driver. Needs neither CuPy nor DALI."""
    _, version, *gpus = _answer(os.environ.get("CUDA_VISIBLE_DEVICES"))
    return (len(gpus), version) if gpus else (0, 0)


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
    for capability in capabilities()[index : index + 1]:
        if capability < LEAST_CAPABILITY:
            raise DeviceError(
                f"cuda:{index} has compute capability {capability / 10}, and the GPU path needs "
                f"{LEAST_CAPABILITY / 10} (Turing) or more: use a newer GPU, {ON_CPU}."
            )
    check_gpu_packages(cuda_version)
    return f"cuda:{index}"
