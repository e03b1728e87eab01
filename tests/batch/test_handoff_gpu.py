"""The hand-off of CuPy batches: pointers, devices and the order of streams."""

import os

import numpy as np
import pytest

import gpumosaic as gm
from gpumosaic.batch.batch import DEVICE_FIELDS
from gpumosaic.datasets.shapes import write_shapes

pytestmark = pytest.mark.gpu

RECIPE = gm.Darknet(size=(320, 256))
DELAY_CYCLES = 100_000_000  # tens of milliseconds: the host gets several steps ahead of the delayed stream


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return gm.open_dataset(write_shapes(tmp_path_factory.mktemp("shapes"), count=32))


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available():
        pytest.skip("this build of torch has no CUDA")
    torch.cuda.init()
    return torch


@pytest.fixture
def jax():
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    jax = pytest.importorskip("jax")
    if jax.default_backend() != "gpu":
        pytest.skip("this build of JAX has no CUDA")
    return jax


def batches(data, recipe=RECIPE, device="cuda:0", **options):
    with gm.Loader(data, recipe, 4, device=device, deterministic=True, **options) as loader:
        yield from loader.steps()


def assert_images_of_an_undisturbed_run(tensors, data):
    for tensor, expected in zip(tensors, batches(data), strict=True):
        np.testing.assert_array_equal(tensor.cpu(), expected.images.get())


def test_torch_takes_every_field_where_it_lies(data, torch):
    batch = next(batches(data))
    for tensors in (batch.torch(), batch.to("cuda:0")):
        for name in DEVICE_FIELDS:
            ours, theirs = getattr(batch, name), getattr(tensors, name)
            assert (theirs.data_ptr(), theirs.device) == (ours.data.ptr, torch.device("cuda:0"))
            np.testing.assert_array_equal(theirs.cpu(), ours.get())


def test_jax_takes_every_field_where_it_lies(data, jax):
    batch = next(batches(data))
    handed = batch.jax()
    for name in DEVICE_FIELDS:
        ours, theirs = getattr(batch, name), getattr(handed, name)
        np.testing.assert_array_equal(theirs, ours.get())
        assert name == "indices" or theirs.unsafe_buffer_pointer() == ours.data.ptr


def test_a_loop_on_a_side_stream_may_drop_batches_that_it_has_yet_to_read(data, torch):
    copies = []
    with torch.cuda.stream(torch.cuda.Stream()):
        for batch in batches(data):
            images = batch.torch().images
            torch.cuda._sleep(DELAY_CYCLES)
            copies.append(images.clone())
            del batch, images
    torch.cuda.synchronize()
    assert_images_of_an_undisturbed_run(copies, data)


@pytest.mark.parametrize("writer_is", ["given", "CuPy's current stream during next()"])
def test_a_reader_on_another_stream_waits_for_the_render(data, torch, writer_is):
    import cupy

    writer, reader = cupy.cuda.Stream(non_blocking=True), torch.cuda.Stream()
    loop = batches(data, stream=writer if writer_is == "given" else None)
    held, copies = [], []
    for _ in range(len(data) // 4):
        with torch.cuda.stream(torch.cuda.ExternalStream(writer.ptr)):
            torch.cuda._sleep(DELAY_CYCLES)
        with cupy.cuda.Stream.null if writer_is == "given" else writer:
            held.append(next(loop))
        with torch.cuda.stream(reader):
            copies.append(held[-1].torch().images.clone())
    torch.cuda.synchronize()
    loop.close()
    assert_images_of_an_undisturbed_run(copies, data)


@pytest.mark.parametrize("device", ["cuda:0", pytest.param("cuda:1", marks=pytest.mark.two_gpus)])
def test_labels_take_every_form_on_the_batchs_device_as_on_the_cpu(data, torch, device):
    batch, twin = (next(batches(data, gm.Letterbox(96), place)) for place in (device, "cpu"))
    truth, mapped = batch.truth(20), batch.to_source(batch.boxes)
    corners = batch.targets("torchvision")[1][0]["boxes"]
    assert {f"cuda:{truth.device.id}", f"cuda:{mapped.device.id}", str(corners.device)} == {device}
    assert repr(batch).endswith(f"cupy on {device})")
    np.testing.assert_allclose(truth.get(), twin.truth(20), rtol=0, atol=1e-5)
    np.testing.assert_allclose(mapped.get(), twin.to_source(twin.boxes), atol=1e-2)
    np.testing.assert_allclose(corners.cpu(), twin.targets("torchvision")[1][0]["boxes"], atol=1e-3)


def test_torch_never_waits_for_the_device_in_a_hand_off(data, torch):
    batch = next(batches(data, gm.Letterbox(96)))
    torch.cuda.set_sync_debug_mode("error")
    try:
        tensors = batch.torch()
        made = tensors.truth(20), tensors.to_source(tensors.boxes), batch.targets("torchvision")[1][0]["boxes"]
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(tensor.is_cuda for tensor in made)


@pytest.mark.parametrize("library", ["torch", "jax"])
def test_an_empty_batch_is_handed_over(data, library, request):
    request.getfixturevalue(library)
    empty = next(batches(data.subset([0]), gm.Letterbox(96), rank=1, world_size=2))
    assert tuple(getattr(empty, library)().images.shape) == (0, 3, 96, 96)
