"""Real detectors, tiny and randomly initialised, learn from each target form."""

import cv2
import numpy as np
import pytest

import gpumosaic as gm

torch = pytest.importorskip("torch")

SIZE = 96, 64
TRANSFORMER = {"d_model": 32, "num_labels": 3, "num_queries": 8, "encoder_layers": 1, "decoder_layers": 1}
TRANSFORMER |= {"encoder_ffn_dim": 32, "decoder_ffn_dim": 32}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Ordinary boxes, an image with none, and specks too small for float32 to tell their sides apart."""
    folder, random = tmp_path_factory.mktemp("models"), np.random.default_rng(0)
    paths = [folder / f"{name}.png" for name in "abc"]
    for path, height in zip(paths, [400, 400, 6], strict=True):  # the last is letterboxed to a single row
        cv2.imwrite(str(path), random.integers(256, size=(height, 600, 3), dtype=np.uint8))
    ordinary = [[0.3, 0.4, 0.3, 0.5], [0.7, 0.6, 0.4, 0.3]]
    specks = [[0.9, 0.9, 2e-6, 2e-6], [1 - 1e-6, 0.5, 2e-6, 0.2], [1e-6, 1e-6, 2e-6, 2e-6]]
    boxes, classes = [ordinary, [], specks], [[0, 2], [], [1, 1, 1]]
    return gm.Dataset.from_records(zip(paths, boxes, classes, strict=True), ["a", "b", "c"])


@pytest.fixture(params=["mosaic", "specks in channels-last bytes"])
def batch(data, request):
    recipe, options = gm.Yolo(size=SIZE), {}
    if request.param != "mosaic":
        recipe, options = gm.Letterbox(SIZE), {"layout": "nhwc", "dtype": "uint8"}
    with gm.Loader(data, recipe, 3, device="cpu", **options) as loader:
        batch = next(iter(loader))
    assert batch.host_counts.any()
    torch.manual_seed(0)
    return batch


def assert_a_step_changes(model, loss):
    before = torch.nn.utils.parameters_to_vector(model.parameters())
    loss.backward()
    torch.optim.SGD(model.parameters(), lr=1e-3).step()
    after = torch.nn.utils.parameters_to_vector(model.parameters())
    assert loss.isfinite()
    assert after.isfinite().all()
    assert not torch.equal(before, after)


def torchvision_detector(name):
    detection = pytest.importorskip("torchvision.models.detection")
    backbone = torch.nn.Conv2d(3, 32, 8, stride=8)
    backbone.out_channels = 32
    anchors = detection.anchor_utils.AnchorGenerator(((24,),), ((1.0,),))
    rescaled = {"num_classes": 4, "min_size": 77, "max_size": 200}
    if name == "FasterRCNN":
        return detection.FasterRCNN(backbone, rpn_anchor_generator=anchors, box_batch_size_per_image=8, **rescaled)
    return getattr(detection, name)(backbone, anchor_generator=anchors, **rescaled)


@pytest.mark.parametrize("name", ["FasterRCNN", "RetinaNet", "FCOS"])
def test_torchvision_detectors_take_a_step(batch, name):
    model = torchvision_detector(name)
    assert_a_step_changes(model, sum(model(*batch.targets("torchvision")).values()))


def test_torchvision_gets_every_speck_with_room_inside_the_image(data):
    (batch,) = gm.Loader(data, gm.Letterbox(SIZE), 3, device="cpu")
    corners = batch.targets("torchvision")[1][2]["boxes"]
    assert len(corners) == 3
    assert batch.boxes[2, :, 3].min() * SIZE[1] < np.spacing(np.float32(SIZE[1] / 2))
    assert (corners[:, 2:] > corners[:, :2]).all()
    assert ((corners >= 0) & (corners <= torch.tensor(SIZE * 2))).all()


def detr_model(name):
    transformers = pytest.importorskip("transformers")
    pytest.importorskip("scipy")
    # No narrower: with 8 channels, torch 2.14 crashes on the CPU in a strided channels-last convolution's backward.
    stages = {"embedding_size": 32, "hidden_sizes": [32] * 4, "depths": [1] * 4, "layer_type": "basic"}
    if name == "DETR":
        backbone = transformers.ResNetConfig(out_indices=[4], **stages)
        return transformers.DetrForObjectDetection(transformers.DetrConfig(backbone_config=backbone, **TRANSFORMER))
    backbone = transformers.RTDetrResNetConfig(out_indices=[2, 3, 4], **stages)
    widths = {"encoder_in_channels": [32] * 3, "encoder_hidden_dim": 32, "decoder_in_channels": [32] * 3}
    config = transformers.RTDetrConfig(backbone_config=backbone, num_denoising=6, **widths, **TRANSFORMER)
    return transformers.RTDetrForObjectDetection(config)


@pytest.mark.parametrize("name", ["DETR", "RT-DETR"])
def test_the_detr_family_takes_a_step(batch, name):
    model = detr_model(name).train()
    assert_a_step_changes(model, model(**batch.targets("detr")).loss)
