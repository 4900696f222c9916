"""Each of torch's collectives as one of the library's."""

import ctypes
import functools
import itertools
import sys
from collections.abc import Callable, Sequence

import torch
from torch.distributed import ReduceOp

from ringlab._frames import program_frame
from ringlab._front_end import site_at, site_of_shape
from ringlab._interrupt import abortable
from ringlab.torch_backend._call import Call
from ringlab.torch_backend._group import Group
from ringlab.torch_backend._ownership import has_claims
from ringlab.torch_backend._tensors import CODES, FOLDS, NATIVE_OPS, blank, is_packed, scale

Tensors = Sequence[torch.Tensor]

#: The collectives, as the library numbers them.
BARRIER, _ALL_REDUCE, _REDUCE, _BROADCAST, _ALL_GATHER, _REDUCE_SCATTER, _GATHER, _SCATTER, _ALL_TO_ALL = range(9)
_PREMUL_SUM = ReduceOp.PREMUL_SUM


def _shape(call: Call, tensor: torch.Tensor) -> int:
    return site_of_shape(tensor.shape) if call.group.has_checks else 0


def _per_rank(call: Call, tensors: Tensors) -> Tensors:
    if len(tensors) != call.group.size:
        raise ValueError(f"the list holds {len(tensors)} tensors, but the group has {call.group.size} ranks")
    return tensors


def _are_even(tensors: Tensors) -> bool:
    return all(tensor.numel() == tensors[0].numel() for tensor in tensors)


def _check_blocks(call: Call, whole: torch.Tensor, block: torch.Tensor) -> None:
    """The library trusts the count, so the two buffers must fit each other."""
    if whole.dtype != block.dtype or whole.numel() != block.numel() * call.group.size:
        sizes = [f"{tensor.numel()} of {tensor.dtype}" for tensor in (whole, block)]
        raise ValueError(f"{call.name}: {sizes[0]} are not {call.group.size} times {sizes[1]}")


def _premultiplied(op: ReduceOp, values: torch.Tensor) -> torch.Tensor:
    return (values.data * scale(op)).to(values.dtype).view(values.shape)


def _terms(call: Call, tensor: torch.Tensor, op: ReduceOp) -> torch.Tensor:
    return _premultiplied(op, call.ready(tensor)) if op.op == _PREMUL_SUM else call.source(tensor)


def _reduce_everywhere(call: Call, terms: torch.Tensor, op: ReduceOp) -> Callable[[], torch.Tensor]:
    """Reduces by any operation, and gives the way to the result."""
    if terms.dtype in CODES and op.op in NATIVE_OPS:
        total = blank(terms, terms.shape)
        call.run(_ALL_REDUCE, terms, total, terms.numel(), NATIVE_OPS[op.op])
        return lambda: total
    is_bitwise = op.op not in NATIVE_OPS
    if op.op not in FOLDS or (is_bitwise and (terms.is_floating_point() or terms.is_complex())):
        raise NotImplementedError(f"the ringlab backend has no {op.op.name} of {terms.dtype}")
    if terms.dtype != torch.bool or is_bitwise:
        call.group.misuse(call.name, f"has no {op.op.name} of {terms.dtype}")
    everyone = blank(terms, (call.group.size, *terms.shape))
    call.run(_ALL_GATHER, terms, everyone, terms.numel())
    return functools.partial(functools.reduce, FOLDS[op.op], everyone)


def all_reduce(call: Call, tensor: torch.Tensor, op: ReduceOp) -> None:
    terms, code = _terms(call, tensor, op), NATIVE_OPS.get(op.op)
    if code is not None and terms.dtype in CODES:
        shape = 0 if tensor.is_sparse else _shape(call, tensor)
        call.run(_ALL_REDUCE, terms, call.target(tensor), terms.numel(), code, 0, shape)
    else:
        call.assign(tensor, _reduce_everywhere(call, terms, op))


def all_reduce_in_place(group: Group, tensor: torch.Tensor, op: ReduceOp) -> bool:
    """The fast path of a blocking all-reduce while no other call is under way. Says whether it has served the call."""
    code, datatype = NATIVE_OPS.get(kind := op.op), CODES.get(tensor.dtype)
    if (
        group.pending
        or has_claims()
        or code is None
        or datatype is None
        or kind == _PREMUL_SUM
        or not is_packed(tensor)
    ):
        return False
    site, address = site_at(program_frame(sys._getframe(2)), "all_reduce"), tensor.data_ptr()
    shape = site_of_shape(tensor.shape) if group.has_checks else 0
    arguments = (group.handle, _ALL_REDUCE, address, address, tensor.numel(), datatype, code, 0, site, shape, None)
    group.check(abortable(group.abort, group.library.collective, *arguments))
    return True


def reduce(call: Call, tensor: torch.Tensor, op: ReduceOp, root: int) -> None:
    terms, is_root = _terms(call, tensor, op), call.group.rank == root
    if op.op in NATIVE_OPS and terms.dtype in CODES:
        target = call.target(tensor) if is_root else None
        call.run(_REDUCE, terms, target, terms.numel(), NATIVE_OPS[op.op], root, _shape(call, tensor))
    else:
        total = _reduce_everywhere(call, terms, op)
        if is_root:
            call.assign(tensor, total)


