"""The communicator of the whole job, and the three ways to make it."""

import contextlib
import itertools
import os
import socket
from collections.abc import Callable
from typing import Any

from ringlab._communicator import Communicator, unique_id
from ringlab._launch import Launch, LaunchError, announce, detect_launch
from ringlab._local_broadcast import local_broadcast

_world: Communicator | None = None
#: Whether `init_with_torch` made torch's default group, which its finaliser then destroys.
_owns_torch_group = False
_torch_starts = itertools.count()


def is_initialized() -> bool:
    """Whether an init has finished and no finaliser has followed."""
    return _world is not None


def world() -> Communicator:
    """The communicator that init made."""
    if _world is None:
        raise RuntimeError("ringlab is not initialised: call init, init_with_mpi or init_with_torch")
    return _world


def init() -> Communicator:
    """Joins the launcher's other ranks with no other package. Across hosts it needs `NCCL_COMM_ID=HOST:PORT`."""
    launch = _begin()
    if launch.size == 1 or os.environ.get("NCCL_COMM_ID", "").strip():
        return _join(unique_id(), launch.rank, launch.size, launch)
    # The pretend hosts of `ringlab run --nodes` are one real host.
    if launch.spans_hosts and not {"RINGLAB_RUN", "RINGLAB_COMM_ID"} <= os.environ.keys():
        raise LaunchError(
            f"{launch} is in a job of several hosts: set NCCL_COMM_ID=HOST:PORT (rank 0's) and RINGLAB_SECRET on "
            "every rank, or use init_with_mpi or init_with_torch"
        )
    with local_broadcast(launch, unique_id) as comm_id:
        return _join(comm_id, launch.rank, launch.size, launch)


def init_with_mpi(mpi_comm: Any = None) -> Communicator:
    """Joins the ranks of an mpi4py communicator, `MPI.COMM_WORLD` by default, which must be the whole job."""
    from mpi4py import MPI

    launch = _begin()
    if not MPI.Is_initialized():
        MPI.Init()
    mpi_comm = MPI.COMM_WORLD if mpi_comm is None else mpi_comm
    rank, size = mpi_comm.Get_rank(), mpi_comm.Get_size()
    if launch.variables and size != launch.size:
        raise LaunchError(
            f"the MPI communicator has {size} ranks, but this process is {launch}; "
            "it must span the job, and mpi4py must use the MPI library of the launcher"
        )
    return _join(_share_id(rank, mpi_comm.bcast), rank, size, launch)


def init_with_torch(group: Any = None, backend: str | None = None, init_method: str | None = None) -> Communicator:
    """Joins the ranks of a `torch.distributed` group, the default one unless given.

    If there is no default group yet, it is made under any launcher: on Gloo, with NCCL for GPUs where torch has it,
    unless `backend` says otherwise.
    """
    import torch.distributed as dist

    global _owns_torch_group
    launch = _begin()
    if not dist.is_initialized():
        _start_torch(launch, backend, init_method)
        _owns_torch_group = True
    rank, size = dist.get_rank(group), dist.get_world_size(group)
    if rank < 0:
        raise ValueError("this process is not in the group")

    def broadcast(value: object) -> object:
        box = [value]
        dist.broadcast_object_list(box, src=0 if group is None else dist.get_global_rank(group, 0), group=group)
        return box[0]

    return _join(_share_id(rank, broadcast), rank, size, launch)


def finalize() -> None:
    """Waits for all ranks, then closes the world. It does nothing if init has not finished."""
    global _world
    leaving, _world = _world, None
    if leaving is not None:
        with leaving:
            if not leaving.closed:
                leaving.barrier()


def finalize_with_mpi() -> None:
    """Undoes `init_with_mpi`. MPI itself is left running."""
    finalize()


def finalize_with_torch() -> None:
    """Undoes `init_with_torch`, and destroys torch's default group if `init_with_torch` made it."""
    global _owns_torch_group
    try:
        finalize()
    finally:
        if _owns_torch_group:
            import torch.distributed as dist

            _owns_torch_group = False
            if dist.is_initialized():
                dist.destroy_process_group()


def _begin() -> Launch:
    if _world is not None:
        raise RuntimeError("ringlab is initialised already; finalise it first")
    launch = detect_launch()
    announce(launch)
    return launch


def _join(comm_id: bytes, rank: int, size: int, launch: Launch) -> Communicator:
    global _world
    _world = Communicator(comm_id, rank, size, local_rank=launch.local_rank, name="world")
    return _world


def _share_id(rank: int, broadcast: Callable[[object], object]) -> bytes:
    """Gives all ranks rank 0's new id, or its failure to make one, so that none is left waiting."""
    try:
        made = unique_id() if rank == 0 else None
    except RuntimeError as error:
        broadcast(str(error))
        raise
    shared = broadcast(made)
    if not isinstance(shared, bytes):
        raise LaunchError(f"rank 0 could not make a unique id: {shared}")
    return shared


def _start_torch(launch: Launch, backend: str | None, init_method: str | None) -> None:
    import torch
    import torch.distributed as dist

    if backend is None:
        backend = "cpu:gloo,cuda:nccl" if dist.is_nccl_available() and torch.cuda.is_available() else "gloo"
    elif "ringlab" in backend.lower():
        import ringlab.torch_backend  # noqa: F401
    if launch.variables:
        for name, value in (("RANK", launch.rank), ("WORLD_SIZE", launch.size), ("LOCAL_RANK", launch.local_rank)):
            if value is not None:
                os.environ.setdefault(name, str(value))
    place = {"rank": launch.rank, "world_size": launch.size}
    on_loopback = os.environ.get("MASTER_ADDR", "localhost") in ("localhost", "127.0.0.1", "::1")
    has_store = os.environ.get("TORCHELASTIC_USE_AGENT_STORE") == "True"
    if init_method is not None or has_store or launch.spans_hosts or not on_loopback:
        store, _, _ = next(dist.rendezvous(init_method or "env://", **place))
        # torchrun's store outlives a group, and Gloo would connect to the addresses of the one before.
        prefix = f"ringlab/{os.environ.get('TORCHELASTIC_RESTART_COUNT', '')}/{next(_torch_starts)}"
        dist.init_process_group(backend, store=dist.PrefixStore(prefix, store), **place)
        return
    # Left to itself, torch would need a port agreed beforehand, and would listen on it on every interface.
    with contextlib.ExitStack() as stack:
        listener = stack.enter_context(socket.create_server(("127.0.0.1", 0))) if launch.rank == 0 else None
        shared_port = local_broadcast(launch, lambda: b"%d" % listener.getsockname()[1] if listener else b"")
        port = stack.enter_context(shared_port)
        descriptor = listener.detach() if listener else None
        store = dist.TCPStore("127.0.0.1", int(port), launch.size, launch.rank == 0, master_listen_fd=descriptor)
    dist.init_process_group(backend, store=store, **place)
