"""The methods that torch calls."""

import functools
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import Backend

from ringlab.torch_backend import _collectives, _transfers
from ringlab.torch_backend._call import Call
from ringlab.torch_backend._futures import await_callbacks
from ringlab.torch_backend._group import Group
from ringlab.torch_backend._ownership import unguarded
from ringlab.torch_backend._work import Done, Pending

Tensors = list[torch.Tensor]

_SUM = dist.ReduceOp(dist.ReduceOp.SUM)


def _listed(tensors: Tensors | torch.Tensor) -> Tensors:
    return [tensors] if isinstance(tensors, torch.Tensor) else tensors


def _reduction(opts: Any) -> dist.ReduceOp:
    """Callers pass options, a reduction, the kind of one, or nothing."""
    op = _SUM if opts is None else getattr(opts, "reduceOp", opts)
    return op if hasattr(op, "op") else dist.ReduceOp(op)


def _limit(opts: Any) -> float | None:
    """The time-out that a caller has given one call, in seconds."""
    seconds = getattr(opts, "timeout", timedelta(0)).total_seconds()
    return seconds if seconds > 0 else None


class _Methods:
    """What a backend and a process group have in common."""

    supports_coalescing = False
    supports_splitting = False

    def _start(self, options: Any) -> None:
        self._group, self._collectives, self._monitored_barriers = Group(options), 0, 0
        # The next group of this name must not read this one's id from the store, which rank 0 has deleted by now.
        _transfers.follow_rank_0(self._group)

    def _run(
        self,
        name: str,
        opts: Any,
        inputs: Tensors,
        results: Tensors,
        body: Callable[[Call], object],
        *,
        is_transfer: bool = False,
    ) -> dist.Work:
        if torch.autograd._profiler_enabled():
            with torch._C._profiler._RecordFunctionFast(f"ringlab:{name}", inputs):
                return self._issue(name, opts, results, body, is_transfer)
        return self._issue(name, opts, results, body, is_transfer)

    def _issue(
        self, name: str, opts: Any, results: Tensors, body: Callable[[Call], object], is_transfer: bool
    ) -> dist.Work:
        limit = _limit(opts) if name == "barrier" else None
        if not is_transfer:
            await_callbacks(self._group)
            self._collectives += 1
        with unguarded():
            call = Call(
                self._group, name, is_async=getattr(opts, "asyncOp", True) or limit is not None, is_transfer=is_transfer
            )
            body(call)
            call.end()
        return Pending(call, results, limit) if call.is_async else Done(results)

    def getBackendName(self) -> str:
        return "ringlab"

    def _get_sequence_number_for_group(self) -> int:
        return self._collectives

    def set_timeout(self, timeout: timedelta) -> None:
        self._group.set_timeout(timeout)

    def shutdown(self) -> None:
        self._group.close()

    def abort(self) -> None:
        self._group.abort()

    def barrier(self, opts: Any = None) -> dist.Work:
        return self._run("barrier", opts, [], [], lambda call: call.run(_collectives.BARRIER, None, None, 0))

    def monitored_barrier(self, opts: Any, wait_all_ranks: bool = False) -> None:
        self._group.misuse("monitored_barrier", "has no such barrier")
        self._monitored_barriers += 1
        seconds = getattr(opts, "timeout", opts).total_seconds()
        seconds = seconds if seconds >= 0 else self._group.timeout
        _transfers.monitored_barrier(self._group, self._monitored_barriers, seconds, waits_for_all=wait_all_ranks)

    def allreduce(self, tensors: Tensors | torch.Tensor, opts: Any = None) -> dist.Work:
        tensors, op = _listed(tensors), _reduction(opts)
        return self._run("all_reduce", opts, tensors, tensors, _each(_collectives.all_reduce, tensors, last=op))

    allreduce_coalesced = allreduce_sparse = allreduce

    def reduce(self, tensors: Tensors, opts: Any) -> dist.Work:
        [tensor] = tensors
        return self._run(
            "reduce",
            opts,
            tensors,
            tensors,
            lambda call: _collectives.reduce(call, tensor, _reduction(opts), opts.rootRank),
        )

    def broadcast(self, tensors: Tensors | torch.Tensor, opts: Any = 0) -> dist.Work:
        tensors, root = _listed(tensors), getattr(opts, "rootRank", opts)
        return self._run("broadcast", opts, tensors, tensors, _each(_collectives.broadcast, tensors, last=root))

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> dist.Work:
        results = [part for parts in outputs for part in parts]
        return self._run("all_gather", opts, inputs, results, _each(_collectives.all_gather, outputs, inputs))

    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> dist.Work:
        return self.allgather([list(parts) for parts in zip(*outputs, strict=True)], inputs, opts)

    def all_gather_single(self, output: torch.Tensor, tensor: torch.Tensor, opts: Any = None) -> dist.Work:
        return self.all_gather_single_coalesced([output], [tensor], opts)

    def all_gather_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        return self._run("all_gather", opts, inputs, outputs, _each(_collectives.all_gather_single, outputs, inputs))

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any = None) -> dist.Work:
        body = _each(_collectives.reduce_scatter, outputs, inputs, last=_reduction(opts))
        return self._run("reduce_scatter", opts, inputs[0], outputs, body)

    def reduce_scatter_single(self, output: torch.Tensor, tensor: torch.Tensor, opts: Any = None) -> dist.Work:
        return self.reduce_scatter_single_coalesced([output], [tensor], opts)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        body = _each(_collectives.reduce_scatter_single, outputs, inputs, last=_reduction(opts))
        return self._run("reduce_scatter", opts, inputs, outputs, body)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> dist.Work:
        [tensor], parts = inputs, outputs[0] if outputs else []
        return self._run(
            "gather", opts, inputs, parts, lambda call: _collectives.gather(call, parts, tensor, opts.rootRank)
        )

    def gather_single(self, output: torch.Tensor, tensor: torch.Tensor, opts: Any) -> dist.Work:
        return self._run(
            "gather", opts, [tensor], [output], lambda call: _collectives.gather(call, output, tensor, opts.rootRank)
        )

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> dist.Work:
        [output], parts = outputs, inputs[0] if inputs else []
        return self._run(
            "scatter", opts, parts, outputs, lambda call: _collectives.scatter(call, output, parts, opts.rootRank)
        )

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> dist.Work:
        return self._run(
            "all_to_all", opts, inputs, outputs, lambda call: _collectives.all_to_all(call, outputs, inputs)
        )

    def all_to_all_single(
        self,
        output: torch.Tensor,
        tensor: torch.Tensor,
        output_rows: Sequence[int] | None,
        input_rows: Sequence[int] | None,
        opts: Any = None,
    ) -> dist.Work:
        rows = output_rows or [], input_rows or []
        return self._run(
            "all_to_all",
            opts,
            [tensor],
            [output],
            lambda call: _collectives.all_to_all_single(call, output, tensor, *rows),
        )

    def send(self, tensors: Tensors, peer: int, tag: int = 0) -> dist.Work:
        return self._transfer("send", tensors, peer, tag)

    def recv(self, tensors: Tensors, peer: int, tag: int = 0) -> dist.Work:
        return self._transfer("recv", tensors, peer, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> dist.Work:
        self._group.misuse("recv", "cannot receive from any source")
        return self._transfer("recv", tensors, -1, tag)

    def _transfer(self, name: str, tensors: Tensors, peer: int, tag: int) -> dist.Work:
        [tensor] = tensors
        if tag:
            self._group.misuse(name, "ignores tags, and matches sends and receives by their order")
        body = functools.partial(_transfers.transfer, tensor=tensor, peer=peer, tag=tag, is_send=name == "send")
        return self._run(name, None, tensors, tensors, body, is_transfer=True)


def _each(collective: Callable[..., None], *lists: Sequence[Any], last: object = None) -> Callable[[Call], None]:
    """Makes one collective for each position of the lists. `last` is the last argument of all, if they have one."""
    rest = () if last is None else (last,)

    def body(call: Call) -> None:
        for arguments in zip(*lists, strict=True):
            collective(call, *arguments, *rest)

    return body


class BackendRinglab(_Methods, Backend):
    """One of a process group's backends."""

    def __init__(self, options: Any) -> None:
        Backend.__init__(self, options.group_rank, options.group_size)
        self._start(options)

    def allreduce(self, tensors: Any, opts: Any = None) -> dist.Work | None:
        """As on NCCL, a call that blocks may give no work."""
        if not getattr(opts, "asyncOp", True) and len(tensors) == 1 and not torch.autograd._profiler_enabled():
            await_callbacks(self._group)
            if _collectives.all_reduce_in_place(self._group, tensors[0], opts.reduceOp):
                self._collectives += 1
                return None
        return super().allreduce(tensors, opts)


class ProcessGroupRinglab(_Methods, dist.ProcessGroup):
    """A whole process group, for releases of torch that take no backend written in Python."""

    def __init__(self, options: Any) -> None:
        dist.ProcessGroup.__init__(self, options.group_rank, options.group_size)
        self._name = self._description = ""
        self._start(options)

    # torch keeps a group's names in its backends, and this group has none.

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

    _allgather_base = _Methods.all_gather_single
    allgather_into_tensor_coalesced = _Methods.all_gather_single_coalesced
    _reduce_scatter_base = _Methods.reduce_scatter_single
    reduce_scatter_tensor_coalesced = _Methods.reduce_scatter_single_coalesced
    alltoall_base = _Methods.all_to_all_single


def create(options: Any, _backend_options: object) -> BackendRinglab | ProcessGroupRinglab:
    """Makes this rank's part of a group."""
    can_subclass_backend = "Backend" in (Backend.__init__.__doc__ or "")
    return BackendRinglab(options) if can_subclass_backend else ProcessGroupRinglab(options)
