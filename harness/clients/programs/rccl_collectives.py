"""Every collective through AMD's `rccl` bindings, RCCL's own among them."""

import ctypes
from collections.abc import Callable
from typing import Any

import numpy as np
from job import COUNT, DATA, RANK, SIZE, expect, report, share_id
from rocm.bindings import rccl

FLOAT, SUM = rccl.ncclDataType_t.ncclFloat32, rccl.ncclRedOp_t.ncclSum


def ok(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    status, *values = function(*arguments)
    assert status == rccl.ncclResult_t.ncclSuccess, (status, rccl.ncclGetLastError(None))
    return values[0] if values else None


def make_id() -> bytes:
    made = ok(rccl.ncclGetUniqueId)
    return ctypes.string_at(int(made), 128)


unique_id = rccl.ncclUniqueId()
ctypes.memmove(int(unique_id), share_id(make_id), 128)
comm = ok(rccl.ncclCommInitRank, SIZE, unique_id, RANK)
assert (ok(rccl.ncclCommUserRank, comm), ok(rccl.ncclCommCount, comm)) == (RANK, SIZE)
send, bias = DATA[RANK], DATA[0, 1]

expect(DATA[:, 0].sum(0), lambda out: ok(rccl.ncclAllReduce, send, out, COUNT, FLOAT, SUM, comm, None))
expect(DATA[:, RANK].sum(0), lambda out: ok(rccl.ncclReduceScatter, send, out, COUNT, FLOAT, SUM, comm, None))
expect(DATA[:, 0].sum(0), lambda out: ok(rccl.ncclReduce, send, out, COUNT, FLOAT, SUM, 1, comm, None), here=RANK == 1)
expect(DATA[1, 0], lambda out: ok(rccl.ncclBroadcast, send, out, COUNT, FLOAT, 1, comm, None))
expect(DATA[:, 0], lambda out: ok(rccl.ncclAllGather, send, out, COUNT, FLOAT, comm, None))
expect(DATA[:, RANK], lambda out: ok(rccl.ncclAllToAll, send, out, COUNT, FLOAT, comm, None))
expect(DATA[:, 0], lambda out: ok(rccl.ncclGather, send, out, COUNT, FLOAT, 1, comm, None), here=RANK == 1)
expect(DATA[1, RANK], lambda out: ok(rccl.ncclScatter, send, out, COUNT, FLOAT, 1, comm, None))
expect(
    DATA[:, 0].sum(0) + bias, lambda out: ok(rccl.ncclAllReduceWithBias, send, out, COUNT, FLOAT, SUM, comm, None, bias)
)

# Ranks i and j exchange the first i + j + 1 elements of their blocks.
counts = np.arange(SIZE, dtype=np.uint64) + RANK + 1
send_offsets, recv_offsets = np.arange(SIZE, dtype=np.uint64) * COUNT, counts.cumsum() - counts
expect(
    np.concatenate([DATA[peer, RANK, :count] for peer, count in enumerate(counts)]),
    lambda out: ok(rccl.ncclAllToAllv, send, counts, send_offsets, out, counts, recv_offsets, FLOAT, comm, None),
)
ok(rccl.ncclCommDestroy, comm)
report()
