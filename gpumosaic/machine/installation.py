"""Recognising the usual broken installs. Imports nothing that may be the broken part."""

import importlib
import re
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from importlib.util import find_spec

from gpumosaic.errors import DeviceError

ON_CPU = 'or pass device="cpu"'
NEWEST_CUDA = 13
OLDEST = {"cupy": ("CuPy", (14, 0)), "nvidia": ("DALI", (2, 4))}  # by the first word of the package's name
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


def headless_line() -> str:
    """Installs gpumosaic without opencv-python, which would overwrite another build's files."""
    needs = [need for need in metadata.requires("gpumosaic") or () if ";" not in need and "opencv" not in need]
    return f"pip install --no-deps . && pip install {' '.join(re.split('[<>=]', need)[0] for need in needs)}"


def opencv_fault() -> str | None:
    failure, packages = _import_failure("cv2"), sorted(opencv_packages())
    if len(packages) > 1:
        return (
            f"{' and '.join(packages)} are both installed, and overwrite each other's files: run "
            f"`pip uninstall -y {' '.join(packages)}`, then install just one of them. To keep a headless build "
            f"when you install gpumosaic, use `{headless_line()}`."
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


def _cuda_versions(packages: Iterable[str]) -> set[int]:
    return {int(match[1]) for name in packages if (match := re.search(r"cuda(\d\d)", name))}


def torch_cuda() -> int | None:
    """The CUDA major version that the installed torch was built for."""
    version = None if _import_failure("torch") else importlib.import_module("torch").version.cuda
    return int(version.partition(".")[0]) if version else None


def install_line(driver_cuda: int) -> str:
    """Torch decides the CUDA version, since the two share libraries. Failing that what is there, then the driver."""
    choices = torch_cuda(), *sorted(_cuda_versions(gpu_packages()), reverse=True)
    newest = min(driver_cuda, NEWEST_CUDA)
    cuda = next((choice for choice in choices if choice and 12 <= choice <= newest), newest)
    return f'`pip install ".[cuda{cuda}]"` in gpumosaic\'s folder'


def reinstall_line(driver_cuda: int) -> str:
    return f"run `pip uninstall -y {' '.join(sorted(gpu_packages()))}`, then {install_line(driver_cuda)}"


def torch_mismatch(driver_cuda: int) -> str | None:
    versions = _cuda_versions(gpu_packages())
    if versions and (cuda := torch_cuda()) and 12 <= cuda <= driver_cuda and cuda not in versions:
        return f"torch is built for CUDA {cuda}, and CuPy for {max(versions)}: {reinstall_line(driver_cuda)}."
    return None


def gpu_fault(driver_cuda: int) -> str | None:
    """Why the CUDA back end cannot run under a driver for that CUDA major version, with the remedy."""
    packages = gpu_packages()
    versions = _cuda_versions(packages)
    if driver_cuda < 12:
        return f"The NVIDIA driver supports only CUDA {driver_cuda}, and 12 is the least: update it"
    if len(versions) > 1:
        return f"{' and '.join(sorted(packages))} are built for different CUDA versions: {reinstall_line(driver_cuda)}"
    if versions and not 12 <= (cuda := max(versions)) <= driver_cuda:
        limit = "12 is the least" if cuda < 12 else f"the driver supports only {driver_cuda}"
        return f"The installed packages are for CUDA {cuda}, but {limit}: {reinstall_line(driver_cuda)}"
    for package, version in packages.items():
        name, oldest = OLDEST[package.partition("-")[0]]
        if tuple(map(int, re.findall(r"\d+", version)[:2])) < oldest:
            return (
                f"{name} {version} is too old, and {oldest[0]}.{oldest[1]} is needed: run {install_line(driver_cuda)}"
            )
    for name, module in (("CuPy", "cupy"), ("DALI", "nvidia.dali"))[: 2 if has_dali() else 1]:
        if failure := _import_failure(module):
            return f"{name} does not import ({failure}): run {install_line(driver_cuda)}"
    failure = _nvrtc_failure()
    return failure and f"{failure}: run {install_line(driver_cuda)}"


@cache
def check_gpu_packages(driver_cuda: int) -> None:
    if fault := gpu_fault(driver_cuda):
        raise DeviceError(f"{fault}, {ON_CPU}.")
