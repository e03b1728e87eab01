"""Albumentations' transforms run as effects. The library is faked: installed, it would change the stock loader too."""

import sys
from importlib.machinery import ModuleSpec
from types import SimpleNamespace

import numpy as np
import pytest
from ultralytics_runs import NO_AUGMENTATION, make_trainer, pixels, train

import gpumosaic as gm


class Transform:
    def __init__(self, p=0.5):
        self.p = p


class ImageOnlyTransform(Transform):
    pass


class Rotate(Transform):
    pass


class Fill(ImageOnlyTransform):
    def apply(self, image, rng):
        return np.full_like(image, rng.integers(1, 100))


class Compose(Transform):
    def __init__(self, transforms, p=1.0):
        self.transforms, self.p, self.rng = transforms, p, np.random.default_rng()

    def set_random_seed(self, seed):
        self.rng = np.random.default_rng(seed)

    def apply(self, image, rng):
        for transform in self.transforms:
            image = transform.apply(image, rng) if rng.random() < transform.p else image
        return image

    def __call__(self, image):
        return {"image": self.apply(image, self.rng)}


def to_dict(transform):
    inner = {"transforms": list(map(to_dict, transform.transforms))} if isinstance(transform, Compose) else {}
    return {"class": type(transform).__name__, "p": transform.p, **inner}


def from_dict(saved):
    inner = [list(map(from_dict, saved["transforms"]))] if "transforms" in saved else []
    return globals()[saved["class"]](*inner, p=saved["p"])


@pytest.fixture
def installed(monkeypatch):
    library = SimpleNamespace(__spec__=ModuleSpec("albumentations", None), to_dict=to_dict, from_dict=from_dict)
    vars(library).update(ImageOnlyTransform=ImageOnlyTransform, BaseCompose=Compose, Compose=Compose, Lambda=())
    monkeypatch.setitem(sys.modules, "albumentations", library)


def test_the_stock_loaders_four_transforms_run_where_the_library_is_installed(project, installed, log):
    effects = (gm.effects.Blur, gm.effects.MedianBlur, gm.effects.Grey, gm.effects.Clahe)
    assert train(project).train_loader.loader.recipe.effects == tuple(effect(p=0.01) for effect in effects)
    assert "Blur(p=0.01), MedianBlur(p=0.01), Grey(p=0.01), Clahe(p=0.01)" in log.text


def test_an_empty_list_turns_them_off(project, installed):
    assert make_trainer(project, augmentations=[]).build_recipe().effects == ()


def test_without_the_library_none_runs(project, monkeypatch):
    monkeypatch.setitem(sys.modules, "albumentations", None)
    assert make_trainer(project).build_recipe().effects == ()


def fills(project, transform):
    """Of 120 images, the level of each that the transform filled."""
    trainer = make_trainer(project, augmentations=[transform], **NO_AUGMENTATION)
    loader = trainer.get_dataloader(trainer.data["train"], rank=-1)
    images = pixels([batch for _ in range(10) for batch in loader]).reshape(120, -1)
    return images[np.ptp(images, axis=1) == 0, 0].tolist()


def test_a_users_transform_runs_with_its_probability_and_the_runs_seed(project, installed):
    levels = fills(project, Fill(p=0.5))
    assert 45 < len(levels) < 75  # drawn twice over, it would fill 30
    assert len(set(levels)) > 20
    assert fills(project, Fill(p=0.5)) == levels


def test_transforms_may_be_nested(project, installed):
    assert 15 < len(fills(project, Compose([Fill(p=0.5)], p=0.5))) < 45


@pytest.mark.parametrize("transforms", [[Fill(), Rotate()], [Compose([Fill(), Compose([Rotate()])])]])
def test_one_that_moves_pixels_is_refused_by_name_before_anything_is_written(project, installed, transforms):
    with pytest.raises(ValueError, match=r"support Rotate in augmentations"):
        train(project, augmentations=transforms)
    assert not (project / "runs").exists()
