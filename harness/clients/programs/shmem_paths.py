"""rocshmem4py's inits. The argument names one, and `torch` also tries the tensors."""

import ctypes
import sys

import ringlab.shmem.offer  # noqa: F401

# isort: split
import rocshmem4py as shmem

PATH = sys.argv[1]
{"bare": shmem.rocshmem_init, "mpi": shmem.init_with_mpi, "torch": shmem.init_with_torch}[PATH]()
ME, PES = shmem.rocshmem_my_pe(), shmem.rocshmem_n_pes()
BEFORE, AFTER = (ME - 1) % PES, (ME + 1) % PES


def try_tensors() -> None:
    import torch
    from rocshmem4py.interop import torch as tensors

    source, target = (tensors.create_tensor((PES, 3), torch.float32) for _ in range(2))
    assert source.is_cuda == torch.cuda.is_available()
    blocks = [torch.arange(3.0 * PES, device=source.device).view(PES, 3) + 100 * pe for pe in range(PES)]
    source.copy_(blocks[ME])
    untouched = torch.full_like(source, -1)
    moves = [
        (lambda: tensors.put(target, source, AFTER), blocks[BEFORE]),
        (lambda: tensors.get(target, source, AFTER), blocks[AFTER]),
        (lambda: tensors.alltoall(shmem.ROCSHMEM_TEAM_WORLD, target, source), torch.stack([b[ME] for b in blocks])),
        (lambda: tensors.broadcast(shmem.ROCSHMEM_TEAM_WORLD, target, source, 0), blocks[0] if ME else untouched),
    ]
    for move, expected in moves:
        target.fill_(-1)
        tensors.barrier_all()
        move()
        tensors.barrier_all()
        assert torch.equal(target, expected), target
    assert torch.equal(tensors.get_peer_tensor(source, AFTER), blocks[AFTER])
    assert tensors.get_heap_bases(source)[ME] == source.data_ptr()
    for tensor in source, target:
        tensors.free_tensor(tensor)


inbox, own, found = shmem.rocshmem_malloc(8), ctypes.c_int64(ME + 7), ctypes.c_int64()
shmem.rocshmem_putmem(inbox, ctypes.addressof(own), 8, AFTER)
shmem.rocshmem_barrier_all()
shmem.rocshmem_getmem(ctypes.addressof(found), inbox, 8, ME)
assert found.value == BEFORE + 7
shmem.rocshmem_free(inbox)
if PATH == "torch":
    try_tensors()
{"bare": shmem.rocshmem_finalize, "mpi": shmem.finalize_with_mpi, "torch": shmem.finalize_with_torch}[PATH]()
print(f"rank {ME} of {PES} is right")
