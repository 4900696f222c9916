"""The address, length and element type of a caller's array."""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ringlab.bindings import DataType

# A plain float8 code means the format of the process's GPU. These bits name an array's own format instead.
_OCP, _FNUZ = 0x100, 0x200

#: Element types by the names that NumPy, ml_dtypes and torch give them.
DATA_TYPES: dict[str, int] = {
    "int8": DataType.Int8,
    "uint8": DataType.Uint8,
    "int32": DataType.Int32,
    "uint32": DataType.Uint32,
    "int64": DataType.Int64,
    "uint64": DataType.Uint64,
    "float16": DataType.Float16,
    "float32": DataType.Float32,
    "float64": DataType.Float64,
    "bfloat16": DataType.Bfloat16,
    "float8_e4m3fn": DataType.Float8e4m3 | _OCP,
    "float8_e5m2": DataType.Float8e5m2 | _OCP,
    "float8_e4m3fnuz": DataType.Float8e4m3 | _FNUZ,
    "float8_e5m2fnuz": DataType.Float8e5m2 | _FNUZ,
}

_NATIVE_ORDER = "@=" + ("<" if sys.byteorder == "little" else ">!")
_FORMAT_KINDS = dict.fromkeys("bhilqn", "int") | dict.fromkeys("BHILQNc", "uint") | dict.fromkeys("efd", "float")


class Buffer(NamedTuple):
    """Contiguous host memory. Elements of a type that the library lacks are counted as bytes."""

    address: int
    elements: int
    datatype: int
    #: The caller's name for the element type. It is in `DATA_TYPES` if the elements can be reduced.
    type_name: str
    #: The number of elements of that type.
    items: int
    #: Keeps the memory in place.
    owner: object


def describe(array: Any, role: str, *, writable: bool) -> Buffer:
    """Describes a NumPy array, a torch tensor on the CPU, or anything with the buffer protocol."""
    describer: Callable[[Any, str], _Description]
    if hasattr(array, "__array_interface__") and hasattr(array, "flags"):
        describer = _numpy
    elif hasattr(array, "data_ptr"):
        describer = _torch
    else:
        describer = _exported
    address, nbytes, itemsize, type_name, read_only, owner = describer(array, role)
    if writable and read_only:
        raise ValueError(f"{role} is read-only")
    datatype, items = DATA_TYPES.get(type_name), nbytes // max(itemsize, 1)
    if datatype is None:
        return Buffer(address, nbytes, DataType.Uint8, type_name, items, owner)
    return Buffer(address, items, datatype, type_name, items, owner)


_Description = tuple[int, int, int, str, bool, object]


def _need_contiguous(contiguous: bool, role: str) -> None:
    if not contiguous:
        raise ValueError(f"{role} is not contiguous in C order; pass a contiguous copy")


def _need_plain(holds_objects: bool, role: str) -> None:
    if holds_objects:
        raise TypeError(f"{role} holds Python objects, which mean nothing in another process")


def _numpy(array: Any, role: str) -> _Description:
    dtype = array.dtype
    _need_contiguous(array.flags.c_contiguous, role)
    _need_plain(dtype.hasobject, role)
    address, read_only = array.__array_interface__["data"]
    name = dtype.name if dtype.isnative and dtype.fields is None else str(dtype)
    return address, array.nbytes, dtype.itemsize, name, read_only, array


def _torch(tensor: Any, role: str) -> _Description:
    if not tensor.is_cpu:
        raise ValueError(f"{role} is on {tensor.device}, and only host memory is taken")
    _need_contiguous(tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg()), role)
    return tensor.data_ptr(), tensor.nbytes, tensor.itemsize, str(tensor.dtype).removeprefix("torch."), False, tensor


def _exported(array: Any, role: str) -> _Description:
    try:
        view = memoryview(array)
    except TypeError:
        raise TypeError(f"{role} must be an array or a buffer in host memory, not {type(array).__name__}") from None
    _need_contiguous(view.c_contiguous, role)
    code = view.format.lstrip(_NATIVE_ORDER)
    _need_plain(code == "O", role)
    name = f"{_FORMAT_KINDS[code]}{8 * view.itemsize}" if code in _FORMAT_KINDS else f"format {view.format}"
    # ctypes gives the address of writable memory only, so the rest is copied.
    memory = ctypes.c_char * view.nbytes
    owner = memory.from_buffer_copy(view) if view.readonly else memory.from_buffer(view)
    return ctypes.addressof(owner), view.nbytes, view.itemsize, name, view.readonly, owner
