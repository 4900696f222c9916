"""Collectives on host arrays, over ringlab's NCCL-compatible library.

>>> comm = ringlab.init()
>>> comm.all_reduce(gradients)
>>> ringlab.finalize()

`ringlab.bindings` is the C API itself, `ringlab.torch_backend` a `torch.distributed` backend, `ringlab.shmem`
rocshmem4py's API, and `pytest --ringlab` runs one test suite on every rank.
"""

from ringlab._communicator import Communicator, unique_id
from ringlab._launch import Launch, LaunchError, detect_launch
from ringlab._world import (
    finalize,
    finalize_with_mpi,
    finalize_with_torch,
    init,
    init_with_mpi,
    init_with_torch,
    is_initialized,
    world,
)
from ringlab.bindings import NCCLError

__all__ = [
    "Communicator",
    "Launch",
    "LaunchError",
    "NCCLError",
    "detect_launch",
    "finalize",
    "finalize_with_mpi",
    "finalize_with_torch",
    "init",
    "init_with_mpi",
    "init_with_torch",
    "is_initialized",
    "unique_id",
    "world",
]
