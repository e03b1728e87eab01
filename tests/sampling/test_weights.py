import numpy as np
import pytest
from painted import assert_same, run

import gpumosaic as gm
from gpumosaic.sampling.orders import Shuffled, Weighted
from gpumosaic.sampling.sampler import Sampler, Selection


def chosen(weights, epochs, window=8, bad=()):
    """(slots, epochs, images)"""
    count = len(weights)
    sampler = Sampler(Selection(4), Weighted(np.ones((count, 2)), weights), 0, count, range(count), window)
    return sampler.choose(range(epochs), np.isin(np.arange(count), bad)).sources.reshape(4, epochs, count)


@pytest.mark.parametrize("seed", range(5))
def test_in_every_epoch_an_image_comes_as_often_as_its_weight_says_to_within_one(seed):
    random = np.random.default_rng(seed)
    weights = random.exponential(size=50) * (random.random(50) < 0.7) * 10.0 ** random.integers(-30, 30)
    counts = np.array([np.bincount(epoch, minlength=50) for epoch in chosen(weights, 400)[0]])
    expected = weights / weights.sum() * 50
    assert np.abs(counts - expected).max() < 1
    assert np.abs(counts.mean(axis=0) - expected).max() < 0.1  # four deviations of a coin


@pytest.mark.parametrize("window", [8, None])
def test_partners_and_replacements_follow_the_weights_too(window):
    shares = np.bincount(chosen([0, 1, 0, 3, 5, 0], 2000, window, bad=[4])[1:].ravel(), minlength=6) / 36_000
    assert shares[[0, 2, 4, 5]].tolist() == [0] * 4
    assert shares[[1, 3]] == pytest.approx([0.25, 0.75], abs=0.015)


def test_equal_weights_give_the_plain_order():
    plain = Sampler(Selection(4), Shuffled(np.ones((999, 2))), 0, 999, range(999), 8).choose(
        range(9), np.zeros(999, bool)
    )
    np.testing.assert_equal(chosen(np.full(999, 0.3), 9).ravel(), plain.sources.ravel())


def test_a_heavy_image_is_cached_first_and_once(painted, device):
    weights = np.r_[np.zeros(40), 1, 1, 1, 1, 1000]
    loader = gm.Loader(painted, gm.Yolo(128), 15, device=device, weights=weights, cache=True)
    assert {row[0] for rows in run(loader, 30) for row in rows} <= set(range(40, 45))
    assert loader.stats.decodes <= 5
    small = gm.Loader(painted, gm.Yolo(128), 15, device=device, weights=weights, cache=60_000)
    assert small.feed().stages.pool.cache_bytes >= 3 * painted.sizes[44].prod()


def test_a_weighted_run_resumes_on_any_world_size_and_only_with_its_weights(painted):
    def loader(weights=painted.sizes[:, 0] ** 3, batch_size=8, **options):
        return gm.Loader(painted, gm.Yolo(16), batch_size, device="cpu", weights=weights, **options)

    first = loader()
    run(first, 3)
    resumed = loader(batch_size=4, rank=1, world_size=2)
    resumed.load_state_dict(first.state_dict())
    assert_same(run(resumed, 5), [rows[4:] for rows in run(loader(), 8)[3:]])
    for other, state in ((loader(None), first), (loader(painted.sizes[:, 1]), first), (first, loader(None))):
        with pytest.raises(ValueError, match="same weights"):
            other.load_state_dict(state.state_dict())


@pytest.mark.parametrize(
    ("weights", "recipe", "words"),
    [
        ([1, 2], gm.Yolo(), "one number for each image"),
        ([1] * 44 + [-1], gm.Yolo(), r"weights\[44\] must"),
        ([np.nan] * 45, gm.Yolo(), r"weights\[0\] must"),
        ([0] * 45, gm.Yolo(), "at least one"),
        ([1] * 45, gm.Letterbox(), "shuffled order"),
    ],
)
def test_wrong_weights_are_named(painted, weights, recipe, words):
    with pytest.raises(ValueError, match=words):
        gm.Loader(painted, recipe, device="cpu", weights=weights)
