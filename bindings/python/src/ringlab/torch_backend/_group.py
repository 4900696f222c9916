"""One process group's communicator, and its calls that have not been waited for."""

import atexit
import contextlib
import os
import sys
import time
from collections.abc import Iterator
from datetime import timedelta
from typing import Any

import torch.distributed as dist

from ringlab import _frames
from ringlab._communicator import Communicator, unique_id
from ringlab._front_end import MISUSE, UNFINISHED, encoded, front_end, quiet
from ringlab.bindings import NCCLError, Result
from ringlab.torch_backend import _ownership

#: A thread waits in the library for this long at a time, so that Python can run signal handlers between.
_SLICE_SECONDS = 0.1

#: How long rank 0 keeps the store for ranks that may still be making groups.
_LINGER_SECONDS, _LINGER_POLL_SECONDS = 5.0, 0.002

#: The groups that have not ended.
_live: "list[Group]" = []


class BackendError(NCCLError, dist.DistBackendError):
    """The failure of a call."""


class _Communicator(Communicator):
    _noun = "group"


class Group:
    """The state that the calls of one process group share."""

    #: Whether the program has asked for NCCL, so that what NCCL's backend refuses is a misuse.
    stands_for_nccl = False

    def __init__(self, options: Any) -> None:
        store, self.rank, self.size = options.store, options.group_rank, options.group_size
        self.job_rank = (options.global_ranks_in_group or range(self.size))[self.rank]
        description = getattr(options, "group_desc", "undefined")
        self.name = {"undefined": options.group_id, "default_pg": "world"}.get(description, description)
        self.library = front_end()
        self.has_checks = self.library.checks()
        #: The calls whose results have not been delivered, the oldest first.
        self.pending: list[Any] = []
        #: Whether the program has been given an error of this group.
        self.has_raised = False
        #: The first failure of a call that did not block.
        self.unseen: BackendError | None = None
        self.timeout = _timeout_seconds(options.timeout)
        if self.rank == 0:
            with quiet():
                store.set("id", unique_id())
        # The library reads both at init.
        with _environment(RANK=str(self.job_rank), RINGLAB_TIMEOUT=str(self.timeout)):
            self._communicator = _Communicator(store.get("id"), self.rank, self.size, name=self.name)
        self.handle = int(self._communicator.handle)
        # A store can outlive its group, as torchrun's does, and the next group must not read this id.
        if self.rank == 0:
            store.delete_key("id")
        _live.append(self)
        self._store = None if options.global_ranks_in_group else store

    def set_timeout(self, timeout: timedelta) -> None:
        self.timeout = _timeout_seconds(timeout)
        self.library.set_timeout(self.handle, self.timeout)

    def error(self, status: int) -> BackendError:
        """The error of the library's last call on this thread."""
        text = self._communicator._library.last_error(0)
        is_groups_own = "RINGLAB_TIMEOUT" not in os.environ
        return BackendError(
            status, text.replace("RINGLAB_TIMEOUT=", "the group's timeout of ") if is_groups_own else text
        )

    def check(self, status: int) -> None:
        if status:
            self.has_raised = True
            raise self.error(status)

    def await_ticket(self, ticket: int, limit: float | None, *, is_transfer: bool) -> int:
        """Waits for a request, and gives its status. A collective's own time-out is the library's business."""
        deadline = time.monotonic() + (seconds := self.timeout if limit is None else limit)
        while True:
            left = deadline - time.monotonic() if is_transfer or limit is not None else _SLICE_SECONDS * 2
            slice_, time_out = (left, seconds) if left <= _SLICE_SECONDS else (_SLICE_SECONDS, 0)
            status: int = self.library.wait(self.handle, ticket, slice_, limit is not None, time_out)
            if status != Result.InProgress:
                return status

    def misuse(self, name: str, what: str) -> None:
        """Reports what NCCL's backend would refuse, if the program has asked for that backend."""
        if self.stands_for_nccl and self.has_checks:
            line = _frames.line_of(_frames.program_frame(sys._getframe()))
            text = f'rank {self.job_rank} at {line} in {name} on group "{self.name}": the nccl backend {what}'
            self.library.report(MISUSE, self.job_rank, encoded(text))

    def close(self) -> None:
        """Lets the collectives that are under way end, checks their tensors, and leaves."""
        if self not in _live:
            return
        try:
            for call in list(self.pending):
                call.settle()
        except BaseException:
            self.abort()
            raise
        if self.unseen is not None and not self.has_raised:
            text = f"a call failed, and the program never waited for it: {self.unseen}"
            self.library.report(UNFINISHED, self.job_rank, encoded(text))
        _live.remove(self)
        with quiet():
            self._communicator.close()
        if self._store is not None and not self.has_raised:
            with contextlib.suppress(dist.DistError):
                self._leave_store(self._store)
        self._store = None

    def _leave_store(self, store: dist.Store) -> None:
        """Without torchrun, rank 0 serves the store, and would take it from the groups that it is not in."""
        keys = [f"left/{rank}" for rank in range(1, self.size)]
        if self.rank != 0:
            store.set(keys[self.rank - 1], "")
            return
        deadline = time.monotonic() + _LINGER_SECONDS
        while not store.check(keys) and time.monotonic() < deadline:
            time.sleep(_LINGER_POLL_SECONDS)
        for key in keys:
            store.delete_key(key)

    def abort(self) -> None:
        if self in _live:
            _live.remove(self)
            self.has_raised, self._store = True, None
            with quiet():
                self._communicator.abort()
            for call in list(self.pending):
                call.abandon()


def _timeout_seconds(timeout: timedelta) -> float:
    """The user's variable wins, and then a time-out that the program chose."""
    with contextlib.suppress(KeyError, ValueError):
        return float(os.environ["RINGLAB_TIMEOUT"])
    return 600.0 if timeout == dist.default_pg_timeout else timeout.total_seconds()


@contextlib.contextmanager
def _environment(**values: str) -> Iterator[None]:
    """Sets variables for the library alone. `RINGLAB_TIMEOUT` is left to the library if the user has set it."""
    values = {name: value for name, value in values.items() if name == "RANK" or name not in os.environ}
    for name, value in values.items():
        os.putenv(name, value)
    try:
        yield
    finally:
        for name in values:
            os.putenv(name, os.environ[name]) if name in os.environ else os.unsetenv(name)


@atexit.register
def _end_all() -> None:
    """No call may go on once Python has freed its tensors."""
    has_failed = hasattr(sys, "last_value")
    if not has_failed:
        _ownership.report_changes()
    for group in [group for group in _live if group.pending or group.unseen]:
        with contextlib.suppress(_ownership.RaceError):
            group.abort() if has_failed else group.close()


os.register_at_fork(after_in_child=_live.clear)
