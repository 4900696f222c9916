"""Windows, puts, signals, revoke and grow through nccl4py's bindings. The last rank joins late."""

import ctypes
import time
from pathlib import Path

import numpy as np
from job import COUNT, DATA, RANK, SIZE, expect, report, share_id
from nccl.bindings import nccl

FLOAT, SYMMETRIC = nccl.DataType.Float32, 1


def as_bytes(made: nccl.UniqueId) -> bytes:
    return ctypes.string_at(made.ptr, 128)


def wait_for(comm: object, peer: int, count: int) -> None:
    wait = nccl.WaitSignalDesc()
    wait.peer, wait.op_cnt = peer, count
    nccl.wait_signal(1, bytearray(bytes(wait)), comm, 0)


def pass_round_the_ring(comm: object, size: int) -> None:
    """Each rank puts a block to the next in two halves, and hears from it when they have been read."""
    address, half = nccl.mem_alloc(8 * COUNT), COUNT // 2
    memory = np.ctypeslib.as_array((ctypes.c_float * (2 * COUNT)).from_address(address))
    memory[:COUNT], memory[COUNT:] = DATA[RANK, 0], np.nan
    window = nccl.comm_window_register(comm, address, 8 * COUNT, SYMMETRIC)
    assert nccl.win_get_user_ptr(comm, window) == address
    before, after = (RANK - 1) % size, (RANK + 1) % size
    for start, count in (0, half), (half, COUNT - half):
        nccl.put_signal(address + 4 * start, count, FLOAT, after, window, 4 * (COUNT + start), 0, 0, 0, comm, 0)
    wait_for(comm, before, 2)
    np.testing.assert_array_equal(memory[COUNT:], DATA[before, 0])
    nccl.signal(before, 0, 0, 0, comm, 0)
    wait_for(comm, after, 1)
    try:
        nccl.put_signal(address, COUNT, FLOAT, after, window, 4 * COUNT + 4, 0, 0, 0, comm, 0)
        raise SystemExit("a put past the end of the window was accepted")
    except nccl.NCCLError as error:
        assert error.status == nccl.Result.InvalidArgument, error
    nccl.comm_window_deregister(comm, window)
    nccl.mem_free(address)


if RANK < SIZE - 1:
    first = nccl.UniqueId.from_buffer(bytearray(share_id(lambda: as_bytes(nccl.get_unique_id()))))
    small = nccl.comm_init_rank_config(SIZE - 1, first, RANK, nccl.Config())
    pass_round_the_ring(small, SIZE - 1)
    made = nccl.comm_get_unique_id(small) if RANK == 0 else None
    if made:
        Path("grow.part").write_bytes(as_bytes(made))
        Path("grow.part").rename("grow")
    comm = nccl.comm_grow(small, SIZE, made.ptr if made else 0, -1, 0)
    nccl.comm_revoke(small, 0)
    try:
        nccl.signal(0, 0, 0, 0, small, 0)
        raise SystemExit("a revoked communicator took a signal")
    except nccl.NCCLError as error:
        assert error.status == nccl.Result.InvalidUsage, error
    nccl.comm_destroy(small)
else:
    while not Path("grow").exists():
        time.sleep(0.01)
    given = nccl.UniqueId.from_buffer(bytearray(Path("grow").read_bytes()))
    comm = nccl.comm_grow(nccl.Comm(), SIZE, given.ptr, RANK, 0)

assert (nccl.comm_user_rank(comm), nccl.comm_count(comm)) == (RANK, SIZE)
pass_round_the_ring(comm, SIZE)
send = DATA[RANK].ctypes.data
expect(DATA[:, 0].sum(0), lambda out: nccl.all_reduce(send, out, COUNT, FLOAT, nccl.RedOp.Sum, comm, 0))
nccl.comm_destroy(comm)
report()