def broadcast(call: Call, tensor: torch.Tensor, root: int) -> None:
    values = call.source(tensor) if call.group.rank == root else call.target(tensor)
    call.run(_BROADCAST, values, values, values.numel(), 0, root, _shape(call, tensor))


def all_gather_single(call: Call, output: torch.Tensor, tensor: torch.Tensor) -> None:
    _check_blocks(call, output, tensor)
    call.run(_ALL_GATHER, call.source(tensor), call.target(output), tensor.numel(), 0, 0, _shape(call, tensor))


def all_gather(call: Call, outputs: Tensors, tensor: torch.Tensor) -> None:
    if not _are_even(_per_rank(call, outputs)):
        return all_to_all(call, outputs, [tensor] * len(outputs))
    source, target = call.source(tensor), call.parted(outputs)
    _check_blocks(call, target, source)
    return call.run(_ALL_GATHER, source, target, source.numel(), 0, 0, _shape(call, tensor))


def reduce_scatter_single(call: Call, output: torch.Tensor, tensor: torch.Tensor, op: ReduceOp) -> None:
    _check_blocks(call, tensor, output)
    _reduce_scatter(call, output, _terms(call, tensor, op), [output.numel()] * call.group.size, op)


def reduce_scatter(call: Call, output: torch.Tensor, inputs: Tensors, op: ReduceOp) -> None:
    terms, counts = call.joined(_per_rank(call, inputs)), [tensor.numel() for tensor in inputs]
    if terms.dtype != output.dtype or counts[call.group.rank] != output.numel():
        raise ValueError(f"{call.name}: the output does not have the size and the type of this rank's input")
    _reduce_scatter(call, output, _premultiplied(op, terms) if op.op == _PREMUL_SUM else terms, counts, op)


def _reduce_scatter(call: Call, output: torch.Tensor, terms: torch.Tensor, counts: list[int], op: ReduceOp) -> None:
    if op.op in NATIVE_OPS and terms.dtype in CODES and len(set(counts)) == 1:
        call.run(_REDUCE_SCATTER, terms, call.target(output), counts[0], NATIVE_OPS[op.op], 0, _shape(call, output))
    else:
        total = _reduce_everywhere(call, terms, op)
        call.assign(output, lambda: total().view(-1).split(counts)[call.group.rank])


def gather(call: Call, outputs: Tensors | torch.Tensor, tensor: torch.Tensor, root: int) -> None:
    source, target = call.source(tensor), None
    if call.group.rank == root:
        target = call.target(outputs) if isinstance(outputs, torch.Tensor) else call.parted(_per_rank(call, outputs))
        _check_blocks(call, target, source)
    call.run(_GATHER, source, target, source.numel(), 0, root)


def scatter(call: Call, output: torch.Tensor, inputs: Tensors, root: int) -> None:
    source = call.joined(_per_rank(call, inputs)) if call.group.rank == root else None
    if source is not None:
        _check_blocks(call, source, output)
    call.run(_SCATTER, source, call.target(output), output.numel(), 0, root)


def all_to_all(call: Call, outputs: Tensors, inputs: Tensors) -> None:
    counts = [[tensor.numel() for tensor in _per_rank(call, tensors)] for tensors in (inputs, outputs)]
    _exchange(call, call.joined(inputs), call.parted(outputs), *counts)


def all_to_all_single(
    call: Call, output: torch.Tensor, tensor: torch.Tensor, output_rows: Sequence[int], input_rows: Sequence[int]
) -> None:
    counts = _counts(call, tensor, input_rows), _counts(call, output, output_rows)
    source, target = call.source(tensor), call.target(output)
    is_in_place = source.untyped_storage().data_ptr() == target.untyped_storage().data_ptr()
    _exchange(call, source.data.clone() if is_in_place else source, target, *counts)


def _counts(call: Call, tensor: torch.Tensor, rows: Sequence[int]) -> list[int]:
    size = call.group.size
    if not rows and len(tensor) % size:
        raise ValueError(f"the tensor has {len(tensor)} rows, which do not divide among {size} ranks")
    rows = rows or [len(tensor) // size] * size
    if len(rows) != size or sum(rows) != len(tensor) or min(rows) < 0:
        raise ValueError(f"the sizes {list(rows)} do not split {len(tensor)} rows among {size} ranks")
    return [count * (tensor.numel() // max(len(tensor), 1)) for count in rows]


def _exchange(call: Call, source: torch.Tensor, target: torch.Tensor, sent: list[int], received: list[int]) -> None:
    """Whether the blocks are even may differ between ranks, so it must not choose between two collectives."""
    if source.dtype != target.dtype:
        raise ValueError(f"{call.name}: the input holds {source.dtype}, but the output holds {target.dtype}")
    arrays = [array for counts in (sent, received) for array in (counts, [0, *itertools.accumulate(counts[:-1])])]
    call.run(_ALL_TO_ALL, source, target, (ctypes.c_size_t * (4 * len(sent)))(*itertools.chain(*arrays)))
