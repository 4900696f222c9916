"""A process group on one communicator."""

import contextlib
import os
import warnings
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from ringlab._communicator import Communicator, unique_id
from ringlab.torch_backend._channel import Channel, Inbound, Outbound
from ringlab.torch_backend._tensors import all_reduce, joined, native_op, packed, store, store_each
from ringlab.torch_backend._work import Done, Pending

Tensors = list[torch.Tensor]

_SUM = dist.ReduceOp(dist.ReduceOp.SUM)


class ProcessGroupRinglab(dist.ProcessGroup):
    """Collectives run on the calling thread, so one with `async_op=True` is complete when it returns."""

    supports_coalescing = False
    supports_splitting = False

    def __init__(self, store: dist.Store, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._store, self._timeout = store, timeout
        self._name = self._description = ""
        self._channels: dict[tuple[type[Channel], int], Channel] = {}
        if rank == 0:
            store.set("id", unique_id())
        with _library_timeout(timeout):
            self._communicator = Communicator(store.get("id"), rank, size)
        # A store can outlive its group, as torchrun's does, and the next group must not read this id.
        if rank == 0:
            store.delete_key("id")
        self._communicator.barrier()
        self._rendezvous = dist.PrefixStore(self._fresh_name(), store)

    def _fresh_name(self) -> str:
        name = bytearray(os.urandom(8))
        self._communicator.broadcast(name)
        return name.hex()

    # torch keeps a group's names in its backends, and a group written in Python has none.

    def getBackendName(self) -> str:
        return "ringlab"

    def _get_backend(self, device: torch.device) -> "ProcessGroupRinglab":
        return self

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    _set_group_name, _set_group_desc = setGroupName, setGroupDesc
    group_name, group_desc = property(getGroupName), property(getGroupDesc)

    def set_timeout(self, timeout: timedelta) -> None:
        warnings.warn("the ringlab backend keeps the timeout with which the group was made", stacklevel=2)

    def shutdown(self) -> None:
        self._close_channels()
        self._communicator.close()

    def abort(self) -> None:
        self._communicator.abort()
        self._close_channels()

    def _close_channels(self) -> None:
        while self._channels:
            self._channels.popitem()[1].close()

    def barrier(self, opts: Any = None) -> Done:
        self._communicator.barrier()
        return Done([])

    def allreduce(self, tensors: Tensors | torch.Tensor, opts: Any = None) -> Done:
        tensors = _listed(tensors)
        for tensor in tensors:
            all_reduce(self._communicator, tensor, _reduction(opts))
        return Done(tensors)

    allreduce_coalesced = allreduce

    def reduce(self, tensors: Tensors, opts: Any) -> Done:
        [tensor], op = tensors, _reduction(opts)
        if name := native_op(op, tensor):
            values = packed(tensor)
            self._communicator.reduce(values, root=opts.rootRank, op=name)
        else:
            values = tensor.detach().clone(memory_format=torch.contiguous_format)
            all_reduce(self._communicator, values, op)
        if self._communicator.rank == opts.rootRank:
            store(tensor, values)
        return Done(tensors)

    def broadcast(self, tensors: Tensors | torch.Tensor, opts: Any = 0) -> Done:
        tensors, root = _listed(tensors), getattr(opts, "rootRank", opts)
        for tensor in tensors:
            values = packed(tensor)
            self._communicator.broadcast(values, root=root)
            if self._communicator.rank != root:
                store(tensor, values)
        return Done(tensors)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Done:
        for parts, tensor in zip(outputs, inputs, strict=True):
            if all(part.numel() == parts[0].numel() for part in self._one_per_rank(parts)):
                values = parts[0].new_empty(len(parts) * parts[0].numel())
                self._communicator.all_gather(packed(tensor), values)
                store_each(parts, values)
            else:
                self._exchange(parts, [tensor] * len(parts))
        return Done([part for parts in outputs for part in parts])

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Done:
        return self.allgather([list(parts) for parts in zip(*outputs, strict=True)], inputs)

    def all_gather_single(self, output: torch.Tensor, tensor: torch.Tensor, opts: Any = None) -> Done:
        values = packed(output)
        self._communicator.all_gather(packed(tensor), values)
        store(output, values)
        return Done([output])

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Done:
        for output, tensor in zip(outputs, inputs, strict=True):
            self.all_gather_single(output, tensor)
        return Done(outputs)

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> Done:
        for output, parts in zip(outputs, inputs, strict=True):
            values = joined(self._one_per_rank(parts))
            if all(part.numel() == parts[0].numel() for part in parts):
                self.reduce_scatter_single(output, values, opts)
            else:
                all_reduce(self._communicator, values, _reduction(opts))
                store(output, values.split([part.numel() for part in parts])[self._communicator.rank])
        return Done(outputs)

    def reduce_scatter_single(self, output: torch.Tensor, tensor: torch.Tensor, opts: Any = None) -> Done:
        op, communicator = _reduction(opts), self._communicator
        if name := native_op(op, tensor):
            values = packed(output)
            communicator.reduce_scatter(packed(tensor), values, op=name)
        else:
            whole = joined([tensor])
            all_reduce(communicator, whole, op)
            values = whole.view(communicator.size, output.numel())[communicator.rank]
        store(output, values)
        return Done([output])

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Done:
        for output, tensor in zip(outputs, inputs, strict=True):
            self.reduce_scatter_single(output, tensor, opts)
        return Done(outputs)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Done:
        [tensor] = inputs
        if self._communicator.rank != opts.rootRank:
            self._communicator.gather(packed(tensor), root=opts.rootRank)
            return Done([])
        parts = self._one_per_rank(outputs[0])
        values = parts[0].new_empty(sum(part.numel() for part in parts))
        self._communicator.gather(packed(tensor), values, root=opts.rootRank)
        store_each(parts, values)
        return Done(parts)

    def gather_single(self, output: torch.Tensor, tensor: torch.Tensor, opts: Any) -> Done:
        values = packed(output) if self._communicator.rank == opts.rootRank else output
        self._communicator.gather(packed(tensor), values, root=opts.rootRank)
        store(output, values)
        return Done([output])

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Done:
        [output] = outputs
        whole = joined(self._one_per_rank(inputs[0])) if self._communicator.rank == opts.rootRank else None
        values = packed(output)
        self._communicator.scatter(whole, values, root=opts.rootRank)
        store(output, values)
        return Done(outputs)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Done:
        self._exchange(self._one_per_rank(outputs), self._one_per_rank(inputs))
        return Done(outputs)

    def all_to_all_single(
        self,
        output: torch.Tensor,
        tensor: torch.Tensor,
        output_rows: Sequence[int] | None,
        input_rows: Sequence[int] | None,
        opts: Any = None,
    ) -> Done:
        # Whether rows are given may differ between ranks, so it must not choose between two collectives.
        source = tensor.detach().clone() if tensor.data_ptr() == output.data_ptr() else tensor
        self._exchange(self._split(output, output_rows), self._split(source, input_rows))
        return Done([output])

    # torch before 2.14 calls the methods above by these names.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> Pending:
        return self._post(Outbound, tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> Pending:
        return self._post(Inbound, tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Pending:
        raise NotImplementedError("the ringlab backend cannot receive from any source: name the sender in `src`")

    def _post(self, kind: type[Channel], tensors: Tensors, peer: int, tag: int) -> Pending:
        [tensor] = tensors
        self._communicator.check()
        if (kind, self._communicator._existing(peer)) not in self._channels:
            self._channels[kind, peer] = kind(self._communicator, self._rendezvous, peer)
        return Pending(tensors, self._channels[kind, peer].post(tensor, tag), peer, self._timeout)

    def _one_per_rank(self, tensors: Tensors) -> Tensors:
        if len(tensors) != self._communicator.size:
            raise ValueError(
                f"the list holds {len(tensors)} tensors, but the group has {self._communicator.size} ranks"
            )
        return tensors

    def _split(self, tensor: torch.Tensor, rows: Sequence[int] | None) -> Tensors:
        size = self._communicator.size
        if not rows and len(tensor) % size:
            raise ValueError(f"the tensor has {len(tensor)} rows, which do not divide among {size} ranks")
        return self._one_per_rank(list(tensor.detach().split(list(rows or [len(tensor) // size] * size))))

    def _exchange(self, outputs: Tensors, inputs: Tensors) -> None:
        """Sends tensor j of rank i to tensor i of rank j, whatever their lengths."""
        received = [packed(output) for output in outputs]
        with self._communicator.group():
            for peer, (tensor, values) in enumerate(zip(inputs, received, strict=True)):
                self._communicator.send(packed(tensor), peer)
                self._communicator.recv(values, peer)
        for output, values in zip(outputs, received, strict=True):
            store(output, values)


def _listed(tensors: Tensors | torch.Tensor) -> Tensors:
    return [tensors] if isinstance(tensors, torch.Tensor) else tensors


def _reduction(opts: Any) -> dist.ReduceOp:
    """Callers pass options, a reduction, the kind of one, or nothing."""
    op = _SUM if opts is None else getattr(opts, "reduceOp", opts)
    return op if hasattr(op, "op") else dist.ReduceOp(op)


@contextlib.contextmanager
def _library_timeout(timeout: timedelta) -> Iterator[None]:
    """Gives a timeout that the program chose to the library, which reads it at init. The user's own setting wins."""
    if timeout == dist.default_pg_timeout or "RINGLAB_TIMEOUT" in os.environ:
        yield
        return
    os.environ["RINGLAB_TIMEOUT"] = str(timeout.total_seconds())
    try:
        yield
    finally:
        os.environ.pop("RINGLAB_TIMEOUT", None)
