"""A GPU made of host parts, so that the CUDA back end's own Python and the real kernels run anywhere.

g++ compiles the kernels, DALI decodes on the CPU, and a strict stand-in plays CuPy.
"""

import sys
from collections import ChainMap
from types import SimpleNamespace
from unittest import mock

from gpumosaic.backends.cuda import Device
from hostcuda.arrays import DeviceArray
from hostcuda.stand_in import StandInCupy


class HostDevice(Device):
    def __init__(self, index=0, stream=None, cupy=None):
        real = sys.modules.get("cupy")
        sys.modules["cupy"] = cupy or StandInCupy()
        try:
            super().__init__(index, stream)
        finally:
            del sys.modules["cupy"]
            if real:
                sys.modules["cupy"] = real
        self.dali_device = None


def plug_in(monkeypatch, gpus=2):
    """Make device="cuda" mean the host GPU. Returns its CuPy."""
    cupy = StandInCupy()
    monkeypatch.setattr("gpumosaic.machine.devices.driver", lambda: (gpus, 13))
    monkeypatch.setattr("gpumosaic.machine.devices.capabilities", lambda: [90] * gpus)
    monkeypatch.setattr("gpumosaic.machine.devices.check_gpu_packages", mock.Mock())
    monkeypatch.setattr("gpumosaic.backends.cuda.Device", lambda index, stream=None: HostDevice(index, stream, cupy))
    # A batch's methods look among the imported modules for its library; no other code may find this one there.
    as_module = SimpleNamespace(**vars(cupy), ndarray=DeviceArray, asarray=cupy.asarray)
    monkeypatch.setattr("gpumosaic.arrays.sys", SimpleNamespace(modules=ChainMap({"cupy": as_module}, sys.modules)))
    return cupy
