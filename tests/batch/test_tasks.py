"""Masks, keypoints and oriented boxes, from files to each framework."""

import pickle

import numpy as np
import pytest
from outlined import saved_scene
from painted import assert_same, plain_yolo, run

import gpumosaic as gm
from gpumosaic.arrays import to_host

TASKS = ["segment", "pose", "obb"]


def task_labels(batch):
    found = [batch.masks(), batch.masks(2, overlap=False)] if batch.mask_source else []
    return found + [array for array in (batch.keypoints, batch.oriented_boxes) if array is not None]


@pytest.mark.parametrize("task", TASKS)
def test_a_gpu_gives_the_cpus_labels_even_after_the_loader_has_gone(tmp_path, cuda, task):
    data, found = saved_scene(tmp_path, task), []
    for device in (cuda, "cpu"):
        with gm.Loader(data, gm.Yolo(96, degrees=30, copy_paste=0.5), 3, device=device) as loader:
            batches = [batch for _ in range(2) for batch in loader]
        found.append([to_host(array) for batch in batches for array in (batch.boxes, *task_labels(batch))])
    assert len(found[0]) >= 8
    for ours, theirs in zip(*found, strict=True):
        assert (np.abs(ours.astype(float) - theirs) > 1e-4).mean() <= (1e-3 if ours.dtype.kind in "iu" else 0)


@pytest.mark.parametrize("task", TASKS)
@pytest.mark.parametrize("library", ["torch", "jax"])
def test_frameworks_and_copies_get_the_same_labels(tmp_path, task, library):
    pytest.importorskip(library)
    batch = next(iter(gm.Loader(saved_scene(tmp_path, task), gm.Yolo(64), 3, device="cpu")))
    converted = task_labels(getattr(batch, library)())
    assert {type(array).__module__[:3] for array in converted} == {library[:3]}
    assert_same(list(map(np.asarray, converted)), task_labels(batch))
    assert_same(task_labels(pickle.loads(pickle.dumps(batch))), task_labels(batch))


@pytest.mark.gpu
def test_masks_reach_torch_on_the_gpu_without_a_wait(tmp_path):
    torch = pytest.importorskip("torch")
    batch = next(iter(gm.Loader(saved_scene(tmp_path, "segment"), gm.Yolo(64), 3, device="cuda")))
    with torch.cuda.stream(torch.cuda.Stream()):
        masks = batch.torch().masks().clone()
        assert_same(masks.cpu().numpy(), batch.masks().get())
    assert (masks.is_cuda, batch.to("cpu").masks().is_cuda, bool(masks.any())) == (True, False, True)


@pytest.mark.parametrize(
    ("task", "name", "loss"), [("segment", "maskrcnn", "loss_mask"), ("pose", "keypointrcnn", "loss_keypoint")]
)
def test_torchvisions_models_train_on_them(tmp_path, task, name, loss):
    detection = pytest.importorskip("torchvision.models.detection")
    batch = next(iter(gm.Loader(saved_scene(tmp_path, task), plain_yolo(64, mosaic=0), 1, device="cpu")))
    options = {"min_size": 64, "max_size": 64, "box_batch_size_per_image": 8} | (
        {"num_keypoints": 3} if task == "pose" else {}
    )
    model = getattr(detection, f"{name}_resnet50_fpn")(weights_backbone=None, num_classes=25, **options)
    images, (target,) = batch.targets("torchvision")
    assert model(images, [target])[loss].isfinite()
    inside = (
        target["keypoints"][..., :2].mean(1)
        if task == "pose"
        else np.array([np.argwhere(mask).mean(0)[::-1] for mask in target["masks"].numpy()])
    )
    assert (
        (target["boxes"][:, :2].numpy() - 1 < np.asarray(inside))
        & (np.asarray(inside) < target["boxes"][:, 2:].numpy() + 1)
    ).all()


def test_points_map_back_to_their_sources(tmp_path):
    data = saved_scene(tmp_path, "pose")
    (batch,) = gm.Loader(data, gm.Letterbox((90, 70)), 6, device="cpu")
    wanted = data.keypoints.reshape(6, 4, 3, 3) * np.c_[data.sizes, np.ones(6)][:, None, None]
    np.testing.assert_allclose(batch.to_source(batch.keypoints, "xy"), wanted, atol=1e-3)
    np.testing.assert_allclose(
        batch.to_source(list(batch.keypoints[..., :2] * (90, 70)), "xy", pixels=True), wanted[..., :2], atol=1e-3
    )


def test_copy_paste_does_nothing_without_polygons(painted):
    recipes = gm.Yolo(32, mixup=0.5), gm.Yolo(32, mixup=0.5, copy_paste=1, copy_paste_mode="mixup")
    assert_same(*(run(gm.Loader(painted, recipe, 4, device="cpu"), 3) for recipe in recipes))


def test_what_a_batch_cannot_give_is_explained(painted):
    pytest.importorskip("torch")
    batch = next(iter(gm.Loader(painted, gm.Yolo(16), 2, device="cpu", mean=0.5)))
    with pytest.raises(ValueError, match="task='segment'"):
        batch.masks()
    with pytest.raises(ValueError, match="normalised twice"):
        batch.targets("torchvision")
