"""`enable()`, `gpumosaic yolo`, and the record by which a run resumes under them."""

import json

import numpy as np
import pytest
from ultralytics_runs import (
    IS_FIRST_RELEASE,
    VALIDATION_IMAGES,
    Recording,
    Trainer,
    pixels,
    stopped_at,
    tiny_run,
    train,
    untrained,
    write_project,
)

# isort: split
from ultralytics import YOLO, cfg
from ultralytics.engine import trainer, tuner
from ultralytics.engine.model import Model
from ultralytics.models.yolo.classify import ClassificationTrainer
from ultralytics.models.yolo.detect import DetectionTrainer

from gpumosaic.cli import main
from gpumosaic.integrations.ultralytics import enable


@pytest.fixture(autouse=True)
def undo_enable(monkeypatch):
    for owner, name in ((Model, "_smart_load"), (Model, "tune"), (trainer, "subprocess"), (tuner, "subprocess")):
        monkeypatch.setattr(owner, name, getattr(owner, name, None), raising=False)
    monkeypatch.setattr(cfg, "ARGV", ["pytest"])


def ran_stock_loader(project):
    """It writes these into the dataset."""
    return bool(list(project.glob("labels/*.cache")))


def yolo_command(*arguments, **settings):
    with pytest.raises(SystemExit) as exit_:
        main(["yolo", *arguments, *(f"{name}={value}" for name, value in settings.items())])
    return exit_.value.code


@pytest.mark.parametrize("kind", ["detect", "pose", "rtdetr"])
def test_train_and_val_use_the_loader_even_on_a_model_made_before(tmp_path, kind):
    project = write_project(tmp_path, kind)
    model = untrained(project)
    enable()
    enable()
    model.train(**tiny_run(project))
    metrics = model.val(project=str(project / "runs"), plots=False)
    assert isinstance(model.trainer, Trainer) and metrics.nt_per_class.sum() == VALIDATION_IMAGES
    assert not ran_stock_loader(project)


def test_a_trainer_that_is_named_is_used_as_it_is(project):
    enable()
    assert type(train(project, DetectionTrainer)) is DetectionTrainer


def test_a_classifier_keeps_the_stock_loader_and_the_log_says_so(log):
    enable()
    assert YOLO("yolo11n-cls.yaml")._smart_load("trainer") is ClassificationTrainer
    assert "ClassificationTrainer keeps the stock loader" in log.text


@pytest.mark.skipif(IS_FIRST_RELEASE, reason="this Ultralytics' command line rejects its own tuner's arguments")
def test_the_trials_of_tune_use_the_loader_in_their_own_processes(project):
    enable()
    untrained(project).tune(iterations=1, **tiny_run(project))
    assert list(project.glob("runs/**/gpumosaic.json")) and list(project.glob("runs/**/best.pt"))
    assert not ran_stock_loader(project)


def test_the_command_trains_and_validates_with_spaces_in_its_paths(tmp_path):
    project = write_project(tmp_path / "my pets", "segment")
    assert yolo_command("segment", "train", model=project / "model.yaml", **tiny_run(project)) == 0
    places = {"model": project / "runs/train/weights/best.pt", "project": project / "runs"}
    assert yolo_command("val", **places, data=project / "data.yaml", plots=False, name="scores") == 0
    assert (project / "runs/scores").is_dir() and not ran_stock_loader(project)


def test_the_command_leaves_help_to_ultralytics(log):
    assert yolo_command("--help") == 0
    assert "TASK MODE ARGS" in log.text


class Balanced(Recording):
    window = None

    def weights(self, data):
        return 1 + data.classes


@pytest.mark.parametrize("way", ["enable", "command"])
def test_a_run_resumes_with_the_options_that_it_began_with(project, monkeypatch, way):
    unbroken, last = train(project, Balanced, epochs=2), stopped_at(1, project, Balanced, epochs=2).last
    options = {"window": None, "gpu_cache": False, "depth": None, "weights": [1, 2, 3] * 4}
    assert json.loads((last.parent.parent / "gpumosaic.json").read_text())["options"] == options

    batches, preprocess = [], Trainer.preprocess_batch
    monkeypatch.setattr(
        Trainer, "preprocess_batch", lambda self, batch: batches.append(dict(batch)) or preprocess(self, batch), False
    )
    if way == "enable":
        enable()
        YOLO(last).train(resume=True)
    else:
        assert yolo_command("train", "resume", model=last) == 0
    assert np.array_equal(pixels(batches), pixels(unbroken.batches[1]))


def test_a_subclass_may_change_an_option_as_it_resumes(project):
    class Narrow(Recording):
        window = 3

    model = YOLO(stopped_at(1, project, Balanced, epochs=2).last)
    model.train(resume=True, trainer=Narrow)
    assert (model.trainer.train_loader.loader.window, model.trainer.weights) == (3, [1, 2, 3] * 4)


def test_a_stock_run_resumes_with_the_loader_and_the_log_says_so(project, log):
    model = YOLO(stopped_at(1, project, DetectionTrainer, epochs=2).last)
    model.train(resume=True, trainer=Recording)
    assert list(model.trainer.batches) == [1]
    assert "no gpumosaic.json" in log.text
