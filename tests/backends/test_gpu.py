"""Streams, lifetimes and memory on real hardware. Other files add a `gpu` case to their own tests."""

import gc
import time
from unittest import mock

import numpy as np
import pytest
from painted import endless

import gpumosaic as gm
from gpumosaic.backends.cuda.device import _memory_pools
from gpumosaic.datasets.shapes import write_shapes

pytestmark = pytest.mark.gpu
SPIN = """extern "C" __global__ void spin(long long cycles) {
    for (const long long start = clock64(); clock64() - start < cycles;) {}
}"""


@pytest.fixture
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture
def stall(cupy):
    """Keeps the current stream busy for about half a second, so that a race is always lost."""
    spin = cupy.RawKernel(SPIN, "spin")
    return lambda: spin((1,), (1,), (np.int64(1_000_000_000),))


@pytest.fixture(scope="module")
def shapes(tmp_path_factory):
    return gm.open_dataset(write_shapes(tmp_path_factory.mktemp("shapes"), count=300))


def loader_of(data, **options):
    return gm.Loader(data, gm.Darknet(256, blur=1), 16, device="cuda", dtype="uint8", deterministic=True, **options)


def test_torch_receives_the_same_pointer(shapes):
    torch = pytest.importorskip("torch")
    batch = next(iter(loader_of(shapes)))
    tensor = torch.from_dlpack(batch.images)
    assert tensor.data_ptr() == batch.images.data.ptr
    np.testing.assert_equal(tensor.cpu().numpy(), batch.images.get())


@pytest.mark.parametrize("given", [False, True])
def test_a_batch_may_be_dropped_while_reads_of_it_are_queued(shapes, cupy, stall, given):
    def sums(loader, disturb):
        loop, totals = endless(loader), []
        for step in range(40):
            batch = next(loop)
            if disturb and step % 15 == 2:
                stall()
            totals.append(cupy.stack([batch.images.sum().astype(np.int64), batch.classes.sum().astype(np.int64)]))
            del batch
        return cupy.stack(totals).get()

    wanted = sums(loader_of(shapes), disturb=False)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        np.testing.assert_equal(sums(loader_of(shapes, stream=stream if given else None), disturb=True), wanted)


def test_a_steady_step_does_not_wait_for_the_device(shapes, cupy, stall):
    loop = endless(loader_of(shapes, cache=True))
    stall()
    for _ in range(60):
        next(loop)
    cupy.cuda.Device().synchronize()
    stall()
    stalled = cupy.cuda.get_current_stream().record()
    next(loop), next(loop)
    assert not stalled.done


def used_memory(cupy):
    gc.collect()
    cupy.cuda.Device().synchronize()
    free, total = cupy.cuda.Device().mem_info
    return total - free


def test_memory_is_flat_over_a_thousand_steps(shapes, cupy):
    with loader_of(shapes) as loader:
        loop, used = endless(loader), []
        for steps in (300, 1000):
            for _ in range(steps):
                next(loop)
            used.append(used_memory(cupy))
    # A leak of one batch a step would be 3 GB; the allocators may still settle by a few blocks.
    assert used[1] - used[0] < 128 << 20


def test_twenty_loaders_leave_no_device_memory(shapes, cupy):
    used = []
    for count in (3, 20):
        for _ in range(count):
            # The short last batch splits a block of the memory pool, and outlives its loader.
            with gm.Loader(shapes.subset(range(40)), gm.Letterbox(512), 16, device="cuda") as loader:
                *_, last = loader
            assert len(last) == 8
        used.append(used_memory(cupy))
    assert used[1] - used[0] < 24 << 20


@pytest.mark.parametrize("cache", [False, True])
def test_steady_steps_take_nothing_from_the_driver_and_compile_nothing(shapes, cupy, cache):
    recipe, compiler = gm.Yolo(256, effects=[gm.effects.Blur(0.002)] * cache), cupy.cuda.compiler
    with (
        mock.patch.object(compiler, "_compile_module_with_cache", wraps=compiler._compile_module_with_cache) as compile,
        gm.Loader(shapes.subset(np.arange(3000) % 300), recipe, 32, device="cuda", cache=cache) as loader,
    ):
        loop, marks = endless(loader), []
        for steps in (300, 400):
            for _ in range(steps):
                batch = next(loop)  # noqa: F841 (held, as a training loop does)
            marks.append([compile.call_count, {name: pool.total_bytes() for name, pool in _memory_pools(cupy).items()}])
    assert marks[0] == marks[1]


def test_a_stream_chosen_with_use_stays_current(shapes, cupy):
    stream = cupy.cuda.Stream(non_blocking=True).use()
    try:
        next(iter(loader_of(shapes, stream=cupy.cuda.Stream()))).truth()
        assert cupy.cuda.get_current_stream() is stream
    finally:
        cupy.cuda.Stream.null.use()


def test_a_cuda_graph_can_be_captured_while_the_loader_is_paused(shapes):
    torch = pytest.importorskip("torch")
    with loader_of(shapes, prefetch=50) as loader:
        loop = endless(loader)
        for _ in range(5):
            images, graph = next(loop).torch().images, torch.cuda.CUDAGraph()
            with loader.paused(), torch.cuda.graph(graph):
                total = images.sum()
                time.sleep(0.05)
            graph.replay()
            assert total.item() == images.sum().item()


def test_a_card_that_is_full_of_torchs_idle_cache_still_feeds(shapes):
    torch = pytest.importorskip("torch")
    with loader_of(shapes) as loader:
        loader.memory_bound  # noqa: B018 (makes its stream while there is room)
        torch.empty(torch.cuda.mem_get_info()[0] - (16 << 20), dtype=torch.uint8, device="cuda")
        assert sum(map(len, loader)) >= len(shapes)
