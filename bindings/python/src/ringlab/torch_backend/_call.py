"""One call of the program, from its arguments to the delivery of its result."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from ringlab import _frames
from ringlab._front_end import site_at
from ringlab._interrupt import abortable
from ringlab.bindings import DataType, Result
from ringlab.torch_backend import _ownership
from ringlab.torch_backend._group import BackendError, Group
from ringlab.torch_backend._ownership import Claim, RaceError
from ringlab.torch_backend._tensors import CODES, blank, is_channels_last, is_packed, packed_copy, store

_BYTES = int(DataType.Uint8)


class Call:
    """Gives the library packed buffers for the program's tensors, and puts the results into those tensors in the end.

    A call that the program waits for at once uses packed tensors as they are. Any other works on copies, and claims
    the tensors.
    """

    def __init__(self, group: Group, name: str, *, is_async: bool, is_transfer: bool = False) -> None:
        self.group, self.name, self.is_async, self.is_transfer = group, name, is_async, is_transfer
        # The reducer's buckets are its own, and are too large to copy for nothing.
        self._is_late = is_async and group.has_checks and not _frames.is_from_reducer(sys._getframe())
        frame = _frames.program_frame(sys._getframe(2))
        self.site = site_at(frame, name)
        #: The steps that put the results into the program's tensors.
        self._steps: list[Callable[[], object]] = []
        if is_async:
            self._line, self.is_direct = _frames.line_of(frame), _frames.is_direct(sys._getframe())
            self._tickets: list[int] = []
            #: What the library reads and writes until the call has ended.
            self._buffers: list[object] = []
            #: Each tensor of the program, whether it is an output, and the buffer that stands for it if one does.
            self._uses: list[tuple[torch.Tensor, bool, torch.Tensor | None]] = []
            self._claims: list[Claim] = []
            #: Where a receive's data is to go.
            self.landing: torch.Tensor | None = None
            self.sender = -1
            self.error: BackendError | None = None
            self.is_delivered = False
            #: What to do once the result has been delivered.
            self.on_delivery: list[Callable[[], None]] = []
        elif group.pending:
            # Collectives run in order, so this one would wait for those anyway.
            for call in [call for call in group.pending if not call.is_transfer][-1:]:
                call.wait()

    def describe(self) -> str:
        return f'{self.name} at {self._line} on group "{self.group.name}"'

    def source(self, tensor: torch.Tensor) -> torch.Tensor:
        """A packed buffer with the values of an input."""
        earlier = self._follow(tensor, is_output=False)
        if earlier is not None:
            values = earlier.part_of_result(tensor)
        elif self._is_late or not is_packed(tensor):
            values = packed_copy(tensor)
        else:
            values = tensor
        if self._is_late:
            self._uses.append((tensor, False, values if earlier is None else None))
        return values

    def joined(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """A buffer with the values of several inputs, one after another."""
        return torch.cat([self.ready(tensor).data.view(-1) for tensor in tensors])

    def ready(self, tensor: torch.Tensor) -> torch.Tensor:
        """As `source`, for values that are read at once, and not only when the call's turn has come."""
        for claim in _ownership.claims_on(tensor):
            if claim.is_output and self._runs_after(claim.call):
                claim.call.wait()
        return self.source(tensor)

    def target(self, tensor: torch.Tensor) -> torch.Tensor:
        """A packed buffer whose values go to an output."""
        if not self._is_late and is_packed(tensor):
            self._follow(tensor, is_output=True)
            return tensor
        values = blank(tensor, tensor.shape)
        self.assign(tensor, lambda: values, values)
        return values

    def parted(self, tensors: Sequence[torch.Tensor]) -> torch.Tensor:
        """A buffer whose values go to several outputs, one after another."""
        values = blank(tensors[0], [sum(tensor.numel() for tensor in tensors)])
        for tensor, part in zip(tensors, values.split([tensor.numel() for tensor in tensors]), strict=True):
            if tensor.dtype != values.dtype:
                raise ValueError(f"the list holds tensors of both {values.dtype} and {tensor.dtype}")
            self.assign(tensor, part.detach, part)
        return values

    def assign(
        self, tensor: torch.Tensor, result: Callable[[], torch.Tensor], buffer: torch.Tensor | None = None
    ) -> None:
        """Has an output get `result()` in the end. `buffer` is that result, if the library itself writes it."""
        self._follow(tensor, is_output=True)
        alias = tensor if tensor.is_sparse else tensor.detach()
        self._steps.append(lambda: store(alias, result()))
        if self._is_late:
            self._uses.append((tensor, True, buffer))

    def _runs_after(self, other: "Call") -> bool:
        return other.group is self.group and not (other.is_transfer or self.is_transfer)

    def _follow(self, tensor: torch.Tensor, *, is_output: bool) -> Claim | None:
        """Checks a use of a tensor that earlier calls own. Gives the one whose result this call is to read, if any."""
        if not is_packed(tensor) and not is_channels_last(tensor):
            self.group.misuse(self.name, "takes only dense, contiguous tensors")
        for claim in reversed(_ownership.claims_on(tensor)):
            if not (is_output or claim.is_output) or claim.is_reported:
                continue
            if not self._runs_after(claim.call):
                line = _frames.line_of(_frames.program_frame(sys._getframe()))
                raise claim.race(f"gave {self.name}", line)
            if not is_output:
                if claim.result is not None and claim.covers(tensor):
                    return claim
                claim.call.wait()
                break
        return None

    def run(self, kind: int, source: Any, target: Any, count: Any, op: int = 0, root: int = 0, shape: int = 0) -> None:
        """Runs a collective, or queues it. `count` is in elements, or is an all-to-all's counts and offsets."""
        group, some = self.group, target if source is None else source
        code = _BYTES if some is None else CODES.get(some.dtype, -1)
        if code < 0:
            code = _BYTES
            count = (
                count * some.itemsize if isinstance(count, int) else type(count)(*(n * some.itemsize for n in count))
            )
        ticket = ctypes.c_uint64() if self.is_async else None
        addresses = 0 if source is None else source.data_ptr(), 0 if target is None else target.data_ptr()
        number = count if isinstance(count, int) else ctypes.addressof(count)
        arguments = (group.handle, kind, *addresses, number, code, op, root, self.site, shape, ticket)
        if ticket is None:
            group.check(abortable(group.abort, group.library.collective, *arguments))
        else:
            group.check(group.library.collective(*arguments))
            self.track(ticket.value, source, target)

    def track(self, ticket: int, *buffers: object) -> None:
        """Keeps a request of the library's, and its buffers, until it has ended."""
        with _ownership.lock:
            self._buffers += buffers
            self._tickets.append(ticket)
            if len(self._tickets) == 1:
                self.group.pending.append(self)

    def end(self) -> None:
        """Follows the last `run`. A call that does not block then owns its tensors."""
        if not self.is_async:
            for step in self._steps:
                step()
            if self.group.pending:
                _deliver_finished(self.group, None)
            return
        with _ownership.lock:
            self.is_delivered |= not self._tickets
            uses = [use for use in self._uses if _ownership.can_be_claimed(use[0]) and not self.is_delivered]
            inputs = {id(tensor): copy for tensor, is_output, copy in uses if not is_output}
            outputs = {id(tensor) for tensor, is_output, _ in uses if is_output}
            for tensor, is_output, buffer in sorted(uses, key=lambda use: use[1]):
                if id(tensor) in outputs and not is_output:
                    continue
                if is_output and id(tensor) not in inputs and not _ownership.claims_on(tensor):
                    _ownership.poison(tensor)
                claim = Claim(self, tensor, is_output=is_output, copy=inputs.get(id(tensor)))
                claim.result = buffer if is_output else None
                self._claims.append(claim)
                if self.is_direct:
                    claim.guard(tensor)

    def wait(self, limit: float | None = None) -> None:
        """Waits for the call, for at most `limit` seconds if that is given, and delivers its result."""
        if not self.is_delivered:
            status = self.group.await_ticket(self._tickets[-1], limit, is_transfer=self.is_transfer)
            failure = self.group.error(status) if status else None
            if not self._has_ended():
                assert failure is not None
                raise failure
            _deliver_finished(self.group, self, failure)
        if self.error is not None:
            self.group.has_raised = True
            raise self.error

    def poll(self) -> bool:
        """Delivers the result if the call has ended, and says whether it has."""
        if not self.is_delivered and self._has_ended():
            _deliver_finished(self.group, self)
        return self.is_delivered

    def settle(self) -> None:
        """Ends the call as its group ends. A send or a receive that nobody has answered is given up."""
        if not self.is_transfer and not self.is_delivered:
            self.group.await_ticket(self._tickets[-1], None, is_transfer=False)
        if not self.poll() and (race := self.abandon()):
            raise race

    def abandon(self) -> RaceError | None:
        """Lets go of the tensors, with no result."""
        with _ownership.lock:
            race = self._release()
            self.error = self.error or BackendError(Result.InvalidUsage, "the process group was destroyed")
            self._finish()
        return race

    def _status(self) -> int:
        status: int = self.group.library.wait(self.group.handle, self._tickets[-1], 0, True, 0)
        return status

    def _has_ended(self) -> bool:
        return self.is_delivered or self._status() != Result.InProgress

    def _release(self) -> RaceError | None:
        with _ownership.unguarded():
            races = [race for claim in self._claims if (race := claim.check())]
            if any(claim.is_freed() for claim in self._claims):
                self._steps.clear()
        while self._claims:
            self._claims.pop().release()
        return next(iter(races), None)

    def _deliver(self, failure: BackendError | None) -> RaceError | None:
        group, status = self.group, self._status()
        self.error, race = (failure or group.error(status)) if status else None, self._release()
        # A receive that nobody answers is given up at the end, whichever of the two ranks gets there first.
        if self.landing is None or status != Result.RemoteError:
            group.unseen = group.unseen or self.error
        for ticket in self._tickets:
            self.sender = group.library.close(
                group.handle, ticket, 0 if self.landing is None else self.landing.data_ptr()
            )
        with _ownership.unguarded(), _ownership.rewriting(tensor for tensor, is_output, _ in self._uses if is_output):
            for step in self._steps if self.error is None else ():
                step()
        self._finish()
        return race

    def _finish(self) -> None:
        if not self.is_delivered:
            self.is_delivered, self._steps, self._buffers, self._uses = True, [], [], []
            self.group.pending.remove(self)
            for action in self.on_delivery:
                action()


def _deliver_finished(group: Group, last: Call | None, failure: BackendError | None = None) -> None:
    """Delivers a call that has ended, after those before it that have. With no call, that is all that have ended."""
    races = []
    with _ownership.lock:
        pending: list[Call] = [] if last is not None and last.is_delivered else list(group.pending)
        for call in pending:
            if call is last:
                races.append(call._deliver(failure))
                break
            if call._has_ended():
                races.append(call._deliver(None))
            elif call.is_transfer and call.landing is None:
                # A send has been copied, and the program may have learnt in other ways that it has arrived.
                races.append(call._release())
    if race := next(filter(None, races), None):
        raise race
