"""The `torch.distributed` backend `ringlab`, for CPU tensors. Importing this registers it.

>>> import ringlab.torch_backend
>>> torch.distributed.init_process_group("ringlab")
"""

import torch.distributed as dist

from ringlab.torch_backend._group import ProcessGroupRinglab

__all__ = ["ProcessGroupRinglab", "register"]


def register() -> None:
    """Registers the backend. Releases of torch that read the package's entry point call this themselves."""
    if not hasattr(dist.Backend, "RINGLAB"):
        dist.Backend.register_backend("ringlab", ProcessGroupRinglab, devices=["cpu"])


register()
