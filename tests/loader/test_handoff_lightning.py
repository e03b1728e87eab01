"""The loader as Lightning's train and validation loader, in one process."""

import pytest
from torchrun_worker import make_loader, undisturbed_run

import gpumosaic as gm
from gpumosaic.datasets.shapes import write_shapes

lightning = pytest.importorskip("lightning")

import torch  # noqa: E402
from lightning.pytorch.callbacks import ModelCheckpoint  # noqa: E402
from torchrun_lightning_worker import Recorder, make_trainer  # noqa: E402

STEPS = 3  # in an epoch
EPOCHS = 3


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return gm.open_dataset(write_shapes(tmp_path_factory.mktemp("shapes"), count=10))


@pytest.fixture(scope="module")
def expected(data):
    return undisturbed_run(data, EPOCHS)


def fit(data, folder, validate=False, resume_from=None, **options):
    model = Recorder()
    with make_loader(data) as loader, gm.Loader(data, gm.Letterbox(32), 4, device="cpu") as validation:
        trainer = make_trainer(folder, **{"max_epochs": EPOCHS} | options)
        trainer.fit(model, loader, validation if validate else None, ckpt_path=resume_from)
    return model


def test_fit_sees_the_batches_of_a_plain_loop_and_validates_on_every_image(data, expected, tmp_path):
    model = fit(data, tmp_path, validate=True)
    assert model.seen == expected
    sanity_check = list(range(8))
    assert model.validated == sanity_check + list(range(10)) * EPOCHS


@pytest.mark.parametrize("precision", ["bf16-mixed", "bf16-true"])
def test_reduced_precision_leaves_the_batches_as_they_are(data, expected, tmp_path, precision):
    model = fit(data, tmp_path, max_epochs=1, precision=precision)
    assert model.seen == expected[:STEPS]
    assert model.output.dtype == torch.bfloat16


@pytest.mark.parametrize("validate", [False, True])
@pytest.mark.parametrize(
    ("when", "steps"),
    [
        ({"every_n_epochs": 1}, [3, 6]),
        ({"every_n_epochs": 1, "save_on_train_epoch_end": False}, [3, 6]),
        ({"every_n_train_steps": 1}, [1, 3, 5]),
    ],
    ids=["after an epoch", "after validation", "after a step"],
)
def test_a_resumed_fit_sees_the_batches_that_would_have_come(data, expected, tmp_path, when, steps, validate):
    validate = validate or "save_on_train_epoch_end" in when
    fit(data, tmp_path, validate, max_epochs=2, callbacks=ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, **when))
    for step in steps:
        assert fit(data, tmp_path, validate, tmp_path / f"step={step}.ckpt").seen == expected[step:], step


def test_epochs_cut_short_stay_in_step_after_a_resume(data, expected, tmp_path):
    fit(data, tmp_path, max_epochs=1, limit_train_batches=2, callbacks=ModelCheckpoint(tmp_path, "first"))
    resumed = fit(data, tmp_path, resume_from=tmp_path / "first.ckpt", limit_train_batches=2)
    assert resumed.seen == expected[3:5] + expected[6:8]
