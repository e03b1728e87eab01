"""What the loader cannot do is refused by name."""

import subprocess
import sys

import pytest
from ultralytics_runs import Trainer, make_trainer, train, write_project

# isort: split
from ultralytics import YOLO
from ultralytics.data import YOLODataset, augment, build
from ultralytics.models.yolo.detect import DetectionTrainer

from gpumosaic.integrations.ultralytics import Validator


def test_another_task_is_refused_before_anything_is_written(project):
    with pytest.raises(ValueError, match="task=classify"):
        train(project, model="yolo11n-cls.yaml")
    with pytest.raises(ValueError, match="task=classify"):
        YOLO("yolo11n-cls.yaml").val(validator=Validator, data=str(project), project=str(project / "runs"))
    assert not (project / "runs").exists()


@pytest.mark.parametrize(
    ("model", "named"),
    [("yolov8n-worldv2.yaml", "YOLO-World"), ("yoloe-11n.yaml", "YOLOE"), ("yoloe-11n-seg.yaml", "YOLOE")],
)
def test_models_with_batches_of_their_own_are_refused(project, model, named):
    with pytest.raises(ValueError, match=named):
        make_trainer(project, model=model)


def test_multispectral_images_are_refused(tmp_path):
    with pytest.raises(ValueError, match="channels: 10"):
        train(write_project(tmp_path, channels=10))


class WeightedDataset(YOLODataset):
    pass


@pytest.mark.parametrize(
    ("owner", "name", "replacement", "remedy"),
    [
        (build, "YOLODataset", WeightedDataset, "YOLODataset.*def weights"),
        (YOLODataset, "get_labels", lambda self: [], "YOLODataset.*def weights"),
        (augment.Albumentations, "__init__", lambda self: None, "Albumentations.*augmentations="),
    ],
)
def test_a_patch_to_the_stock_loader_is_refused_with_its_remedy(project, monkeypatch, owner, name, replacement, remedy):
    monkeypatch.setattr(owner, name, replacement)
    with pytest.raises(ValueError, match=remedy):
        train(project)
    assert not (project / "runs").exists()


def test_a_subclass_that_builds_a_stock_dataset_is_refused(project):
    class Building(Trainer):
        build_dataset = DetectionTrainer.build_dataset

    with pytest.raises(ValueError, match=r"YOLODataset that build_dataset returns.*def weights"):
        train(project, Building)


@pytest.mark.parametrize("program", ["import gpumosaic.integrations.ultralytics", "main(['yolo', 'train'])"])
def test_without_ultralytics_the_error_says_what_to_install(program):
    program = f"import sys; sys.modules['ultralytics'] = None; from gpumosaic.cli import main; {program}"
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "pip install ultralytics" in result.stderr
