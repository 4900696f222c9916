"""Sends and receives, and the barriers that are made of them."""

import contextlib
import ctypes
import functools
import time

import torch

from ringlab._front_end import quiet
from ringlab.bindings import Result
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


def _signal(
    group: Group, name: str, peer: int, number: int, *, is_send: bool, flag: torch.Tensor | None = None
) -> Call:
    call = Call(group, name, is_async=True, is_transfer=True)
    with quiet():
        payload = torch.empty(0, device="cpu") if flag is None else flag
        transfer(call, payload, peer, _OWN_TAGS - number, is_send=is_send)
        call.end()
    return call


def follow_rank_0(group: Group) -> None:
    """Returns once rank 0 has called it. It is no collective, so the program's first one is still #1."""
    peers = range(1, group.size) if group.rank == 0 else [0]
    for call in [_signal(group, "new_group", peer, 0, is_send=group.rank == 0) for peer in peers]:
        call.wait()


def monitored_barrier(group: Group, number: int, seconds: float, *, waits_for_all: bool) -> None:
    """A barrier in which rank 0 names the ranks that do not come in time. `number` counts these barriers from 1.

    The errors have Gloo's words, as programs look for those.
    """
    signal = functools.partial(_signal, group, "monitored_barrier", number=number)
    if group.rank != 0:
        text = f"Rank {group.rank} successfully reached monitoredBarrier, but received errors while waiting for "
        text += "send/recv from rank 0"
        has_passed = torch.tensor(False, device="cpu")
        try:
            for call in [signal(0, is_send=True), signal(0, is_send=False, flag=has_passed)]:
                call.wait()
        except BackendError as error:
            raise BackendError(error.status, f"{text}: {error}") from None
        if not has_passed:
            raise BackendError(Result.RemoteError, f"{text}, whose error names the ranks that did not come")
        return
    deadline, late, peers = time.monotonic() + seconds, [], range(1, group.size)
    for peer, call in [(peer, signal(peer, is_send=False)) for peer in peers]:
        try:
            call.wait(max(deadline - time.monotonic(), _LIMIT_MIN_SECONDS))
        except BackendError:
            late.append(peer)
    for peer in peers:
        with contextlib.suppress(BackendError):
            answer = signal(peer, is_send=True, flag=torch.tensor(not late, device="cpu"))
            if peer not in late:
                answer.wait()
    if late:
        group.has_raised = True
        ranks = f"Ranks {', '.join(map(str, late))}" if waits_for_all else f"Rank {late[0]}"
        what = (
            f"{ranks} failed to pass monitoredBarrier in" if seconds else "Rank 0 timed out in monitoredBarrier after"
        )
        raise BackendError(Result.RemoteError, f"[Rank 0]: {what} {seconds * 1000:.0f} ms")
