"""The calls that move data. Buffers and streams are addresses, and counts are of elements.

Each signature is written out, as callers pass nccl4py's argument names as keywords and type checkers read them.
"""

import ctypes

from ringlab.bindings._loader import library
from ringlab.bindings._types import CollConfig, WaitSignalDesc

_Config = CollConfig | int | None
_Sizes = ctypes.Array[ctypes.c_size_t] | int | None


def all_gather(sendbuff: int, recvbuff: int, sendcount: int, datatype: int, comm: int, stream: int) -> None:
    """Gives every rank the `sendcount` elements of each rank, in rank order."""
    library().ncclAllGather(sendbuff, recvbuff, sendcount, datatype, comm, stream)


def all_gather_config(
    sendbuff: int, recvbuff: int, sendcount: int, datatype: int, comm: int, stream: int, config: _Config
) -> None:
    """`all_gather` with settings for this call alone."""
    library().ncclAllGatherConfig(sendbuff, recvbuff, sendcount, datatype, comm, stream, config)


def all_reduce(sendbuff: int, recvbuff: int, count: int, datatype: int, op: int, comm: int, stream: int) -> None:
    """Gives every rank the reduction of all ranks' elements."""
    library().ncclAllReduce(sendbuff, recvbuff, count, datatype, op, comm, stream)


def all_reduce_config(
    sendbuff: int, recvbuff: int, count: int, datatype: int, op: int, comm: int, stream: int, config: _Config
) -> None:
    """`all_reduce` with settings for this call alone."""
    library().ncclAllReduceConfig(sendbuff, recvbuff, count, datatype, op, comm, stream, config)


def allto_all(sendbuff: int, recvbuff: int, count: int, datatype: int, comm: int, stream: int) -> None:
    """Sends block j of rank i, `count` elements, to block i of rank j."""
    library().ncclAlltoAll(sendbuff, recvbuff, count, datatype, comm, stream)


def allto_all_config(
    sendbuff: int, recvbuff: int, count: int, datatype: int, comm: int, stream: int, config: _Config
) -> None:
    """`allto_all` with settings for this call alone."""
    library().ncclAlltoAllConfig(sendbuff, recvbuff, count, datatype, comm, stream, config)


def broadcast(sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, comm: int, stream: int) -> None:
    """Copies the root's elements to every rank."""
    library().ncclBroadcast(sendbuff, recvbuff, count, datatype, root, comm, stream)


def broadcast_config(
    sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, comm: int, stream: int, config: _Config
) -> None:
    """`broadcast` with settings for this call alone."""
    library().ncclBroadcastConfig(sendbuff, recvbuff, count, datatype, root, comm, stream, config)


def gather(sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, comm: int, stream: int) -> None:
    """Gives the root the `count` elements of each rank, in rank order."""
    library().ncclGather(sendbuff, recvbuff, count, datatype, root, comm, stream)


def gather_config(
    sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, comm: int, stream: int, config: _Config
) -> None:
    """`gather` with settings for this call alone."""
    library().ncclGatherConfig(sendbuff, recvbuff, count, datatype, root, comm, stream, config)


def reduce(sendbuff: int, recvbuff: int, count: int, datatype: int, op: int, root: int, comm: int, stream: int) -> None:
    """Gives the root the reduction of all ranks' elements."""
    library().ncclReduce(sendbuff, recvbuff, count, datatype, op, root, comm, stream)


def reduce_config(
    sendbuff: int, recvbuff: int, count: int, datatype: int, op: int, root: int, comm: int, stream: int, config: _Config
) -> None:
    """`reduce` with settings for this call alone."""
    library().ncclReduceConfig(sendbuff, recvbuff, count, datatype, op, root, comm, stream, config)


def reduce_scatter(
    sendbuff: int, recvbuff: int, recvcount: int, datatype: int, op: int, comm: int, stream: int
) -> None:
    """Gives rank i block i, `recvcount` elements, of the reduction."""
    library().ncclReduceScatter(sendbuff, recvbuff, recvcount, datatype, op, comm, stream)


def reduce_scatter_config(
    sendbuff: int, recvbuff: int, recvcount: int, datatype: int, op: int, comm: int, stream: int, config: _Config
) -> None:
    """`reduce_scatter` with settings for this call alone."""
    library().ncclReduceScatterConfig(sendbuff, recvbuff, recvcount, datatype, op, comm, stream, config)


def scatter(sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, comm: int, stream: int) -> None:
    """Gives rank i block i, `count` elements, of the root's."""
    library().ncclScatter(sendbuff, recvbuff, count, datatype, root, comm, stream)


def scatter_config(
    sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, comm: int, stream: int, config: _Config
) -> None:
    """`scatter` with settings for this call alone."""
    library().ncclScatterConfig(sendbuff, recvbuff, count, datatype, root, comm, stream, config)


def bcast(buff: int, count: int, datatype: int, root: int, comm: int, stream: int) -> None:
    """`broadcast` in place."""
    library().ncclBcast(buff, count, datatype, root, comm, stream)


def send(sendbuff: int, count: int, datatype: int, peer: int, comm: int, stream: int) -> None:
    """Sends to a peer, which calls `recv`."""
    library().ncclSend(sendbuff, count, datatype, peer, comm, stream)


def recv(recvbuff: int, count: int, datatype: int, peer: int, comm: int, stream: int) -> None:
    """Receives from a peer, which calls `send`."""
    library().ncclRecv(recvbuff, count, datatype, peer, comm, stream)


def all_reduce_with_bias(
    sendbuff: int, recvbuff: int, count: int, datatype: int, op: int, comm: int, stream: int, acc: int
) -> None:
    """RCCL's `all_reduce` that adds the elements at `acc` to the result."""
    library().ncclAllReduceWithBias(sendbuff, recvbuff, count, datatype, op, comm, stream, acc)


def all_to_all_v(
    sendbuff: int,
    sendcounts: _Sizes,
    sdispls: _Sizes,
    recvbuff: int,
    recvcounts: _Sizes,
    rdispls: _Sizes,
    datatype: int,
    comm: int,
    stream: int,
) -> None:
    """RCCL's `allto_all` with a count and an offset for each rank."""
    library().ncclAllToAllv(sendbuff, sendcounts, sdispls, recvbuff, recvcounts, rdispls, datatype, comm, stream)


def put_signal(
    localbuff: int,
    count: int,
    datatype: int,
    peer: int,
    peer_win: int,
    peer_win_offset: int,
    sig_idx: int,
    ctx: int,
    flags: int,
    comm: int,
    stream: int,
) -> None:
    """Writes into a peer's window, then signals it."""
    library().ncclPutSignal(
        localbuff, count, datatype, peer, peer_win, peer_win_offset, sig_idx, ctx, flags, comm, stream
    )


def signal(peer: int, sig_idx: int, ctx: int, flags: int, comm: int, stream: int) -> None:
    """Signals a peer."""
    library().ncclSignal(peer, sig_idx, ctx, flags, comm, stream)


def wait_signal(n_desc: int, signal_descs: WaitSignalDesc | int | None, comm: int, stream: int) -> None:
    """Makes the stream wait for peers' signals."""
    library().ncclWaitSignal(n_desc, signal_descs, comm, stream)
