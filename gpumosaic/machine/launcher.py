"""What a distributed launcher says about this process."""

import os
import sys
from typing import Any


def loaded_torch() -> Any:
    """torch if the program has imported it; it is never imported for this."""
    return sys.modules.get("torch")


def _variable(name: str) -> int | None:
    value = os.environ.get(name, "")
    if value and not value.removeprefix("-").isdecimal():
        raise ValueError(f"The environment variable {name} must be a whole number, not {value!r}.")
    return int(value) if value and int(value) >= 0 else None  # -1 is the usual way to say "none"


def rank_and_world_size() -> tuple[int, int]:
    torch = loaded_torch()
    if torch and torch.distributed.is_available() and torch.distributed.is_initialized():
        return torch.distributed.get_rank(), torch.distributed.get_world_size()
    rank, world_size = _variable("RANK"), _variable("WORLD_SIZE")
    return (0, 1) if rank is None or world_size is None else (rank, world_size)


def local_world_size() -> int:
    return _variable("LOCAL_WORLD_SIZE") or 1


def local_gpu(visible: int) -> int:
    """The GPU that this process trains on, of `visible` ones."""
    torch = loaded_torch()
    chosen = torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0
    # Some launchers show each process only its own GPU, while LOCAL_RANK still counts up.
    return chosen or (visible > 1 and _variable("LOCAL_RANK")) or 0


def usable_cores() -> int:
    """This process's part of the cores that it may run on."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, cores // local_world_size())
