"""Sends and receives between two ranks.

In torch, `isend` and `irecv` return at once, complete in any order, and match by tag; a communicator's calls do none of
that. So each direction between two ranks gets a communicator and a thread of its own, when it is first used.
"""

import abc
import array
import queue
import threading
from concurrent.futures import Future
from typing import NamedTuple

import torch
import torch.distributed as dist

from ringlab._communicator import Communicator, unique_id
from ringlab.torch_backend._tensors import packed, store

_POLL_SECONDS_MAX = 0.05
_SENDER, _RECEIVER = 0, 1


class _Transfer(NamedTuple):
    tensor: torch.Tensor
    tag: int
    moved: Future[None]


class Channel(abc.ABC):
    """One end of the transfers in one direction between two ranks."""

    _side: int

    def __init__(self, group: Communicator, rendezvous: dist.Store, peer: int) -> None:
        self._group, self._rendezvous, self._peer = group, rendezvous, peer
        self._posted: queue.SimpleQueue[_Transfer | None] = queue.SimpleQueue()
        #: The transfers that were taken from `_posted` and have not finished.
        self._open: list[_Transfer] = []
        self._pair: Communicator | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, name=f"ringlab-peer-{peer}", daemon=True)
        self._thread.start()

    def post(self, tensor: torch.Tensor, tag: int) -> Future[None]:
        """Starts a transfer."""
        transfer = _Transfer(tensor, tag, Future())
        self._posted.put(transfer)
        return transfer.moved

    def close(self) -> None:
        """Ends the thread, and fails any transfer that has not finished."""
        self._closed.set()
        self._posted.put(None)
        if self._pair is not None and (self._open or self._posted.qsize() > 1):
            self._pair.abort()
        self._thread.join()

    @abc.abstractmethod
    def _move(self, pair: Communicator) -> None:
        """Finishes all open transfers."""

    def _run(self) -> None:
        failure: Exception | None = None
        while (transfer := self._posted.get()) is not None:
            self._open.append(transfer)
            if failure is None:
                try:
                    self._pair = self._pair or self._connect()
                    self._check_open()
                    self._move(self._pair)
                except Exception as error:
                    ends = (self._group.rank, self._peer)[:: 1 if self._side == _SENDER else -1]
                    route = "from rank {} to rank {} (0 and 1 in what follows)".format(*ends)
                    failure = dist.DistBackendError(f"a transfer {route} failed: {error}")
                    if self._pair is not None:
                        self._pair.abort()
            while self._open:
                self._open.pop().moved.set_exception(failure)
        if self._pair is not None:
            self._pair.close()

    def _check_open(self) -> None:
        if self._closed.is_set():
            raise RuntimeError("the process group was destroyed")

    def _connect(self) -> Communicator:
        # Init cannot be aborted and cannot see a peer die, so it starts only once both ends are about to call it.
        mine, theirs = (
            f"{self._group.rank}/{self._peer}/{self._side}",
            f"{self._peer}/{self._group.rank}/{1 - self._side}",
        )
        comm_id = unique_id() if self._side == _RECEIVER else b"here"
        self._rendezvous.set(mine, comm_id)
        pause = _POLL_SECONDS_MAX / 64
        # A blocking `get` would hold the store's lock against every other thread.
        while not self._rendezvous.check([theirs]):
            self._check_open()
            self._group.check()
            self._closed.wait(pause := min(2 * pause, _POLL_SECONDS_MAX))
        return Communicator(comm_id if self._side == _RECEIVER else self._rendezvous.get(theirs), self._side, 2)

    def _finish(self, transfer: _Transfer) -> None:
        self._open = [other for other in self._open if other is not transfer]
        transfer.moved.set_result(None)


class Outbound(Channel):
    """Sends each tensor after a header with its tag and length."""

    _side = _SENDER

    def _move(self, pair: Communicator) -> None:
        [transfer] = self._open
        pair.send(array.array("q", [transfer.tag, transfer.tensor.nbytes]), _RECEIVER)
        pair.send(_bytes(packed(transfer.tensor)), _RECEIVER)
        self._finish(transfer)


class Inbound(Channel):
    """Receives each message into the earliest open tensor with its tag, or keeps it until there is one."""

    _side = _RECEIVER

    def __init__(self, group: Communicator, rendezvous: dist.Store, peer: int) -> None:
        self._early: dict[int, list[torch.Tensor]] = {}
        super().__init__(group, rendezvous, peer)

    def _move(self, pair: Communicator) -> None:
        header = array.array("q", [0, 0])
        self._deliver_early()
        while self._open:
            pair.recv(header, _SENDER)
            tag, nbytes = header
            self._take_posted()
            self._deliver_early()
            transfer = next((transfer for transfer in self._open if transfer.tag == tag), None)
            if transfer is None:
                self._early.setdefault(tag, []).append(torch.empty(nbytes, dtype=torch.uint8))
                pair.recv(self._early[tag][-1], _SENDER)
            else:
                values = self._receive_buffer(transfer, nbytes)
                pair.recv(_bytes(values), _SENDER)
                store(transfer.tensor, values)
                self._finish(transfer)

    def _take_posted(self) -> None:
        while not self._posted.empty():
            transfer = self._posted.get()
            if transfer is None:
                self._posted.put(None)
                return
            self._open.append(transfer)

    def _deliver_early(self) -> None:
        for transfer in list(self._open):
            if messages := self._early.get(transfer.tag):
                values = self._receive_buffer(transfer, messages[0].nbytes)
                _bytes(values).copy_(messages.pop(0))
                store(transfer.tensor, values)
                self._finish(transfer)

    @staticmethod
    def _receive_buffer(transfer: _Transfer, nbytes: int) -> torch.Tensor:
        if transfer.tensor.nbytes != nbytes:
            raise ValueError(f"{nbytes} bytes were sent, but the receiving tensor holds {transfer.tensor.nbytes}")
        return packed(transfer.tensor)


def _bytes(values: torch.Tensor) -> torch.Tensor:
    return values.detach().as_strided((values.numel(),), (1,)).view(torch.uint8)
