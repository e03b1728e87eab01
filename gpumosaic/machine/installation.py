"""Recognising the usual broken installs. Imports nothing that may be the broken part."""

import importlib
import re
from functools import cache
from importlib import metadata
from importlib.util import find_spec

from gpumosaic.errors import DeviceError

ON_CPU = 'or pass device="cpu"'
NEWEST_CUDA = 13
WITHOUT_DALI = "DALI is not installed, so files are decoded on the CPU and only rendered on the GPU."


def installed(pattern: str) -> dict[str, str]:
    """The versions of the installed distributions whose names match."""
    found = ((d.name.lower().replace("_", "-"), d) for d in metadata.distributions() if d.name)
    return {name: distribution.version for name, distribution in found if re.fullmatch(pattern, name)}


def opencv_packages() -> dict[str, str]:
    return installed(r"opencv(-contrib)?-python(-headless)?")


def gpu_packages() -> dict[str, str]:
    return installed(r"cupy(-cuda\d+x)?|nvidia-dali-cuda\d+")


def has_dali() -> bool:
    return bool(find_spec("nvidia") and find_spec("nvidia.dali"))


def _import_failure(module: str) -> str | None:
    try:
        importlib.import_module(module)
    except Exception as error:
        return " ".join(str(error).split()).rstrip(".")[:300]
    return None


def opencv_fault() -> str | None:
    failure, packages = _import_failure("cv2"), sorted(opencv_packages())
    if len(packages) > 1:
        return (
            f"{' and '.join(packages)} are both installed, and overwrite each other's files: run "
            f"`pip uninstall -y {' '.join(packages)}`, then install just one of them."
        )
    if failure and re.search("libGL|libglib|libgthread|libxcb", failure):
        return (
            f"OpenCV needs a system library that servers often lack ({failure}): run `apt-get install libgl1 "
            "libglib2.0-0`, or `pip uninstall -y opencv-python` and `pip install opencv-python-headless`."
        )
    return failure and f"OpenCV does not import ({failure}): run `pip install --force-reinstall opencv-python`."


def _nvrtc_failure() -> str | None:
    from cuda.pathfinder import find_nvidia_header_directory
    from cupy.cuda import nvrtc

    try:
        nvrtc.getVersion()
    except Exception:
        return "NVRTC, which compiles the kernels, is missing"
    return None if find_nvidia_header_directory("cudart") else "The CUDA headers, which NVRTC needs, are missing"


def gpu_fault(driver_cuda: int) -> str | None:
    """Why the CUDA back end cannot run under a driver for that CUDA major version, with the remedy."""
    packages = sorted(gpu_packages())
    versions = {int(match[1]) for name in packages if (match := re.search(r"cuda(\d\d)", name))}
    install = f'pip install ".[cuda{min(driver_cuda, NEWEST_CUDA)}]"'
    reinstall = f"run `pip uninstall -y {' '.join(packages)}`, then `{install}` in gpumosaic's folder"
    if driver_cuda < 12:
        return f"The NVIDIA driver supports only CUDA {driver_cuda}, and 12 is the least: update it"
    if len(versions) > 1:
        return f"{' and '.join(packages)} are built for different CUDA versions: {reinstall}"
    if versions and max(versions) > driver_cuda:
        return (
            f"The installed packages need CUDA {max(versions)}, but the driver supports only {driver_cuda}: {reinstall}"
        )
    install = f'pip install ".[cuda{max(versions)}]"' if versions else install
    for name, module in (("CuPy", "cupy"), ("DALI", "nvidia.dali"))[: 2 if has_dali() else 1]:
        if failure := _import_failure(module):
            return f"{name} does not import ({failure}): run `{install}` in gpumosaic's folder"
    failure = _nvrtc_failure()
    return failure and f"{failure}: run `{install}` in gpumosaic's folder"


@cache
def check_gpu_packages(driver_cuda: int) -> None:
    if fault := gpu_fault(driver_cuda):
        raise DeviceError(f"{fault}, {ON_CPU}.")
