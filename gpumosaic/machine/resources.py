"""This process's part of the machine's cores and memory."""

import math
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from gpumosaic.machine import devices
from gpumosaic.machine.launcher import launch, variable

CGROUPS, OWN_CGROUPS = Path("/sys/fs/cgroup"), Path("/proc/self/cgroup")


def local_processes() -> int:
    found = launch()
    if found.local_size or found.world_size == 1:
        return found.local_size or 1
    # Lightning names no local size, but on a later machine it follows from the ranks.
    if (node := variable("NODE_RANK")) and found.local_rank is not None:
        return max((found.rank - found.local_rank) // node, 1)
    gpus, _ = devices.driver()
    return max(min(found.world_size, gpus or found.world_size), (found.local_rank or 0) + 1)


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for each control group that holds this process and sets a limit."""
    with suppress(OSError):
        for line in OWN_CGROUPS.read_text().splitlines():
            _, controllers, group = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                # Inside a container the group's own folder is mounted as the root.
                for folder in (own := Path(group.lstrip("/")), *own.parents):
                    with suppress(OSError, ValueError):  # absent, or "max"
                        files = [CGROUPS / (controllers and controller) / folder / name for name in names]
                        if min(numbers := [int(word) for file in files for word in file.read_text().split()]) > 0:
                            yield numbers


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("cpu", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    shared = (variable("SLURM_CPUS_ON_NODE") or os.cpu_count() or 1) if launch().binds_cores else allowed
    shared = min([shared, *(math.ceil(quota / period) for quota, period in quotas)])
    return max(1, min(allowed, shared // local_processes()))


def usable_memory() -> int:
    """Bytes of RAM."""
    limits = [limit for name in ("memory.max", "memory.limit_in_bytes") for (limit,) in _limits("memory", name)]
    return min([psutil.virtual_memory().total, *limits]) // local_processes()
