"""The order of devices, events and exports in a CuPy hand-off, against a stand-in that writes it down."""

import sys
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from gpumosaic.arrays import working_on


class RecordingCupy:
    def __init__(self):
        self.log, self.device_id, self.cuda = [], 0, self
        self.streams = {device: [RecordingStream(self, f"default{device}")] for device in (0, 1)}

    class ndarray(SimpleNamespace):
        pass

    def get_current_stream(self, device_id):
        return self.streams[device_id][-1]

    def array_on(self, device_id):
        @contextmanager
        def made_current():
            before, self.device_id = self.device_id, device_id
            yield
            self.device_id = before

        device = made_current()
        device.id = device_id
        return self.ndarray(device=device)

    def work(self):
        self.log.append(f"work on {self.get_current_stream(self.device_id).ptr}")


class RecordingStream:
    def __init__(self, cupy, name):
        self.cupy, self.ptr = cupy, name

    def use(self):
        self.cupy.streams[self.cupy.device_id][-1] = self

    def record(self):
        return self.ptr

    def wait_event(self, event):
        self.cupy.log.append(f"{self.ptr} waits for {event}")


@pytest.fixture
def cupy(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", cupy := RecordingCupy())
    return cupy


def test_work_goes_to_the_arrays_device_and_needs_no_event_on_its_current_stream(cupy):
    with working_on(cupy.array_on(1), cupy.get_current_stream(1)):
        cupy.work()
    cupy.work()
    assert cupy.log == ["work on default1", "work on default0"]


def test_work_on_the_rendering_stream_is_ordered_with_the_callers_on_both_sides(cupy):
    with working_on(cupy.array_on(1), RecordingStream(cupy, "render")):
        cupy.work()
    assert cupy.log == ["render waits for default1", "work on render", "default1 waits for render"]
