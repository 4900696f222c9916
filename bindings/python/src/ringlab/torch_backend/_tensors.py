"""Adapts tensor layouts, types and reductions that the library does not support itself."""

from collections.abc import Sequence

import torch
from torch.distributed import ReduceOp

from ringlab._buffers import DATA_TYPES
from ringlab.bindings import RedOp

#: The library's code for each type that it can reduce. Any other type moves as bytes.
CODES = {getattr(torch, name): int(code) for name, code in DATA_TYPES.items() if hasattr(torch, name)}
NATIVE_OPS = {
    ReduceOp.SUM: int(RedOp.Sum),
    ReduceOp.PREMUL_SUM: int(RedOp.Sum),
    ReduceOp.PRODUCT: int(RedOp.Prod),
    ReduceOp.MAX: int(RedOp.Max),
    ReduceOp.MIN: int(RedOp.Min),
    ReduceOp.AVG: int(RedOp.Avg),
}
#: How to reduce two tensors where the library cannot.
FOLDS = {
    ReduceOp.SUM: torch.add,
    ReduceOp.PREMUL_SUM: torch.add,
    ReduceOp.PRODUCT: torch.mul,
    ReduceOp.MAX: torch.maximum,
    ReduceOp.MIN: torch.minimum,
    ReduceOp.BAND: torch.bitwise_and,
    ReduceOp.BOR: torch.bitwise_or,
    ReduceOp.BXOR: torch.bitwise_xor,
}


def is_packed(tensor: torch.Tensor) -> bool:
    """Whether the tensor's elements lie in memory in order."""
    return not tensor.is_sparse and tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())


def packed_copy(tensor: torch.Tensor) -> torch.Tensor:
    """A copy whose elements lie in memory in order."""
    return tensor.data.to_dense() if tensor.is_sparse else blank(tensor, tensor.shape).copy_(tensor.data)


def blank(like: torch.Tensor, shape: Sequence[int]) -> torch.Tensor:
    """A new tensor of the same type, which any thread may write in any mode."""
    with torch.inference_mode(False):
        return torch.empty(shape, dtype=like.dtype, device="cpu")


def store(tensor: torch.Tensor, values: torch.Tensor) -> None:
    """Puts packed values into the tensor. As with the other backends, autograd does not see that."""
    with torch.inference_mode(tensor.is_inference()):
        if tensor.is_sparse:
            tensor.detach_().copy_(values.view(tensor.shape).to_sparse(tensor.sparse_dim()))
        else:
            tensor.data.copy_(values.view(tensor.shape))


def as_bytes(values: torch.Tensor) -> torch.Tensor:
    """The bytes of a packed tensor."""
    return values.data.as_strided((values.numel(),), (1,)).view(torch.uint8)


def scale(op: ReduceOp) -> float | torch.Tensor:
    """The factor of a `PREMUL_SUM`."""
    return op.__getstate__()[1]
