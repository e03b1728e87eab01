import os
import sys
from types import SimpleNamespace

import pytest

from gpumosaic.machine import devices, launcher, resources

SRUN = "SLURM_PROCID=5 SLURM_NTASKS=8 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8 SLURM_LOCALID=2 SLURM_NODEID=1 "
SRUN += "SLURM_STEP_TASKS_PER_NODE=3(x2),2"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=3 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=2"


@pytest.fixture
def launched(monkeypatch):
    def launched(settings):
        for setting in settings.split():
            monkeypatch.setenv(*setting.split("="))

    return launched


@pytest.mark.parametrize(
    ("settings", "wanted"),
    [
        ("", (0, 1, None, None)),
        (SRUN, (5, 8, 2, 3)),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=2", (0, 4, None, None)),
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_LOCALID=0 SLURM_TASKS_PER_NODE=4", (0, 1, None, None)),  # a batch script
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=4294967290", (0, 1, None, None)),  # salloc's shell
        ("SLURM_PROCID=0 SLURM_NTASKS=4 SLURM_STEP_ID=0 SLURM_PTY_PORT=1", (0, 1, None, None)),  # srun --pty bash
        (f"{SRUN} RANK=21 WORLD_SIZE=32 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4", (21, 32, 1, 4)),  # srun torchrun
        (f"{SRUN} RANK=5 WORLD_SIZE=8", (5, 8, 2, 3)),
        (OPEN_MPI, (3, 4, 1, 2)),
        (f"{SRUN} {OPEN_MPI}", (3, 4, 1, 2)),  # mpirun starts its daemons through srun
        ("PMI_RANK=2 PMI_SIZE=6 MPI_LOCALRANKID=0 MPI_LOCALNRANKS=2", (2, 6, 0, 2)),
    ],
)
def test_each_launcher_is_read(launched, settings, wanted):
    launched(settings)
    assert launcher.launch()[:4] == wanted


def test_jax_is_asked_only_once_it_is_distributed(monkeypatch):
    jax = SimpleNamespace(distributed=SimpleNamespace(is_initialized=lambda: False))
    monkeypatch.setitem(sys.modules, "jax", jax)
    assert launcher.launch()[:2] == (0, 1)
    jax.distributed.is_initialized, jax.process_index, jax.process_count = (lambda: True), (lambda: 2), (lambda: 3)
    assert launcher.launch()[:2] == (2, 3)


@pytest.fixture
def machine(monkeypatch, tmp_path):
    """64 cores, 64 GiB and 4 GPUs. The value writes a control group's files."""
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(resources.psutil, "virtual_memory", lambda: SimpleNamespace(total=64 << 30))
    monkeypatch.setattr(devices, "driver", lambda: (4, 13))
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


@pytest.mark.parametrize(
    ("settings", "sharing"),
    [
        ("", 1),
        ("RANK=1 WORLD_SIZE=16 LOCAL_WORLD_SIZE=8", 8),
        ("RANK=1 WORLD_SIZE=2 LOCAL_RANK=1 NODE_RANK=0", 2),
        ("RANK=1 WORLD_SIZE=16 LOCAL_RANK=1 NODE_RANK=0", 4),
        ("RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 NODE_RANK=2", 2),
    ],
)
def test_ranks_share_the_machine_even_where_no_local_size_is_set(machine, launched, settings, sharing):
    launched(settings)
    assert (resources.usable_cores(), resources.usable_memory()) == (64 // sharing, (64 << 30) // sharing)


def test_cores_that_srun_bound_are_not_divided_again(machine, launched, monkeypatch):
    launched(f"{SRUN} SLURM_CPUS_ON_NODE=24")
    for bound, wanted in ((8, 8), (24, 8), (1, 1)):
        monkeypatch.setattr(os, "sched_getaffinity", lambda _, bound=bound: range(bound))
        assert resources.usable_cores() == wanted


@pytest.mark.parametrize(
    ("files", "cores", "gibibytes"),
    [
        ({"own": "0::/", "cpu.max": "250000 100000", "memory.max": str(8 << 30)}, 3, 8),
        ({"own": "0::/", "cpu.max": "max 100000", "memory.max": "max"}, 64, 64),
        ({"own": "0::/job/step", "job/step/memory.max": "max", "job/memory.max": str(4 << 30)}, 64, 4),
        (
            {
                "own": "4:cpu,cpuacct:/docker/a\n3:memory:/docker/a",
                "cpu/cpu.cfs_quota_us": "400000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/memory.limit_in_bytes": str(2 << 30),
            },
            4,
            2,
        ),
        ({"own": "4:cpu:/", "cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, 64, 64),
    ],
)
def test_a_containers_limits_are_read(machine, files, cores, gibibytes):
    machine(files)
    assert (resources.usable_cores(), resources.usable_memory()) == (cores, gibibytes << 30)
