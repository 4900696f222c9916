"""Starting and ending through mpi4py or torch.distributed."""

import os
import sys
from typing import Any

from ringlab import _device, _world
from ringlab._launch import LaunchError, detect_launch
from ringlab.shmem import _extension, _session

_TORCH_BACKEND = "cpu:gloo,cuda:nccl"

#: The teams that have been made through the package and not destroyed.
live_teams: set[int] = set()


def set_hip_device_from_env() -> None:
    """Makes the GPU of the launcher's local rank current, if there are both."""
    local_rank = os.environ.get("LOCAL_RANK") or os.environ.get("OMPI_COMM_WORLD_LOCAL_RANK")
    if local_rank:
        _device.select(int(local_rank))


def init_with_mpi(mpi_comm: Any = None) -> None:
    """Joins the ranks of an mpi4py communicator, `MPI.COMM_WORLD` by default, which must be the whole job."""
    from mpi4py import MPI

    _session.check_new()
    mpi_comm, launch = MPI.COMM_WORLD if mpi_comm is None else mpi_comm, detect_launch()
    rank, size = mpi_comm.Get_rank(), mpi_comm.Get_size()
    if launch.variables and size != launch.size:
        raise LaunchError(f"the MPI communicator has {size} ranks, but this process is {launch}; use init_with_torch")
    set_hip_device_from_env()
    _extension.rocshmem_init_attr(rank, size, _world.share_id(rank, mpi_comm.bcast))


def init_with_torch(group: Any = None, backend: str = _TORCH_BACKEND, init_method: str | None = None) -> None:
    """Joins the ranks of a `torch.distributed` group. The default group is made if there is none."""
    import torch
    import torch.distributed as dist

    _session.check_new()
    launch = detect_launch()
    set_hip_device_from_env()
    if torch.cuda.is_available():
        torch.cuda.set_device((launch.local_rank or 0) % torch.cuda.device_count())
    for name in ("MASTER_ADDR", "MASTER_PORT"):
        if value := os.environ.get(f"ROCSHMEM_{name}"):
            os.environ.setdefault(name, value)
    if not dist.is_initialized():
        _world.start_torch(launch, None if backend == _TORCH_BACKEND else backend, init_method)
    init_rocshmem_by_uniqueid(group)


def init_rocshmem_by_uniqueid(group: Any) -> None:
    """Joins the ranks of a `torch.distributed` group."""
    comm_id, rank, size = _world.share_id_with_torch(group)
    _extension.rocshmem_init_attr(rank, size, comm_id)


def finalize_with_mpi() -> None:
    """Waits for the GPU and for all PEs, and releases everything. It does nothing before init, and MPI runs on."""
    if _session.active is not None:
        _extension.hip_device_synchronize()
        live_teams.clear()
        _extension.rocshmem_finalize()


def finalize_with_torch() -> None:
    """As `finalize_with_mpi`, and then destroys torch's default group."""
    if _session.active is not None:
        finalize_with_mpi()
        if (dist := sys.modules.get("torch.distributed")) and dist.is_initialized():
            dist.destroy_process_group()
