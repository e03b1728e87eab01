import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from painted import assert_painted, plain_darknet, run

import gpumosaic as gm
from gpumosaic.recipes.darknet.layout import margins
from gpumosaic.sampling.randomness import Cells

RECORDED = json.loads((Path(__file__).parents[1] / "data" / "darknet_distribution.json").read_text())
COUNT = 40_000


def cells(steps, columns, seed=0):
    return Cells(seed, 1000, np.arange(steps).repeat(columns), np.tile(np.arange(columns), steps))


@pytest.mark.parametrize("name", RECORDED["settings"])
def test_draws_follow_the_laws_recorded_from_darknet(name):
    recorded = RECORDED["settings"][name]
    config = dict(recorded["config"])
    recipe = gm.Darknet(size=(config.pop("width"), config.pop("height")), **config)
    draws = recipe.draw(cells(COUNT // 40, 40))
    source = np.array(RECORDED["source_size"], np.float32)[:, None, None]
    near, far = margins(recipe, draws, source)
    shares = {
        "mosaic": draws.combined & recipe.mosaic,
        "mixup": draws.combined & recipe.mixup,
        "flip": draws.flip,
        "dsat_above_1": draws.saturation > 1,
        "dexp_above_1": draws.exposure > 1,
        "blur_off": draws.blur == 0,
        "blur_background": draws.blur == 1,
        "blur_whole": draws.blur > 1,
        "noise": draws.noise > 0,
        "corner": draws.corner[:, draws.combined],
    }
    values = {
        **dict(zip(("cut_x", "cut_y"), draws.cut, strict=True)),
        **dict(zip(("pleft", "ptop", "pright", "pbot"), (*near, *far), strict=True)),
        **dict(zip(("swidth", "sheight"), source - near - far, strict=True)),
        **{"dhue": draws.hue, "dsat": draws.saturation, "dexp": draws.exposure},
    }
    # Both sides are samples of 40,000 or more: the limits are about four standard errors of their difference.
    for key, share in recorded["share"].items():
        assert shares[key].mean() == pytest.approx(share, abs=0.014), key
    for key, law in recorded["values"].items():
        found = [values[key].mean(), values[key].std(), *np.quantile(values[key], RECORDED["quantile_levels"])]
        assert found == pytest.approx([law["mean"], law["std"], *law["quantiles"]], abs=0.07 * law["std"]), key
    for pair, correlation in recorded["correlation"].items():
        one, other = (values[key].ravel() for key in pair.split("_"))
        assert np.corrcoef(one, other)[0, 1] == pytest.approx(correlation, abs=0.03), pair


def test_cuts_reach_both_ends_of_darknets_range():
    cut = gm.Darknet((608, 415)).draw(cells(500, 40)).cut
    assert [cut.min(axis=1).tolist(), cut.max(axis=1).tolist()] == [[121, 83], [486, 332]]


def test_turning_a_feature_on_leaves_the_other_draws_alone():
    before, after = (gm.Darknet(**more).draw(cells(4, 8)) for more in ({}, {"blur": 5, "gaussian_noise": 9}))
    assert after.blur.any()
    np.testing.assert_equal(vars(replace(after, blur=before.blur, noise=before.noise)), vars(before))


@pytest.mark.parametrize(("side", "smallest", "largest"), [(416, 320, 608), (608, 480, 896)])
def test_multi_scale_follows_darknets_schedule(side, smallest, largest):
    recipe = gm.Darknet(side, random=1, max_batches=20_000)
    sizes = recipe.draw(cells(20_000, 2)).size
    assert (sizes[0] == sizes[1]).all()
    blocks = sizes[0].reshape(-1, 20)
    assert (blocks == blocks[:, :1]).all()
    assert np.unique(blocks).tolist() == list(range(smallest, largest + 1, 32))
    assert (blocks[[0, *range(-10, 0)]] == largest).all()
    assert (blocks[-20:-10] < largest).any()
    assert recipe.largest_size == (largest, largest)


def test_multi_scale_batches_keep_their_labels(painted, device):
    loader = gm.Loader(painted, plain_darknet(96, random=1, resize_step=16), 2, device=device, dtype="uint8")
    steps = run(loader, 40)
    assert len({rows[0][1].shape for rows in steps}) > 1
    assert sum(assert_painted(*row[1:4], margin=5) for rows in steps for row in rows) > 100


@pytest.mark.parametrize(
    ("free", "differing"),
    [("contrastive", ""), ("contrastive_jit_flip", "jitter flip"), ("contrastive_color", "hue saturation exposure")],
)
def test_contrastive_pairs_share_what_darknet_shares(free, differing):
    draws = gm.Darknet(**{"contrastive": True, free: True, "resize": 1.5, "blur": 5}).draw(cells(10, 8))
    same = {name for name, value in vars(draws).items() if np.array_equal(value[..., ::2], value[..., 1::2])}
    shared = {"size", "noise", "combined", "jitter", "flip", "hue", "saturation", "exposure"}
    assert same == shared - set(differing.split())


def test_a_track_group_keeps_one_augmentation():
    recipe = gm.Darknet(track=True, mini_batch=2, time_steps=3, resize=1.5, blur=5, gaussian_noise=5)
    draws = recipe.draw(cells(10, 12))
    groups = {name: value.reshape(-1, 6) for name, value in vars(draws).items()}
    assert {name for name, value in groups.items() if (value != value[:, :1]).any()} == {"cut", "corner", "seed"}
    assert len(np.unique(draws.hue[0])) == 20
