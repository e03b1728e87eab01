"""Asking the NVIDIA driver what it has. As a script, which needs nothing but Python, it prints the answer."""

import ctypes
import sys

LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1"
NOT_STARTED, STUB, NO_DEVICE = 3, 34, 100  # CUresult values
CAPABILITY_MAJOR, CAPABILITY_MINOR = 75, 76


def ask(start: bool) -> list[int]:
    """The driver's status, its newest CUDA major version, and each GPU's compute capability, such as 90."""
    try:
        library = ctypes.CDLL(LIBRARY)
    except OSError:
        return [NO_DEVICE, 0]
    count, version, major, minor = (ctypes.c_int() for _ in range(4))
    status = (start and library.cuInit(0)) or library.cuDeviceGetCount(ctypes.byref(count))
    library.cuDriverGetVersion(ctypes.byref(version))
    answer = [status, version.value // 1000]
    for device in range(0 if status else count.value):
        library.cuDeviceGetAttribute(ctypes.byref(major), CAPABILITY_MAJOR, device)
        library.cuDeviceGetAttribute(ctypes.byref(minor), CAPABILITY_MINOR, device)
        answer.append(10 * major.value + minor.value)
    return answer


if __name__ == "__main__":
    print(*ask(start=True))
