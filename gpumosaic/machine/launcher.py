"""What a distributed launcher says about this process."""

import os
import re
import sys
from typing import Any, NamedTuple

SLURM_SPECIAL_STEPS = 0xFFFFFFF0  # from here up: the batch script, salloc's shell and the like
# Rank, world size, local rank and local size.
MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
)


class Launch(NamedTuple):
    rank: int = 0
    world_size: int = 1
    local_rank: int | None = None
    local_size: int | None = None  # processes on this machine
    binds_cores: bool = False  # the launcher may have given each process cores of its own


def loaded_torch() -> Any:
    """torch if the program has imported it; it is never imported for this."""
    return sys.modules.get("torch")


def process_group() -> Any:
    """torch.distributed, if it has been initialised."""
    distributed = getattr(loaded_torch(), "distributed", None)
    return distributed if distributed and distributed.is_available() and distributed.is_initialized() else None


def variable(name: str) -> int | None:
    value = os.environ.get(name, "")
    if value and not value.removeprefix("-").isdecimal():
        raise ValueError(f"The environment variable {name} must be a whole number, not {value!r}.")
    return int(value) if value and int(value) >= 0 else None  # -1 is the usual way to say "none"


def _by_mpi() -> Launch | None:
    for names in MPI_VARIABLES:
        rank, world_size, local_rank, local_size = map(variable, names)
        if rank is not None and world_size:
            return Launch(rank, world_size, local_rank, local_size, binds_cores=True)
    return None


def _by_srun() -> Launch | None:
    """A batch script or an interactive shell has SLURM_NTASKS too, yet is one process."""
    rank, step, tasks = variable("SLURM_PROCID"), variable("SLURM_STEP_ID"), variable("SLURM_STEP_NUM_TASKS")
    in_a_step = bool(rank or tasks) if step is None else step < SLURM_SPECIAL_STEPS
    world_size = tasks or variable("SLURM_NTASKS")
    if rank is None or not world_size or not in_a_step or "SLURM_PTY_PORT" in os.environ:
        return None
    listed = os.environ.get("SLURM_STEP_TASKS_PER_NODE") or os.environ.get("SLURM_TASKS_PER_NODE", "")  # as 4(x2),1
    by_node = [
        int(count) for count, times in re.findall(r"(\d+)(?:\(x(\d+)\))?", listed) for _ in range(int(times or 1))
    ]
    node = variable("SLURM_NODEID") or 0
    return Launch(rank, world_size, variable("SLURM_LOCALID"), by_node[node] if node < len(by_node) else None, True)


def _by_framework() -> tuple[int, int] | None:
    if group := process_group():
        return group.get_rank(), group.get_world_size()
    rank, world_size = variable("RANK"), variable("WORLD_SIZE")
    if rank is not None and world_size:
        return rank, world_size
    jax = sys.modules.get("jax")
    return (jax.process_index(), jax.process_count()) if jax and jax.distributed.is_initialized() else None


def launch() -> Launch:
    """A framework knows best, since srun or mpirun may only have started another launcher on each machine."""
    cluster, known = _by_mpi() or _by_srun() or Launch(), _by_framework()
    found = cluster if known in (None, cluster[:2]) else Launch(*known or ())
    local_rank = variable("LOCAL_RANK")
    return found._replace(
        local_rank=found.local_rank if local_rank is None else local_rank,
        local_size=variable("LOCAL_WORLD_SIZE") or found.local_size,
    )


def local_gpu(visible: int) -> int:
    """The GPU that this process trains on, of `visible` ones."""
    torch = loaded_torch()
    chosen = torch.cuda.current_device() if torch and torch.cuda.is_initialized() else 0
    # Some launchers show each process only its own GPU, while the local rank still counts up.
    return chosen or (visible > 1 and launch().local_rank) or 0
