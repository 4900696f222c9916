"""Completes futures on one thread and in the order of asking, so that all ranks run their callbacks in one order."""

import collections
import functools
import os
import queue
import threading
import time
from collections.abc import Callable

import torch

from ringlab.torch_backend._call import Call

#: The first futures of a user's line are held back, so that a use before the wait is seen whatever the timing.
_HELD_FUTURES, _HOLD_SECONDS = 2, 0.05
#: How long a new collective lets earlier callbacks make theirs first.
_CALLBACK_SECONDS = 1.0

_held: collections.Counter[int] = collections.Counter()
#: For each group, an event that is set once its last future that may have callbacks in Python has run them.
_callbacks_done: dict[object, threading.Event] = {}


class _Completer(threading.Thread):
    def __init__(self) -> None:
        super().__init__(name="torch-futures", daemon=True)
        self.jobs: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.start()

    def run(self) -> None:
        while True:
            self._take_next()()

    def _take_next(self) -> Callable[[], None]:
        return self.jobs.get()


_completer = functools.cache(_Completer)
os.register_at_fork(after_in_child=_completer.cache_clear)


def future_of(call: Call, result: list[torch.Tensor], *, is_for_python: bool) -> torch.futures.Future:
    """A future that has the result once the call has ended."""
    errors: list[Exception] = []
    completer, trigger, done = _completer(), torch.futures.Future(), threading.Event()
    _held[call.site] += 1
    is_held = call.is_direct and call.group.has_checks and _held[call.site] <= _HELD_FUTURES

    def complete() -> None:
        time.sleep(_HOLD_SECONDS * is_held)
        try:
            call.wait()
        except Exception as error:
            errors.append(error)
        trigger.set_result(None)
        done.set()

    def unwrap(_: object) -> list[torch.Tensor]:
        if errors:
            raise errors[0]
        return result

    # Only an error that a callback raises is one to C++ too.
    future = trigger.then(unwrap)
    if call.is_delivered or threading.current_thread() is completer:
        # A callback may wait for this future, and no other thread would complete it.
        is_held = False
        complete()
    else:
        if is_for_python:
            _callbacks_done[call.group] = done
        completer.jobs.put(complete)
    return future


def await_callbacks(group: object) -> None:
    """Lets callbacks make their collectives before the program's next one, as on NCCL, where they run at once."""
    if group in _callbacks_done and threading.current_thread() is not _completer():
        _callbacks_done.pop(group).wait(_CALLBACK_SECONDS)
