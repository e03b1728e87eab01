"""What a figure was measured on."""

import platform
import re
from pathlib import Path

import psutil

from gpumosaic.bench.streams import gpu_of
from gpumosaic.machine.installation import installed
from gpumosaic.machine.resources import usable_cores

PACKAGES = r"gpumosaic|numpy|numba|opencv.*-python.*|cupy(-cuda\d+x)?|nvidia-dali-cuda\d+|torch|ultralytics"


def hardware(device: str) -> str:
    listing = Path("/proc/cpuinfo")
    model = re.search(r"model name\s*: (.+)", listing.read_text()) if listing.exists() else None
    processor = model[1] if model else platform.processor() or platform.machine()
    host = f"{processor}, {usable_cores()} cores, {psutil.virtual_memory().total / 2**30:.0f} GiB"
    if not (gpu := gpu_of(device)):
        return host
    return f"{gpu.xp.cuda.runtime.getDeviceProperties(gpu.index)['name'].decode()}; {host}"


def versions() -> dict[str, str]:
    return {"python": platform.python_version(), **dict(sorted(installed(PACKAGES).items()))}
