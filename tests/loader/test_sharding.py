"""The same batches everywhere."""

from collections import defaultdict
from types import SimpleNamespace

import pytest
from painted import assert_same, endless, host_rows, run

import gpumosaic as gm
from gpumosaic.arrays import to_host
from gpumosaic.loader import seeds

RECIPES = {
    "darknet": gm.Darknet(32, random=1, resize_step=8, blur=1, gaussian_noise=5, max=6),
    "yolo": gm.Yolo(32, degrees=10, mixup=0.3, cutmix=0.5),
    "detr": gm.Detr(32, multi_scale=(24, 32, 40), effects=[gm.effects.Noise(), gm.effects.Blur()]),
    "track": gm.Darknet(32, track=True, mini_batch=1, time_steps=2),
    "contrastive": gm.Darknet(32, contrastive=True),
}


@pytest.mark.parametrize("name", RECIPES)
def test_ranks_laid_end_to_end_are_one_loader(painted, device, name):
    wanted = run(gm.Loader(painted, RECIPES[name], 8, device=device, deterministic=True), 13)
    for world in (2, 4):
        options = {"device": device, "world_size": world, "deterministic": True}
        ranks = [run(gm.Loader(painted, RECIPES[name], 8 // world, rank=rank, **options), 13) for rank in range(world)]
        assert_same([[row for rows in step for row in rows] for step in zip(*ranks, strict=True)], wanted)


@pytest.mark.parametrize(
    "options", [{"threads": 1}, {"threads": 5, "prefetch": 7}, {"cache": True}, {"cache": "200kB"}], ids=str
)
def test_threads_prefetch_and_cache_change_nothing(painted, device, options):
    assert_same(*(run(gm.Loader(painted, RECIPES["yolo"], 8, device=device, **more), 14) for more in (options, {})))


def launch_as(monkeypatch, rank, world_size):
    monkeypatch.setenv("RANK", str(rank))
    monkeypatch.setenv("WORLD_SIZE", str(world_size))


def test_the_launcher_counts_even_if_it_starts_after_the_loader_was_made(painted, monkeypatch):
    wanted = run(gm.Loader(painted, RECIPES["darknet"], 4, device="cpu", rank=1, world_size=3), 2)
    loader = gm.Loader(painted, RECIPES["darknet"], 4, device="cpu")
    launch_as(monkeypatch, 1, 3)
    assert len(loader) == 4
    assert_same(run(loader, 2), wanted)


def test_half_a_shard_is_not_guessed(painted):
    with pytest.raises(ValueError, match="rank must be"):
        gm.Loader(painted, gm.Darknet(32), 4, device="cpu", world_size=2)


def test_letterbox_shards_only_when_told_to(painted, monkeypatch, device):
    launch_as(monkeypatch, 1, 4)
    assert sum(map(len, gm.Loader(painted, gm.Letterbox(16), 5, device=device))) == 45
    ranks = [gm.Loader(painted, gm.Letterbox(16), 5, device=device, rank=rank, world_size=4) for rank in range(4)]
    for _ in range(2):
        batches = [[to_host(batch.indices).tolist() for batch in loader] for loader in ranks]
        assert list(map(len, batches)) == list(map(len, ranks)) == [3, 2, 2, 2]
        assert sorted(index for rank in batches for batch in rank for index in batch) == list(range(45))


def test_a_rank_with_no_image_to_evaluate_yields_nothing(painted, device):
    loader = gm.Loader(painted.subset([0]), gm.Letterbox(16), 2, device=device, rank=1, world_size=2)
    assert (len(loader), list(loader)) == (0, [])


@pytest.mark.parametrize("name", ["track", "contrastive"])
def test_a_split_that_breaks_groups_is_refused(painted, name):
    with pytest.raises(ValueError, match=f"multiple of 2, to keep a {name}"):
        gm.Loader(painted, RECIPES[name], 3, device="cpu", rank=0, world_size=2)


def assert_feeds_as_one(data, devices):
    one = gm.Loader(data, RECIPES["yolo"], 8, device=devices[0])
    with gm.MultiLoader(data, RECIPES["yolo"], batch_size=4, devices=devices) as many:
        assert len(many) == len(one)
        for wanted, batches in zip(run(one, 9), endless(many), strict=False):
            assert_same([row for batch in batches for row in host_rows(batch)], wanted)
        assert many.state_dict() == one.state_dict()
    return batches


def test_one_process_feeds_several_devices(painted, device):
    assert_feeds_as_one(painted, [device, device])


@pytest.mark.two_gpus
def test_each_gpu_gets_its_own_share(painted):
    batches = assert_feeds_as_one(painted, ["cuda:0", "cuda:1"])
    assert [(batch.images.device.id, batch.boxes.device.id) for batch in batches] == [(0, 0), (1, 1)]


def test_evaluation_on_several_devices_ends_with_an_empty_batch(painted, device):
    loader = gm.MultiLoader(painted, gm.Letterbox(16), batch_size=20, devices=[device, device])
    for _ in range(2):
        assert [[batch.images.shape[0] for batch in batches] for batches in loader] == [[20, 20], [5, 0]]


def epoch_of(loaders):
    return sorted(index for loader in loaders for batch in loader for index in batch.host_indices.tolist())


@pytest.mark.parametrize("look", [lambda loader: next(iter(loader)), lambda loader: loader.memory_bound])
def test_what_was_looked_up_before_the_launch_is_looked_up_again(painted, monkeypatch, look):
    wanted = run(gm.Loader(painted, RECIPES["darknet"], 5, device="cpu", rank=1, world_size=3), 4)
    loader = gm.Loader(painted, RECIPES["darknet"], 5, device="cpu")
    look(loader), look(loader)
    launch_as(monkeypatch, 1, 3)
    assert_same(run(loader, 4), wanted)


def test_a_state_that_was_checked_before_the_launch_is_checked_again(painted, monkeypatch):
    loader = gm.Loader(painted, RECIPES["darknet"], 5, device="cpu")
    loader.load_state_dict(loader.state_dict())
    launch_as(monkeypatch, 1, 3)
    with pytest.raises(ValueError, match="global batch of 5, and this loader's is 15"):
        next(iter(loader))


def test_one_process_for_several_devices_finds_its_rank_late_too(painted, monkeypatch):
    loader = gm.MultiLoader(painted, gm.Yolo(16), 2, devices=["cpu", "cpu"])
    launch_as(monkeypatch, 1, 3)
    assert [(each.rank, each.world_size) for each in loader.loaders] == [(2, 6), (3, 6)]


def test_looks_on_one_rank_use_up_nothing(painted):
    ranks = [gm.Loader(painted, gm.Yolo(16), 5, device="cpu", rank=rank, world_size=3) for rank in range(3)]
    held = []
    for _ in range(3):
        next(iter(ranks[0])), next(iter(ranks[0]))
        assert ranks[0].state_dict() == ranks[1].state_dict()
        held.append(iter(ranks[2]))
        next(held[-1])
        assert epoch_of(ranks) == list(range(45))


def test_ranks_that_all_break_off_still_reach_new_epochs(painted):
    loader = gm.Loader(painted, gm.Yolo(16), 5, device="cpu", rank=0, world_size=3)
    assert len({rows[0][1].tobytes() for _ in range(3) for rows in run(loader, 2)}) == 6


def test_one_process_that_only_ever_looks_gets_new_batches(painted):
    one, many = (
        gm.Loader(painted, gm.Yolo(16), 5, device="cpu"),
        gm.MultiLoader(painted, gm.Yolo(16), 5, devices=["cpu"] * 2),
    )
    assert len({next(iter(one)).images.tobytes() for _ in range(4)}) == 4
    assert len({next(iter(many))[1].images.tobytes() for _ in range(4)}) == 4


def test_ranks_with_different_seeds_are_refused(painted, monkeypatch):
    store = pytest.importorskip("torch").distributed.HashStore()
    group = SimpleNamespace(
        get_world_size=lambda: 2, distributed_c10d=SimpleNamespace(_get_default_store=lambda: store)
    )
    monkeypatch.setattr(seeds, "process_group", lambda: group)

    def as_process(rank, *its_seeds):
        monkeypatch.setattr(seeds, "_seeds_used", defaultdict(list))
        for seed in its_seeds:
            list(gm.Loader(painted, gm.Yolo(16), 8, device="cpu", rank=rank, world_size=2, seed=seed))

    as_process(0, 3, 4)
    as_process(1, 3, 3, 4)
    with pytest.raises(ValueError, match="seed=4 and another's has seed=3"):
        as_process(1, 4)
