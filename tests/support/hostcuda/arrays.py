"""Arrays that refuse what CuPy refuses, and what would make it wait for the device unnoticed."""

import contextlib
import ctypes

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

METHODS = ("astype", "clip", "copy", "cumsum", "fill", "max", "min", "reshape", "take", "transpose")


def unwrapped(value):
    if isinstance(value, DeviceArray):
        return value.host
    if isinstance(value, np.ndarray):
        raise TypeError("a host array was mixed with device arrays")
    return type(value)(map(unwrapped, value)) if isinstance(value, list | tuple) else value


def _index(key):
    key = unwrapped(key)
    if any(getattr(part, "dtype", None) == np.bool_ for part in (key if isinstance(key, tuple) else [key])):
        raise TypeError("a boolean index waits for the device")
    return key


class Pointer:
    """CuPy's MemoryPointer. `owner` is the host memory from this address on."""

    def __init__(self, owner, cupy):
        self.owner, self.ptr, self._cupy = owner, owner.ctypes.data, cupy

    def __add__(self, offset):
        return Pointer(self.owner[offset:], self._cupy)

    def copy_from_host_async(self, address, size, stream):
        self._cupy.count("upload")
        stream.run(lambda: ctypes.memmove(self.ptr, address, size))


class _ArraysDevice(contextlib.nullcontext):
    id = 0


class DeviceArray(NDArrayOperatorsMixin):
    device = _ArraysDevice()

    def __init__(self, host, cupy):
        self.host, self._cupy = np.asarray(host), cupy
        self.shape, self.dtype, self.nbytes = self.host.shape, self.host.dtype, self.host.nbytes
        self.size, self.flags = self.host.size, self.host.flags

    def _like(self, host):
        return DeviceArray(host, self._cupy)

    @property
    def data(self):
        return Pointer(self.host, self._cupy)

    @property
    def T(self):
        return self._like(self.host.T)

    def get(self):
        self._cupy.wait_for(self._cupy.cuda.get_current_stream())
        return self.host.copy()

    def set(self, host):
        self._cupy.wait_for(self._cupy.cuda.get_current_stream())
        self.host[...] = host

    def __getattr__(self, name):
        if name not in METHODS:
            raise AttributeError(name)
        if name not in ("reshape", "transpose"):
            self._cupy.count(name)
        return lambda *args, **options: self._like(getattr(self.host, name)(*unwrapped(args), **options))

    def __array_ufunc__(self, ufunc, method, *inputs, out=None):
        self._cupy.count(ufunc.__name__)
        return self._like(getattr(ufunc, method)(*unwrapped(inputs), out=unwrapped(out)))

    def __getitem__(self, key):
        return self._like(self.host[_index(key)])

    def __setitem__(self, key, value):
        self.host[_index(key)] = unwrapped(value)

    def __len__(self):
        return len(self.host)

    def _refuse(self, *args, **options):
        raise TypeError("reading a device array on the host needs .get()")

    __array__ = __bool__ = __int__ = __float__ = __index__ = _refuse
