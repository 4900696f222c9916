"""Adapts tensor layouts, types and reductions that the communicator does not support itself."""

import functools
from collections.abc import Sequence

import torch
from torch.distributed import ReduceOp

from ringlab._buffers import DATA_TYPES
from ringlab._communicator import Communicator

_NATIVE_TYPES = {getattr(torch, name) for name in DATA_TYPES if hasattr(torch, name)}
_NATIVE_OPS = {
    ReduceOp.SUM: "sum",
    ReduceOp.PRODUCT: "prod",
    ReduceOp.MAX: "max",
    ReduceOp.MIN: "min",
    ReduceOp.AVG: "avg",
}
_FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def packed(tensor: torch.Tensor) -> torch.Tensor:
    """The tensor itself if its elements lie in memory in order, else a copy in which they do."""
    if tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()):
        return tensor
    return tensor.detach().resolve_conj().resolve_neg().contiguous()


def store(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Puts values, such as those of `packed(tensor)`, into the tensor."""
    if values is not tensor:
        tensor.detach().copy_(values.view(tensor.shape))


def joined(tensors: Sequence[torch.Tensor]) -> torch.Tensor:
    """The elements of all the tensors, one after another."""
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors])


def store_each(tensors: Sequence[torch.Tensor], values: torch.Tensor) -> None:
    """Undoes `joined`."""
    for tensor, part in zip(tensors, values.split([tensor.numel() for tensor in tensors]), strict=True):
        store(tensor, part)


def native_op(op: ReduceOp, tensor: torch.Tensor) -> str | None:
    """The communicator's name for the reduction, if it has it for this type."""
    return _NATIVE_OPS.get(op.op) if tensor.dtype in _NATIVE_TYPES else None


def all_reduce(communicator: Communicator, tensor: torch.Tensor, op: ReduceOp) -> None:
    """Reduces in place."""
    if tensor.is_sparse:
        dense = tensor.detach().to_dense()
        all_reduce(communicator, dense, op)
        tensor.detach_().copy_(dense.to_sparse(tensor.sparse_dim()))
        return
    values = packed(tensor)
    if name := native_op(op, tensor):
        communicator.all_reduce(values, op=name)
    elif op.op in _FOLDS:
        everyone = values.new_empty((communicator.size, *values.shape))
        communicator.all_gather(values, everyone)
        values = functools.reduce(_FOLDS[op.op], everyone)
    else:
        raise NotImplementedError(f"the ringlab backend has no {op.op.name} of {tensor.dtype}")
    store(tensor, values)
