"""Symmetric memory as torch tensors: on the GPU, or on the CPU where there is none. Importing this needs no torch."""

import ctypes
from collections.abc import Sequence
from typing import Any

from ringlab import shmem
from ringlab.shmem._session import session

Tensor = Any


def create_tensor(shape: Sequence[int], dtype: Any) -> Tensor:
    """Allocates a symmetric tensor. Every PE calls it with the same arguments."""
    import torch

    device = _device()
    buffer = shmem.rocshmem_create_buffer(torch.Size(shape).numel() * dtype.itemsize)
    tensor = _view(buffer, device, dtype, shape)
    tensor.__symm_tensor__ = True
    return tensor


def free_tensor(tensor: Tensor) -> None:
    """Frees a symmetric tensor. Every PE calls it."""
    if (buffer := getattr(tensor, "_symm_buf", None)) is None:
        raise ValueError("the tensor is not backed by rocSHMEM symmetric memory, or has been freed")
    buffer.free()
    tensor._symm_buf = None


def get_peer_tensor(tensor: Tensor, peer: int) -> Tensor:
    """A view of a peer's copy of a symmetric tensor."""
    own = shmem.SymmetricBuffer(tensor.nbytes, ptr=_symmetric(tensor).data_ptr(), own_data=False)
    theirs = shmem.rocshmem_get_peer_buffer(own, peer)
    return tensor if theirs is own else _view(theirs, _device(), tensor.dtype, tensor.shape)


def get_heap_bases(tensor: Tensor) -> Tensor:
    """For each PE, the address at which this one reaches a symmetric tensor there, or 0."""
    import torch

    bases = shmem.rocshmem_get_heap_bases(_symmetric(tensor).data_ptr())
    return torch.tensor(bases, dtype=torch.int64, device=_device())


def put(dst: Tensor, src: Tensor, peer: int, stream: Any = None) -> None:
    """Copies `src` to `dst` on the peer, in the order of the stream, which is the current one unless given."""
    shmem.rocshmem_putmem_on_stream(*_addresses(dst, src), src.nbytes, peer, _handle(stream))


def get(dst: Tensor, src: Tensor, peer: int, stream: Any = None) -> None:
    """Copies `src` on the peer to `dst`."""
    shmem.rocshmem_getmem_on_stream(*_addresses(dst, src), src.nbytes, peer, _handle(stream))


def barrier_all(stream: Any = None) -> None:
    """A barrier of all PEs."""
    shmem.rocshmem_barrier_all_on_stream(_handle(stream))


def alltoall(team: int, dst: Tensor, src: Tensor, stream: Any = None) -> None:
    """Sends one block of `src` to each PE of the team, and receives one from each."""
    addresses, pes = _addresses(dst, src), shmem.rocshmem_team_n_pes(team)
    if pes < 1 or src.nbytes % pes:
        raise ValueError(f"src.nbytes ({src.nbytes}) must be divisible by the team's size ({pes})")
    shmem.rocshmem_alltoallmem_on_stream(team, *addresses, src.nbytes // pes, _handle(stream))


def broadcast(team: int, dst: Tensor, src: Tensor, pe_root: int, stream: Any = None) -> None:
    """Copies the root's `src` to `dst` on the team's other PEs."""
    shmem.rocshmem_broadcastmem_on_stream(team, *_addresses(dst, src), src.nbytes, pe_root, _handle(stream))


def _device() -> str:
    import torch

    if session().is_on_gpu and not torch.cuda.is_available():
        raise RuntimeError("the symmetric heap is on a GPU that this torch cannot use; hide the GPU, or use pointers")
    return "cuda" if session().is_on_gpu else "cpu"


def _view(buffer: shmem.SymmetricBuffer, device: str, dtype: Any, shape: Sequence[int]) -> Tensor:
    import torch

    if device == "cpu":
        memory: Any = (ctypes.c_int8 * buffer.nbytes).from_address(buffer.ptr)
        # The storage keeps this alive, and so the block lives as long as any view of the tensor.
        memory.buffer = buffer
        whole = torch.frombuffer(memory, dtype=torch.int8)
    else:
        whole = torch.as_tensor(buffer, device=device)
    tensor = whole.view(dtype).view(list(shape))
    tensor._symm_buf = buffer
    return tensor


def _symmetric(tensor: Tensor) -> Tensor:
    if not getattr(tensor, "__symm_tensor__", False):
        raise ValueError("this is not a symmetric tensor; allocate it with create_tensor")
    return tensor


def _addresses(dst: Tensor, src: Tensor) -> tuple[int, int]:
    if dst.nbytes != src.nbytes:
        raise ValueError(f"dst.nbytes ({dst.nbytes}) must match src.nbytes ({src.nbytes})")
    if not (dst.is_contiguous() and src.is_contiguous()):
        raise ValueError("dst and src must be contiguous, as their bytes are copied")
    return dst.data_ptr(), src.data_ptr()


def _handle(stream: Any) -> int:
    import torch

    if stream is None and _device() == "cuda":
        stream = torch.cuda.current_stream()
    return int(getattr(stream, "cuda_stream", 0))
