"""Choosing this rank's GPU, through HIP or else the CUDA driver."""

import ctypes
import os


def select(local_rank: int) -> int | None:
    """Makes the local rank's GPU current on this thread, wrapping round their number. Gives its index, if any."""
    index = _select_hip(open_hip(), local_rank)
    return _select_cuda(open_cuda(), local_rank) if index is None else index


def open_hip() -> ctypes.CDLL | None:
    """HIP's library, if it is installed."""
    root = os.environ.get("ROCM_PATH") or "/opt/rocm"
    return _open("libamdhip64.so", os.path.join(root, "lib", "libamdhip64.so"))


def open_cuda() -> ctypes.CDLL | None:
    """The CUDA driver's library, if it is installed."""
    return _open("libcuda.so.1")


def _open(*names: str) -> ctypes.CDLL | None:
    for name in names:
        try:
            return ctypes.CDLL(name)
        except OSError:
            continue
    return None


def _select_hip(hip: ctypes.CDLL | None, local_rank: int) -> int | None:
    count = ctypes.c_int()
    if hip is None or hip.hipGetDeviceCount(ctypes.byref(count)) or not count.value:
        return None
    index = local_rank % count.value
    _check("hipSetDevice", hip.hipSetDevice(index), index)
    return index


def _select_cuda(cuda: ctypes.CDLL | None, local_rank: int) -> int | None:
    count, device, context = ctypes.c_int(), ctypes.c_int(), ctypes.c_void_p()
    if cuda is None or cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)) or not count.value:
        return None
    index = local_rank % count.value
    _check("cuDeviceGet", cuda.cuDeviceGet(ctypes.byref(device), index), index)
    _check("cuDevicePrimaryCtxRetain", cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), device), index)
    _check("cuCtxSetCurrent", cuda.cuCtxSetCurrent(context), index)
    return index


def _check(call: str, status: int, index: int) -> None:
    if status:
        raise RuntimeError(f"cannot select GPU {index}: {call} returned {status}")
