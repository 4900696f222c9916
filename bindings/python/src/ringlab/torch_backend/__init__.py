"""The `torch.distributed` backend `ringlab`, for CPU tensors. Importing this registers it.

>>> import ringlab.torch_backend
>>> torch.distributed.init_process_group("ringlab")
"""

import sys

import torch
import torch.distributed as dist

from ringlab.torch_backend import _group
from ringlab.torch_backend._backend import create

__all__ = ["register"]


def register() -> None:
    """Registers the backend. Releases of torch that read the package's entry point call this themselves."""
    if not hasattr(dist.Backend, "RINGLAB"):
        dist.Backend.register_backend("ringlab", create, extended_api=True, devices=["cpu"])


def _serve_without_gpu(backend: str, *, says_so: bool) -> str:
    """The backend to use in the place of one that names NCCL, if there is no GPU."""
    parts = [part for part in backend.split(",") if "nccl" not in part or torch.cuda.is_available()]
    if not parts:
        if says_so and not _group.Group.stands_for_nccl:
            print('ringlab: there is no GPU, so backend="nccl" is served by ringlab, on CPU tensors', file=sys.stderr)
        _group.Group.stands_for_nccl = True
    return ",".join(parts) or "ringlab"


register()
