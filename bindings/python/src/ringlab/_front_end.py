"""The library's functions that are for this package alone, and the sites through which it is told of lines."""

import atexit
import contextlib
import ctypes
import functools
import sys
from collections.abc import Iterator
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint64, c_void_p
from types import FrameType
from typing import Any

from ringlab import _frames
from ringlab.bindings._loader import ringlab_library

#: The kinds of finding that this package reports, as the library numbers them.
RACE, UNFINISHED, MISUSE = range(3)

_NATIVE, _HARMLESS = 0, 1
#: The library never frees a site, so a program that makes code as it runs gets no more than this many.
_SITES_MAX = 100_000
_TICKET = ctypes.POINTER(c_uint64)
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "site": (c_uint64, c_char_p, c_char_p),
    "set_hook": (None, c_void_p),
    "checks": (c_bool,),
    "set_quiet": (c_bool, c_bool),
    "name_next": (None, c_char_p, c_char_p),
    "set_timeout": (None, c_size_t, c_double),
    "report": (None, c_size_t, c_size_t, c_char_p),
    "take_findings": (c_char_p,),
    "keep_going": (None,),
    "collective": (c_int, *[c_size_t] * 5, *[c_int] * 3, c_uint64, c_uint64, _TICKET),
    "transfer": (c_int, c_size_t, c_bool, c_size_t, c_size_t, c_char_p, c_int, c_int64, c_uint64, c_uint64, _TICKET),
    "wait": (c_int, c_size_t, c_uint64, c_double, c_bool, c_double),
    "shmem_open": (c_int, c_size_t, c_size_t, c_size_t, c_uint64, ctypes.POINTER(c_bool)),
    "shmem": (c_int, c_char_p, ctypes.POINTER(c_int64)),
    "close": (c_size_t, c_size_t, c_uint64, c_size_t),
}

_sites: dict[object, int] = {}


@functools.cache
def front_end() -> Any:
    """The functions, under their names without `ringlab_`. From now on, the library can ask about threads."""
    functions = type("FrontEnd", (), {})()
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = ringlab_library().function(f"ringlab_{name}")
        function.restype, function.argtypes = result, arguments
        setattr(functions, name, function)
    functions.set_hook(ctypes.cast(_HOOK, c_void_p))
    atexit.register(functions.set_hook, None)
    return functions


def encoded(text: str) -> bytes:
    """Text as the library takes it."""
    return text.encode(errors="backslashreplace")


def site_at(frame: FrameType | None, name: str | None) -> int:
    """The library's number for a call of this name at the line that a frame is at."""
    key = (frame.f_code.co_filename, frame.f_lineno, name) if frame and len(_sites) < _SITES_MAX else name
    if (site := _sites.get(key)) is None:
        line = _frames.line_of(None if key is name else frame)
        site = _sites[key] = front_end().site(encoded(line), name and encoded(name))
    return site


def site_of_shape(shape: tuple[int, ...]) -> int:
    """The library's number for a shape, or 0 if there have been too many."""
    if (site := _sites.get(shape)) is None:
        if len(_sites) >= _SITES_MAX // 2:
            return 0
        site = _sites[shape] = front_end().site(encoded(str(tuple(shape))), None)
    return site


@contextlib.contextmanager
def quiet() -> Iterator[None]:
    """Marks this thread's calls in the block as ringlab's own, so that no fault counts them."""
    was_quiet = front_end().set_quiet(True)
    try:
        yield
    finally:
        front_end().set_quiet(was_quiet)


def _describe_thread(native_id: int) -> int:
    if native_id == 0:
        caller = sys._getframe().f_back
        return site_at(_frames.program_frame(caller), _frames.called_name(caller))
    frame = _frames.frame_of_thread(native_id)
    if frame is None:
        return _NATIVE
    return _HARMLESS if _frames.only_serves_others(frame) else site_at(_frames.program_frame(frame), None)


_HOOK = ctypes.CFUNCTYPE(c_uint64, c_int)(_describe_thread)
