"""Refusing ranks that were given different seeds: each would shuffle otherwise, and images would be missed."""

from collections import defaultdict

from gpumosaic.machine.launcher import process_group

_seeds_used: dict[str, list[int]] = defaultdict(list)


def check_same_seed(seed: int, images: int, global_batch: int, world_size: int) -> None:
    """Through torch.distributed's store, so that no rank waits for another. Those that come later raise."""
    if world_size == 1 or not (group := process_group()) or group.get_world_size() != world_size:
        return
    # A run may use many seeds on one dataset, but every rank must use them in the same order.
    used = _seeds_used[job := f"gpumosaic seed/{images}/{global_batch}"]
    if seed not in used:
        used.append(seed)
    store = group.distributed_c10d._get_default_store()
    if (first := int(store.compare_set(f"{job}/{used.index(seed)}", "", str(seed)))) != seed:
        raise ValueError(
            f"This rank's loader has seed={seed} and another's has seed={first}, so they would repeat some images and "
            "miss others. Give every rank the same seed: each already gets its own images and draws."
        )
