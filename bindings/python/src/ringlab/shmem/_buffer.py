"""Blocks of the symmetric heap as objects."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

from ringlab import _device, shmem
from ringlab.shmem import _gpu, _session


class SymmetricBuffer:
    """A block of the symmetric heap, or with `ptr` a view of memory. Making and freeing a block are collective.

    GPU libraries take it through `__cuda_array_interface__`, and NumPy takes one in host memory.
    """

    def __init__(self, size: int, *, ptr: int | None = None, dtype: Any = None, own_data: bool = True) -> None:
        self._freed = True
        if ptr is None:
            # These are looked up in the package, where a test may have replaced them.
            shmem.hip_device_synchronize()
            ptr = shmem.rocshmem_malloc(size)
        self.ptr, self.size, self.nbytes, self.own_data = ptr, size, size, own_data
        self.dtype = getattr(sys.modules.get("torch"), "uint8", None) if dtype is None else dtype
        self._freed, self._session = False, _session.active
        self._hip, self._device = _gpu.hip(), _gpu.current()
        interface = {"data": (ptr, False), "shape": (size,), "typestr": "<i1", "strides": None, "version": 3}
        self.__cuda_array_interface__ = interface
        if self._session is not None and not self._session.is_on_gpu:
            self.__array_interface__ = interface

    def __del__(self) -> None:
        # At the interpreter's end each PE drops its objects in an order of its own.
        if not self._freed and not sys.is_finalizing():
            self.free()

    def free(self) -> None:
        """Frees a block once the GPU is idle. It is safe to repeat, and after the heap itself has gone."""
        was_freed, self._freed = self._freed, True
        if self.own_data and not was_freed and self._session is _session.active:
            with self._on_own_device():
                _gpu.synchronize()
                shmem.rocshmem_free(self.ptr)

    def get_remote_ptr(self, pe: int) -> int:
        """The address at which this PE reaches the block on `pe`, or 0 if it does not."""
        return shmem.rocshmem_ptr(self.ptr, pe)

    def put(self, source_ptr: int, nelems: int, pe: int) -> None:
        """Writes local memory to the block on `pe`."""
        shmem.rocshmem_putmem(self.ptr, source_ptr, nelems, pe)

    def get(self, source_ptr: int, nelems: int, pe: int) -> None:
        """Reads symmetric memory on `pe` into this PE's block."""
        shmem.rocshmem_getmem(self.ptr, source_ptr, nelems, pe)

    def __index__(self) -> int:
        return self.ptr

    def __repr__(self) -> str:
        return f"SymmetricBuffer(ptr={self.ptr:#x}, {'freed' if self._freed else f'size={self.size}'})"

    @contextlib.contextmanager
    def _on_own_device(self) -> Iterator[None]:
        other = _gpu.current()
        if other != self._device:
            _device.select(self._device)
        try:
            yield
        finally:
            if other != self._device:
                _device.select(other)


def rocshmem_create_buffer(nbytes: int) -> SymmetricBuffer:
    """Allocates a block. Every PE calls it with the same size."""
    return SymmetricBuffer(nbytes)


def rocshmem_get_peer_buffer(buf: SymmetricBuffer, peer: int) -> SymmetricBuffer:
    """A view of a peer's copy of a block."""
    if peer == shmem.rocshmem_my_pe():
        return buf
    if not (ptr := buf.get_remote_ptr(peer)):
        raise RuntimeError(f"rocshmem_ptr returned NULL: the heap of PE {peer} is not mapped here; use rocshmem_getmem")
    return SymmetricBuffer(buf.nbytes, ptr=ptr, own_data=False)


def rocshmem_get_heap_bases(ptr: int) -> list[int]:
    """For each PE, the address at which this one reaches `ptr` there, or 0."""
    return [shmem.rocshmem_ptr(ptr, pe) for pe in range(shmem.rocshmem_n_pes())]
