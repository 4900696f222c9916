"""Ctrl-C while the main thread waits inside the library.

Python runs a signal's handler only once the C call has returned, but it writes the signal's number to the wake-up
descriptor at once. A thread reads that and aborts the communicator, which makes the call return. The caller so keeps
moving the data itself, with no hand-off to another thread.
"""

import contextlib
import os
import signal
import threading
from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


class _Watcher:
    def __init__(self) -> None:
        #: Ends the main thread's current call, if it is in one.
        self.abort: Callable[[], None] | None = None
        self.interrupts = 0
        #: The previous wake-up descriptor, such as an event loop's. Each signal is forwarded to it.
        self.displaced = -1
        self.read_fd, self.write_fd = os.pipe()
        os.set_blocking(self.write_fd, False)
        threading.Thread(target=self._watch, name="ringlab-interrupt", daemon=True).start()

    def _watch(self) -> None:
        while numbers := os.read(self.read_fd, 64):
            # The previous descriptor is our own if an interrupt came between installing it and the call.
            if self.displaced not in (-1, self.write_fd):
                with contextlib.suppress(OSError):
                    os.write(self.displaced, numbers)
            if (abort := self.abort) is not None:
                self.interrupts += numbers.count(signal.SIGINT)
                # A handler of the program's own may mean to stop gracefully, so it takes a second Ctrl-C.
                if self.interrupts >= (1 if signal.getsignal(signal.SIGINT) is signal.default_int_handler else 2):
                    abort()


_watcher: _Watcher | None = None


def _forget_watcher() -> None:
    global _watcher
    _watcher = None


os.register_at_fork(after_in_child=_forget_watcher)


def abortable(abort: Callable[[], None], function: Callable[..., _T], *arguments: object) -> _T:
    """Calls `function`; Ctrl-C meanwhile calls `abort`, which must make it return."""
    global _watcher
    if threading.get_ident() != threading.main_thread().ident:
        return function(*arguments)
    watcher = _watcher = _watcher or _Watcher()
    displaced = watcher.displaced = signal.set_wakeup_fd(watcher.write_fd)
    try:
        watcher.interrupts, watcher.abort = 0, abort
        return function(*arguments)
    finally:
        watcher.abort = None
        signal.set_wakeup_fd(displaced)


def abandonable(make: Callable[[], _T], discard: Callable[[_T], None]) -> _T:
    """Calls `make`, which nothing can abort, on a thread. If this wait is interrupted, the result goes to `discard`."""
    results: list[_T] = []
    errors: list[Exception] = []
    ended = threading.Event()
    # Whoever comes second, the interrupted caller or the thread, cleans up.
    first = threading.Lock()

    def leave() -> None:
        if not first.acquire(blocking=False) and results:
            discard(results[0])

    def run() -> None:
        try:
            results.append(make())
        except Exception as error:
            errors.append(error)
        leave()
        ended.set()

    threading.Thread(target=run, name="communicator-init", daemon=True).start()
    try:
        ended.wait()
    except BaseException:
        leave()
        raise
    if errors:
        raise errors[0]
    return results[0]
