import numpy as np
import pytest

from gpumosaic.sampling.orders import Shuffled
from gpumosaic.sampling.randomness import Cells, permuted
from gpumosaic.sampling.sampler import Sampler, Selection, Timelines


def sources_of(selection, images, batch, steps, window=8, bad=(), seed=0):
    """(slots, steps, columns)"""
    marks = np.isin(np.arange(images), bad)
    _, sources = Sampler(selection, Shuffled(np.ones((images, 2))), seed, batch, range(batch), window).choose(
        steps, marks
    )
    return sources.reshape(selection.slots, len(steps), batch)


@pytest.mark.parametrize("count", [1, 2, 3, 7, 64, 65, 1000, 118_287])
def test_an_epoch_is_a_permutation(count):
    for epoch in (-1, 0, 5):
        assert np.array_equal(np.sort(permuted(3, np.full(count, epoch), np.arange(count), count)), np.arange(count))


@pytest.mark.parametrize("count", [3, 5, 40])
def test_every_pair_of_neighbours_is_as_likely_as_any_other(count):
    epochs = 40 * count**2
    order = permuted(0, np.arange(epochs).repeat(2), np.tile([0, 1], epochs), count).reshape(-1, 2)
    seen = np.bincount(order @ [count, 1], minlength=count**2).reshape(count, count)[~np.eye(count, dtype=bool)]
    chi_squared = ((seen - seen.mean()) ** 2 / seen.mean()).sum()
    assert chi_squared < len(seen) + 4 * (2 * len(seen)) ** 0.5


def test_neighbouring_addresses_draw_independently():
    def draws(seed=0, step=0, column=0, name="a"):
        return Cells(seed, 9, np.arange(100).repeat(100) + step, np.tile(np.arange(100), 100) + column).uniform(name, 2)

    rows = np.vstack([draws(), draws(seed=1), draws(step=1), draws(column=1), draws(name="b")])
    assert np.abs(np.corrcoef(rows) - np.eye(len(rows))).max() < 0.04
    assert np.histogram(rows, 10, (0, 1))[0] / rows.size == pytest.approx([0.1] * 10, abs=0.01)


def test_the_last_batch_wraps_round():
    mains = sources_of(Selection(), 10, 4, range(3)).ravel()
    assert sorted(mains[:10]) == list(range(10))
    assert mains[10:].tolist() == mains[:2].tolist()


@pytest.mark.parametrize(("slots", "window", "reach"), [(4, 8, 8), (4, 1, 3), (12, 8, 11), (2, 20, 20)])
def test_partners_are_mains_of_distinct_recent_steps_of_their_column(slots, window, reach):
    mains, *partners = sources_of(Selection(slots), 100_000, 5, range(-reach, 400), window)
    step_of = [{image: step for step, image in enumerate(column)} for column in mains.T]
    ages = np.array(
        [
            [[step - step_of[c][image] for c, image in enumerate(rows[step])] for step in range(reach, len(mains))]
            for rows in partners
        ]
    )
    assert (np.diff(np.sort(ages, axis=0), axis=0) > 0).all()
    for slot in ages:
        assert np.bincount(slot.ravel()) / slot.size == pytest.approx([0] + [1 / reach] * reach, abs=0.04)


def test_without_a_window_partners_come_from_everywhere():
    mains, *partners = sources_of(Selection(4), 100_000, 8, range(100), window=None)
    assert np.isin(partners, mains).mean() < 0.03
    assert np.histogram(partners, 4, (0, 100_000))[0] == pytest.approx([600] * 4, abs=90)


@pytest.mark.parametrize("window", [8, None])
def test_a_bad_image_changes_only_the_places_where_it_stood(window):
    before, after = (sources_of(Selection(4), 30, 4, range(40), window, bad) for bad in ([], [3, 17]))
    np.testing.assert_equal(before != after, np.isin(before, [3, 17]))
    assert not np.isin(after, [3, 17]).any()


def test_contrastive_pairs_share_their_sources():
    sources = sources_of(Selection(4, pairs=True), 1000, 8, range(5))
    np.testing.assert_equal(sources[..., ::2], sources[..., 1::2])
    assert len(np.unique(sources)) > 70


@pytest.mark.parametrize("pairs", [False, True])
def test_timelines_run_through_the_list_at_one_speed_per_group(pairs):
    sources = sources_of(Selection(4, pairs=pairs, timelines=Timelines(2, 5, 3)), 1000, 20, range(30))
    frames = sources.reshape(-1, 5, 2)
    speeds = (np.diff(frames, axis=1) % 1000).reshape(len(frames), -1)
    assert (speeds == speeds[:, :1]).all()
    assert np.unique(speeds).tolist() == [1, 2, 3]
    assert (frames[..., 0] == frames[..., 1]).mean() == pytest.approx(int(pairs), abs=0.02)


def test_a_lost_frame_is_replaced_by_the_next():
    before, after = (
        sources_of(Selection(timelines=Timelines(1, 4, 1)), 12, 4, range(20), bad=bad) for bad in ([], [5, 6])
    )
    np.testing.assert_equal(after, np.where(np.isin(before, [5, 6]), 7, before))
