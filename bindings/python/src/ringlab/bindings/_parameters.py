"""The calls that read the library's parameters."""

import ctypes
from collections.abc import Callable
from ctypes import c_char_p, c_int, c_void_p
from typing import Any

from ringlab.bindings._loader import library, text


def param_bind(key: str) -> int:
    """The handle of a parameter, for the typed calls."""
    handle = c_void_p()
    library().ncclParamBind(handle, key.encode())
    return handle.value or 0


def _getter(suffix: str, kind: type[Any]) -> Callable[[int], int]:
    def get(h: int) -> int:
        """The value of a parameter that has exactly this type."""
        value = kind()
        getattr(library(), f"ncclParamGet{suffix}")(h, value)
        return int(value.value)

    return get


param_get_i8 = _getter("I8", ctypes.c_int8)
param_get_i16 = _getter("I16", ctypes.c_int16)
param_get_i32 = _getter("I32", ctypes.c_int32)
param_get_i64 = _getter("I64", ctypes.c_int64)
param_get_u8 = _getter("U8", ctypes.c_uint8)
param_get_u16 = _getter("U16", ctypes.c_uint16)
param_get_u32 = _getter("U32", ctypes.c_uint32)
param_get_u64 = _getter("U64", ctypes.c_uint64)


def param_get_str(h: int) -> str:
    """The value of a parameter that is text."""
    value = c_char_p()
    library().ncclParamGetStr(h, value)
    return text(value.value)


def param_get(h: int, max_len: int) -> bytes:
    """The bytes of any parameter's value, if there are at most `max_len`."""
    function = library().ncclParamGet
    value, length = ctypes.create_string_buffer(max(max_len, 1)), c_int()
    function(h, value, max_len, length)
    return value.raw[: length.value]


def param_get_parameter(key: str) -> str:
    """A parameter's value."""
    value = c_char_p()
    library().ncclParamGetParameter(key.encode(), value, c_int())
    return text(value.value)


def param_get_all_keys() -> list[str]:
    """The names of all parameters."""
    table, count = c_void_p(), c_int()
    library().ncclParamGetAllParameterKeys(table, count)
    return [text(key) for key in ctypes.cast(table, ctypes.POINTER(c_char_p))[: count.value]]


def param_dump_all() -> None:
    """Prints all parameters."""
    library().ncclParamDumpAll()
