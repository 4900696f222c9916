"""Every collective through nccl4py's bindings. The argument names the module."""

import ctypes
import importlib
import sys

from job import COUNT, DATA, RANK, SIZE, expect, report, share_id

nccl = importlib.import_module(sys.argv[1])
FLOAT, SUM = nccl.DataType.Float32, nccl.RedOp.Sum


def make_id() -> bytes:
    made = nccl.get_unique_id()
    return ctypes.string_at(made.ptr, 128)


def pass_round_the_ring(out: int) -> None:
    nccl.group_start()
    nccl.send(send, COUNT, FLOAT, (RANK + 1) % SIZE, comm, 0)
    nccl.recv(out, COUNT, FLOAT, (RANK - 1) % SIZE, comm, 0)
    nccl.group_end()


config = nccl.Config()
config.comm_name = "nccl4py"
comm = nccl.comm_init_rank_config(SIZE, nccl.UniqueId.from_buffer(bytearray(share_id(make_id))), RANK, config)
assert (nccl.comm_user_rank(comm), nccl.comm_count(comm)) == (RANK, SIZE)
send = DATA[RANK].ctypes.data

expect(DATA[:, 0].sum(0), lambda out: nccl.all_reduce(send, out, COUNT, FLOAT, SUM, comm, 0))
expect(DATA[:, RANK].sum(0), lambda out: nccl.reduce_scatter(send, out, COUNT, FLOAT, SUM, comm, 0))
expect(DATA[:, 0].sum(0), lambda out: nccl.reduce(send, out, COUNT, FLOAT, SUM, 1, comm, 0), here=RANK == 1)
expect(DATA[1, 0], lambda out: nccl.broadcast(send, out, COUNT, FLOAT, 1, comm, 0))
expect(DATA[:, 0], lambda out: nccl.all_gather(send, out, COUNT, FLOAT, comm, 0))
expect(DATA[:, RANK], lambda out: nccl.allto_all(send, out, COUNT, FLOAT, comm, 0))
expect(DATA[:, 0], lambda out: nccl.gather(send, out, COUNT, FLOAT, 1, comm, 0), here=RANK == 1)
expect(DATA[1, RANK], lambda out: nccl.scatter(send, out, COUNT, FLOAT, 1, comm, 0))
expect(DATA[RANK - 1, 0], pass_round_the_ring)

half = nccl.comm_split(comm, RANK % 2, RANK, config)
expect(DATA[RANK % 2 :: 2, 0].max(0), lambda out: nccl.all_reduce(send, out, COUNT, FLOAT, nccl.RedOp.Max, half, 0))
nccl.comm_destroy(half)

try:
    nccl.broadcast(send, send, COUNT, FLOAT, SIZE, comm, 0)
    sys.exit("a root that does not exist was accepted")
except nccl.NCCLError as error:
    assert error.status == nccl.Result.InvalidArgument, error
assert nccl.comm_get_async_error(comm) == nccl.Result.Success
nccl.comm_destroy(comm)
report()
