"""The calling thread's GPU, through HIP or else the CUDA driver."""

import ctypes
import functools

from ringlab import _device


@functools.cache
def hip() -> ctypes.CDLL | None:
    """HIP's library, if it sees a GPU."""
    library, count = _device.open_hip(), ctypes.c_int()
    return library if library and not library.hipGetDeviceCount(ctypes.byref(count)) and count.value else None


@functools.cache
def _cuda() -> ctypes.CDLL | None:
    library, count = _device.open_cuda(), ctypes.c_int()
    has_gpu = library and not library.cuInit(0) and not library.cuDeviceGetCount(ctypes.byref(count)) and count.value
    return library if has_gpu else None


def current() -> int:
    """The thread's device, which is 0 until one has been chosen."""
    device = ctypes.c_int()
    if library := hip():
        library.hipGetDevice(ctypes.byref(device))
    elif library := _cuda():
        library.cuCtxGetDevice(ctypes.byref(device))
    return device.value


def synchronize() -> None:
    """Waits for all work of the thread's device."""
    context, status = ctypes.c_void_p(), 0
    if library := hip():
        status = library.hipDeviceSynchronize()
    elif (library := _cuda()) and not library.cuCtxGetCurrent(ctypes.byref(context)) and context.value:
        status = library.cuCtxSynchronize()
    if status:
        raise RuntimeError(f"synchronising the GPU failed with status {status}")
