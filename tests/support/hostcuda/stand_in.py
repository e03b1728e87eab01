"""The part of CuPy that gpumosaic uses, on the host. test_cuda_sources.py holds it against the real one.

Kernels on a stalled stream stay queued until someone waits for them, and freed memory is wiped, so letting go of
memory too early shows in the pixels.
"""

import contextlib
import functools
import threading
import weakref
from collections import deque
from types import SimpleNamespace

import numpy as np

from hostcuda import compiler
from hostcuda.arrays import DeviceArray, unwrapped

FUNCTIONS = ("arange", "concatenate", "full", "maximum", "minimum", "stack", "where", "zeros")
TOTAL_MEMORY = 1 << 30


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.done, self.stream = False, None

    def synchronize(self):
        if not self.done:
            self.stream.cupy.wait_for(self.stream, self)


class Stream:
    def __init__(self, cupy, ptr):
        self.cupy, self.ptr, self.stalled, self.queue, self.launched = cupy, ptr, False, deque(), []

    def run(self, work):
        with self.cupy.lock:
            if self.stalled or self.queue:
                self.queue.append(work)
                return
        work()

    def record(self, event=None):
        event = event or Event()
        event.stream = self
        self.run(lambda: setattr(event, "done", True))
        return event

    def wait_event(self, event):
        with self.cupy.lock:
            if not event.done:
                self.queue.append(event.synchronize)

    def synchronize(self):
        self.cupy.wait_for(self)

    def __cuda_stream__(self):
        return 0, self.ptr

    def __enter__(self):
        self.cupy.stream_stack().append(self)
        return self

    def __exit__(self, *_):
        self.cupy.stream_stack().pop()


class StandInCupy:
    def __init__(self):
        self.lock, self._local = threading.RLock(), threading.local()
        self.streams = [Stream(self, 0)]
        self.waits = []  # the name of each thread that waited for the device
        self.memory_limit, self._allocated, self._graveyard = TOTAL_MEMORY, {}, []
        self.compiled = []

        def new_stream(non_blocking=False):
            self.streams.append(Stream(self, len(self.streams)))
            return self.streams[-1]

        new_stream.null = self.streams[0]
        new_stream.from_external = lambda stream: self.streams[stream.__cuda_stream__()[1]]
        self.cuda = SimpleNamespace(
            Stream=new_stream,
            Event=Event,
            Device=_Device,
            driver=SimpleNamespace(ctxGetCurrent=int),
            MemoryPool=lambda: SimpleNamespace(malloc=None, free_all_blocks=self._graveyard_if_idle),
            using_allocator=contextlib.nullcontext,
            get_current_stream=lambda: self.stream_stack()[-1],
        )
        for name in FUNCTIONS:
            setattr(self, name, functools.partial(self._call, getattr(np, name)))

    def stream_stack(self):
        return vars(self._local).setdefault("stack", [self.streams[0]])

    def wait_for(self, stream, event=None):
        with self.lock:
            self.waits.append(threading.current_thread().name)
            while stream.queue and not (event and event.done):
                stream.queue.popleft()()

    @property
    def allocated(self):
        return sum(self._allocated.copy().values())

    def _call(self, function, *args, **options):
        return DeviceArray(function(*unwrapped(args), **options), self)

    def _graveyard_if_idle(self):
        if not any(stream.queue for stream in self.streams):
            self._graveyard.clear()

    def _free(self, buffer):
        del self._allocated[id(buffer)]
        buffer[:] = 0
        if any(stream.queue for stream in self.streams):
            self._graveyard.append(buffer)

    def empty(self, shape, dtype):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        if self.allocated + size > self.memory_limit:
            raise MemoryError(f"Out of memory allocating {size} bytes")
        buffer = np.full(size, 0xFF, np.uint8)  # NaN as a float, so an unwritten pixel shows
        owner = np.frombuffer(memoryview(buffer), dtype)  # every view keeps this one alive
        self._allocated[id(buffer)] = size
        weakref.finalize(owner, self._free, buffer).atexit = False
        return DeviceArray(owner.reshape(shape), self)

    def asarray(self, host):
        if host.dtype.kind not in "biuf":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        array = self.empty(host.shape, host.dtype)
        array.host[...] = host
        return array

    def RawModule(self, code):
        def run(name, grid, block, args):
            values = [compiler.by_value(np.uint64(a.data.ptr) if isinstance(a, DeviceArray) else a) for a in args]
            stream = self.cuda.get_current_stream()
            stream.launched.append(name)
            stream.run(lambda: compiler.launch(code, name, grid, block, values))

        self.compiled.append(code)
        return SimpleNamespace(get_function=lambda name: functools.partial(run, name))


class _Device(contextlib.nullcontext):
    mem_info = TOTAL_MEMORY, TOTAL_MEMORY

    def use(self):
        return self

    __enter__ = use
