"""Keeps the ranks of a pytest run on the same test, whatever happens to one of them."""

import array
import json
import threading
from typing import Any

from ringlab import _communicator
from ringlab._communicator import Communicator
from ringlab._front_end import quiet
from ringlab.bindings import NCCLError

#: How long a rank that failed or skipped lets the others finish their calls, before it aborts its communicators.
_GRACE_SECONDS = 1.0


class OutOfStep(RuntimeError):
    """The ranks can no longer go on together."""


class Lockstep:
    """Synchronises all ranks, over a separate communicator that tests cannot break."""

    def __init__(self, world: Communicator, patience_seconds: float) -> None:
        self._world = world
        self._patience_seconds = patience_seconds
        with quiet():
            self._control = _duplicate(world, "the meeting of all ranks between tests")
        #: Whether some rank reached the latest `meet` with a world that had failed or was closed.
        self.any_world_broken = False

    def meet(self, place: str, payload: Any, *, may_block_others: bool) -> list[Any]:
        """Gives every rank's payload once all have reached `place`.

        With `may_block_others`, other ranks may be waiting in a collective that this rank will never call, so this
        rank aborts its communicators after a grace period.
        """
        met = threading.Event()
        unblocker = threading.Thread(target=self._unblock_others, args=(met,), name="ringlab-rescue", daemon=True)
        if may_block_others:
            unblocker.start()
        try:
            with quiet():
                answers = self._exchange([place, _is_broken(self._world), payload])
        except NCCLError as error:
            if self._control.closed:
                waited = f"--ringlab-patience={self._patience_seconds:g} s"
                raise OutOfStep(f"the other ranks did not reach {place} within {waited}") from None
            raise OutOfStep(f"a rank was lost before {place}: {error}") from None
        finally:
            met.set()
            if may_block_others:
                unblocker.join()
        for rank, (their_place, _, _) in enumerate(answers):
            if their_place != place:
                raise OutOfStep(f"rank {rank} is at {their_place}, but rank {self._world.rank} is at {place}")
        self.any_world_broken = any(broken for _, broken, _ in answers)
        return [payload for _, _, payload in answers]

    def renew_world(self) -> None:
        """Replaces the world's connections, in the same object, as fixtures hold on to it. All ranks call it."""
        self._world.abort()
        try:
            fresh = _duplicate(self._control, "world")
        except NCCLError as error:
            raise OutOfStep(f"a rank was lost between tests: {error}") from None
        _communicator.live.discard(fresh)
        self._world._adopt(fresh.handle, fresh.device)

    def close(self) -> None:
        """Closes the control communicator."""
        self._control.close()

    def _exchange(self, value: Any) -> list[Any]:
        mine, size = json.dumps(value).encode(), self._control.size
        longest = array.array("q", [len(mine)])
        self._control.all_reduce(longest, op="max")
        width = longest[0]
        everyone = bytearray(width * size)
        self._control.all_gather(mine.ljust(width), everyone)
        return [json.loads(everyone[rank * width : (rank + 1) * width]) for rank in range(size)]

    def _unblock_others(self, met: threading.Event) -> None:
        if met.wait(min(_GRACE_SECONDS, self._patience_seconds)):
            return
        for communicator in _communicator.live - {self._control}:
            communicator.abort()
        # Ranks that wait in Gloo or MPI are freed only by the end of this process.
        if not met.wait(self._patience_seconds):
            self._control.abort()


def _duplicate(communicator: Communicator, name: str) -> Communicator:
    duplicate = communicator.split(0, name=name)
    assert duplicate is not None
    return duplicate


def _is_broken(communicator: Communicator) -> bool:
    try:
        communicator.check()
    except NCCLError:
        return True
    return False
