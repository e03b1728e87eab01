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
from hostcuda.arrays import DeviceArray, Pointer, unwrapped

FUNCTIONS = ("arange", "concatenate", "full", "maximum", "minimum", "pad", "stack", "where", "zeros")
TOTAL_MEMORY = 1 << 30


class Event:
    def __init__(self, block=False, disable_timing=False):
        self.latest = SimpleNamespace(done=True)  # an event may be recorded again

    @property
    def done(self):
        return self.latest.done

    def synchronize(self):
        _wait_for(self.latest)


def _wait_for(mark):
    if not mark.done:
        mark.stream.cupy.wait_for(mark.stream, mark)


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
        event.latest = mark = SimpleNamespace(done=False, stream=self)
        self.cupy.count("record")
        self.run(lambda: setattr(mark, "done", True))
        return event

    def wait_event(self, event):
        self.cupy.count("wait_event")
        with self.cupy.lock:
            if not event.done:
                self.queue.append(functools.partial(_wait_for, event.latest))

    def synchronize(self):
        self.cupy.wait_for(self)

    def __cuda_stream__(self):
        return 0, self.ptr

    def use(self):
        self.cupy.stream_stack()[-1] = self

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
        self.calls = []  # the thread's name and the kind of each call that would reach the driver

        def new_stream(non_blocking=False, priority=None):
            self.streams.append(Stream(self, len(self.streams)))
            return self.streams[-1]

        new_stream.null = self.streams[0]
        new_stream.from_external = lambda stream: self.streams[stream.__cuda_stream__()[1]]
        self.cuda = SimpleNamespace(
            Stream=new_stream,
            Event=Event,
            Device=_Device,
            driver=SimpleNamespace(ctxGetCurrent=int, CUDADriverError=RuntimeError),
            MemoryPool=lambda: SimpleNamespace(malloc=self._malloc, free_all_blocks=self._graveyard_if_idle),
            PinnedMemoryPool=lambda: SimpleNamespace(malloc=self._pinned, free_all_blocks=self._graveyard_if_idle),
            using_allocator=self._using,
            get_current_stream=lambda device_id=None: self.stream_stack()[-1],
        )
        for name in FUNCTIONS:
            setattr(self, name, functools.partial(self._call, getattr(np, name)))

    def count(self, kind):
        self.calls.append((threading.current_thread().name, kind))

    @contextlib.contextmanager
    def _using(self, allocator):
        before, self._local.allocator = getattr(self._local, "allocator", None), allocator
        try:
            yield
        finally:
            self._local.allocator = before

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
        self.count(function.__name__)
        return DeviceArray(function(*unwrapped(args), **options), self)

    def _graveyard_if_idle(self):
        if not any(stream.queue for stream in self.streams):
            self._graveyard.clear()

    def _free(self, buffer):
        self._allocated.pop(id(buffer), None)
        buffer[:] = 0
        if any(stream.queue for stream in self.streams):
            self._graveyard.append(buffer)

    def _pinned(self, size):
        buffer = np.full(size, 0xFF, np.uint8)  # NaN as a float, so an unwritten pixel shows
        owner = np.frombuffer(memoryview(buffer), np.uint8)  # every view keeps this one alive
        weakref.finalize(owner, self._free, buffer).atexit = False
        return owner

    def _malloc(self, size):
        if self.allocated + size > self.memory_limit:
            raise MemoryError(f"Out of memory allocating {size} bytes")
        owner = self._pinned(size)
        self._allocated[id(owner.base.obj)] = size
        return Pointer(owner, self)

    def ndarray(self, shape, dtype, memory):
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        return DeviceArray(memory.owner[:size].view(dtype).reshape(shape), self)

    def asarray(self, host):
        if host.dtype.kind not in "biuf":
            raise ValueError(f"Unsupported dtype {host.dtype}")
        self.count("upload")
        array = self.ndarray(
            host.shape, host.dtype, (getattr(self._local, "allocator", None) or self._malloc)(host.nbytes)
        )
        array.host[...] = host
        return array

    def RawModule(self, code):
        def run(name, grid, block, args):
            values = [compiler.by_value(np.uint64(a.data.ptr) if isinstance(a, DeviceArray) else a) for a in args]
            stream = self.cuda.get_current_stream()
            stream.launched.append(name)
            self.count(name)
            stream.run(lambda: compiler.launch(code, name, grid, block, values))

        self.compiled.append(code)
        return SimpleNamespace(get_function=lambda name: functools.partial(run, name))


class _Device(contextlib.nullcontext):
    mem_info = TOTAL_MEMORY, TOTAL_MEMORY

    def use(self):
        return self

    __enter__ = use
