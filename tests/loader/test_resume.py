import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from painted import assert_same, endless, host_rows, run

import gpumosaic as gm
from gpumosaic.datasets.shapes import write_shapes

RECIPE = gm.Darknet(24, random=1, resize_step=8)


def loader_of(data, batch_size=12, **options):
    return gm.Loader(data, RECIPE, batch_size, **{"device": "cpu", "seed": 5, **options})


def state_after(data, steps):
    loader = loader_of(data)
    run(loader, steps)
    return json.loads(json.dumps(loader.state_dict()))


def test_resume_from_any_step_repeats_the_run(painted, device):
    first, states, wanted = loader_of(painted, device=device), [], []
    batches = endless(first)
    for _ in range(12):
        states.append(first.state_dict())
        wanted.append(host_rows(next(batches)))
    resumed = loader_of(painted, device=device, seed=0)
    for step in np.random.default_rng(0).permutation(10):
        resumed.load_state_dict(states[step])
        assert_same(run(resumed, 3), wanted[step : step + 3])


def test_resume_on_another_world_size(painted):
    ranks = [loader_of(painted, 4, rank=rank, world_size=3) for rank in range(3)]
    for loader in ranks:
        loader.load_state_dict(state_after(painted, 6))
    steps = zip(*(run(loader, 4) for loader in ranks), strict=True)
    assert_same([[row for rows in step for row in rows] for step in steps], run(loader_of(painted), 10)[6:])


@pytest.mark.parametrize(
    ("steps", "epoch", "left"), [(6, None, 2), (6, 1, 2), (6, 2, 4), (8, 1, 0), (8, 2, 4), (8, None, 4)]
)
def test_set_epoch_keeps_a_position_restored_in_that_epoch(painted, steps, epoch, left):
    loader = loader_of(painted)
    loader.load_state_dict(state_after(painted, steps))
    if epoch is not None:
        loader.set_epoch(epoch)
    assert len(list(loader)) == left


def test_a_moved_folder_and_mended_labels_still_resume(painted, tmp_path):
    shutil.copytree(Path(painted.paths[0]).parent, tmp_path / "moved")
    moved = gm.Dataset.from_records([(tmp_path / "moved" / Path(s.path).name, s.boxes[:1], [0]) for s in painted])
    loader = loader_of(moved)
    loader.load_state_dict(state_after(painted, 2))
    assert_same(next(iter(loader)).images, [row[1] for row in run(loader_of(painted), 3)[2]])


@pytest.mark.filterwarnings("ignore::gpumosaic.DatasetWarning")
@pytest.mark.parametrize("broken", [b"0 50 50 10 10", "0 0.5 0.5 0.1 0.1".encode("utf-16")])
def test_a_mend_that_brings_an_image_back_resumes_with_a_warning(tmp_path, broken):
    yaml = write_shapes(tmp_path, count=30)
    label = next(tmp_path.glob("labels/**/*.txt"))
    good = label.read_bytes()
    label.write_bytes(broken)
    state = state_after(yaml, 4)
    label.write_bytes(good)
    loader = loader_of(yaml)
    with pytest.warns(UserWarning, match="29 were usable when the state was saved and 30 are now"):
        loader.load_state_dict(state)
    assert (loader.epoch, len(list(loader))) == (1, 2)


def test_a_state_from_another_run_is_refused_with_the_reason(painted):
    state = state_after(painted, 2)
    for loader, saved, reason in [
        (loader_of(painted.subset(range(44, -1, -1))), state, "another list of images"),
        (loader_of(painted, rank=0, world_size=2), state, "global batch of 12, and this loader's is 24"),
        (loader_of(painted), state | {"format": 2}, "newer gpumosaic"),
        (loader_of(painted), state | {"step": 99}, "step must be"),
        (loader_of(painted), {"format": 1}, "lacks seed"),
        (loader_of(painted), {"model": state}, "not a loader's state"),
    ]:
        with pytest.raises(ValueError, match=reason):
            loader.load_state_dict(saved)


def test_a_state_of_format_1_resumes_with_the_batches_of_its_release(painted):
    """Users' checkpoints hold such states: neither the state nor the expected values may be changed."""
    state = {
        "format": 1,
        "seed": 7,
        "epoch": 3,
        "step": 2,
        "global_batch": 4,
        "images": 45,
        "fingerprint": "f3fb1b2b9d46c240f88f5865391ba503",
        "listing": None,
    }
    # Sizes are part of the fingerprint, and must not depend on the generator that painted the fixture.
    data = replace(painted, sizes=np.full((45, 2), 50, np.int32), listing=None)
    loader = gm.Loader(data, gm.Darknet(), 4, device="cpu")
    loader.load_state_dict(state)
    cells, sources = loader.sampler_now().choose(range(3 * 12 + 2, 3 * 12 + 3), np.zeros(45, bool))
    assert loader.state_dict() == state
    assert sources.tolist() == [[31, 7, 3, 11], [36, 40, 5, 19], [24, 44, 38, 12], [12, 15, 3, 17]]
    assert loader.recipe.draw(cells).cut.tolist() == [[311, 435, 445, 479], [215, 377, 353, 131]]


def test_epoch_after_a_restore_names_the_one_that_the_next_loop_runs(painted):
    for steps, epoch in ((3, 0), (4, 1), (5, 1)):
        loader = loader_of(painted)
        loader.load_state_dict(state_after(painted, steps))
        assert loader.epoch == epoch
        assert steps + sum(len(list(loader)) for _ in range(loader.epoch, 3)) == 12
