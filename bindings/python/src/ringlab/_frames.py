"""Which line of the user's own code a thread is at, and which threads may yet make a call."""

import enum
import functools
import os
import sys
import sysconfig
import threading
from types import FrameType

_PACKAGE = os.path.dirname(__file__) + "/"
#: The files whose public functions are what a user calls.
_API_FILES = ("torch/distributed/distributed_c10d.py", "ringlab/_communicator.py")
#: The files that lie between a user's line and the library, when the user makes the call directly.
_WRAPPER_FILES = (*_API_FILES, "torch/distributed/c10d_logger.py", "torch/overrides.py")
#: The file and the function in which a thread makes no call, and wakes no thread that waits in one.
_SERVANTS = {
    ("threading.py", "join"),
    ("threading.py", "_shutdown"),
    ("_monitor.py", "run"),
    ("queues.py", "_feed"),
    ("pin_memory.py", "_pin_memory_loop"),
    ("_interrupt.py", "_watch"),
    ("_futures.py", "_take_next"),
}


class _Owner(enum.Enum):
    USER = enum.auto()
    #: An installed package, which may be the program itself.
    PACKAGE = enum.auto()
    #: Python, torch or ringlab.
    FRAMEWORK = enum.auto()


@functools.cache
def _owner(file: str) -> _Owner:
    package = file.rpartition("-packages/")[2].partition("/")[0] if "-packages/" in file else None
    if file.startswith((_PACKAGE, "<frozen ", "<eval_with_key")) or "/torchinductor_" in file:
        return _Owner.FRAMEWORK
    if file.endswith("/ringlab/_site/sitecustomize.py"):
        return _Owner.FRAMEWORK
    if package is not None:
        return _Owner.FRAMEWORK if package == "torch" else _Owner.PACKAGE
    return _Owner.FRAMEWORK if file.startswith(sysconfig.get_path("stdlib") + "/") else _Owner.USER


def program_frame(frame: FrameType | None) -> FrameType | None:
    """The innermost frame of the user's code, or else of a package's. A thread with neither serves the main one."""
    return _innermost(frame) or _innermost(sys._current_frames().get(threading.main_thread().ident or 0))


def _innermost(frame: FrameType | None) -> FrameType | None:
    of_package = None
    while frame is not None:
        owner = _owner(frame.f_code.co_filename)
        if owner is _Owner.USER:
            return frame
        if of_package is None and owner is _Owner.PACKAGE:
            of_package = frame
        frame = frame.f_back
    return of_package


def is_direct(frame: FrameType | None) -> bool:
    """Whether the user's own code has called the API, and no library such as DistributedDataParallel has."""
    while frame is not None and _owner(file := frame.f_code.co_filename) is not _Owner.USER:
        if not file.endswith(_WRAPPER_FILES) and not file.startswith(_PACKAGE):
            return False
        frame = frame.f_back
    return True


def is_from_reducer(frame: FrameType | None) -> bool:
    """Whether torch's native code has called ringlab in a backward pass, as DDP's reducer does."""
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame = frame.f_back
    return frame is not None and frame.f_code.co_name == "_engine_run_backward"


def called_name(frame: FrameType | None) -> str | None:
    """The name of the outermost function of the API that the frame lies in, if it lies in one."""
    name = None
    while frame is not None and _owner(file := frame.f_code.co_filename) is _Owner.FRAMEWORK:
        if file.endswith(_API_FILES) and not frame.f_code.co_name.startswith("_"):
            name = frame.f_code.co_name
        frame = frame.f_back
    return name


def line_of(frame: FrameType | None) -> str:
    """Reads as `train.py:88`. A file outside the current folder keeps its path."""
    if frame is None:
        return "an unknown line"
    file = frame.f_code.co_filename
    here = os.path.join(os.path.realpath("/proc/self/cwd"), "")
    return f"{file.removeprefix(here) if here != '/' else file}:{frame.f_lineno}"


def frame_of_thread(native_id: int) -> FrameType | None:
    """The innermost frame of a thread, unless it runs no Python."""
    frames = sys._current_frames()
    del frames[threading.get_ident()]
    for thread in threading.enumerate():
        frame = frames.pop(thread.ident or 0, None)
        if thread.native_id == native_id:
            return frame
    # `threading` does not know every thread that runs Python, and this may be one of the others.
    return next(iter(frames.values()), None)


def only_serves_others(frame: FrameType | None) -> bool:
    """Whether a thread with this innermost frame will make no call unless another thread does something."""
    while frame is not None and _owner(file := frame.f_code.co_filename) is not _Owner.USER:
        if (os.path.basename(file), frame.f_code.co_name) in _SERVANTS:
            return frame.f_code.co_name != "join" or frame.f_locals.get("timeout") is None
        frame = frame.f_back
    return False
