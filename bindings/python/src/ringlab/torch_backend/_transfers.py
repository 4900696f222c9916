"""Sends and receives, and the barriers that are made of them."""

import ctypes
import time

import torch

from ringlab._front_end import quiet
from ringlab.torch_backend._call import Call
from ringlab.torch_backend._group import BackendError, Group

#: ringlab's own messages have tags below any that torch can pass.
_OWN_TAGS = -(2**40)
_LIMIT_MIN_SECONDS = 1e-3


def transfer(call: Call, tensor: torch.Tensor, peer: int, tag: int, *, is_send: bool) -> None:
    """Starts a send, or a receive. A receive takes a negative peer for any."""
    group, ticket = call.group, ctypes.c_uint64()
    if is_send:
        values = call.source(tensor)
    else:
        values = call.landing = call.target(tensor)
    datatype = str(tensor.dtype).removeprefix("torch.").encode()
    arguments = (is_send, values.data_ptr(), values.nbytes, datatype, peer, tag, call.site, ticket)
    group.check(group.library.transfer(group.handle, *arguments))
    call.track(ticket.value)


def _signal(group: Group, name: str, peer: int, number: int, *, is_send: bool) -> Call:
    call = Call(group, name, is_async=True, is_transfer=True)
    with quiet():
        transfer(call, torch.empty(0, device="cpu"), peer, _OWN_TAGS - number, is_send=is_send)
    return call


def follow_rank_0(group: Group) -> None:
    """Returns once rank 0 has called it. It is no collective, so the program's first one is still #1."""
    peers = range(1, group.size) if group.rank == 0 else [0]
    for call in [_signal(group, "new_group", peer, 0, is_send=group.rank == 0) for peer in peers]:
        call.wait()


def monitored_barrier(group: Group, number: int, seconds: float, *, waits_for_all: bool) -> None:
    """A barrier in which rank 0 names the ranks that do not come in time. `number` counts these barriers from 1."""
    name = "monitored_barrier"
    if group.rank != 0:
        try:
            for call in [_signal(group, name, 0, number, is_send=is_send) for is_send in (True, False)]:
                call.wait()
        except BackendError as error:
            text = (
                f"Rank {group.rank} successfully reached monitoredBarrier, but received errors while waiting for rank 0"
            )
            raise BackendError(error.status, f"{text}: {error}") from None
        return
    deadline, late = time.monotonic() + seconds, []
    for peer, call in [(peer, _signal(group, name, peer, number, is_send=False)) for peer in range(1, group.size)]:
        try:
            call.wait(max(deadline - time.monotonic(), _LIMIT_MIN_SECONDS))
        except BackendError as error:
            late.append((peer, error))
            if not waits_for_all:
                break
    if late:
        ranks = f"Rank{'s' * waits_for_all} {', '.join(str(peer) for peer, _ in late)}"
        raise BackendError(
            late[0][1].status, f"[Rank 0]: {ranks} failed to pass monitoredBarrier in {seconds * 1000:.0f} ms"
        )
    for call in [_signal(group, name, peer, number, is_send=True) for peer in range(1, group.size)]:
        call.wait()
