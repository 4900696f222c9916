"""Calls what PyTorch's NCCL backend offers, with eager init, subgroups and a CUDA graph, and checks each result."""

import os

import torch
import torch.distributed as dist

DEVICE = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
torch.cuda.set_device(DEVICE)
dist.init_process_group(backend="nccl", device_id=DEVICE)
RANK, SIZE = dist.get_rank(), dist.get_world_size()
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def expect(got: torch.Tensor, right: torch.Tensor) -> None:
    torch.testing.assert_close(got, right, rtol=0, atol=0)


def check_all(count: int) -> None:
    # `data[r, b]` is block b of rank r's input. Sums of these are exact.
    data = torch.randint(-99, 99, (SIZE, SIZE, count), generator=torch.Generator().manual_seed(count)).float().cuda()
    own, block, blocks = data[RANK], torch.empty(count, device=DEVICE), torch.empty(SIZE, count, device=DEVICE)

    reductions = [
        (dist.ReduceOp.SUM, data.sum(0)),
        (dist.ReduceOp.MAX, data.amax(0)),
        (dist.ReduceOp.AVG, data.sum(0) / SIZE),
        (dist._make_nccl_premul_sum(torch.tensor([2.0], device=DEVICE)), data.sum(0) * 2),
    ]
    for op, right in reductions:
        dist.all_reduce(result := own.clone(), op)
        expect(result, right)
    dist.reduce_scatter_tensor(block, own.flatten())
    expect(block, data.sum(0)[RANK])
    dist.all_gather_into_tensor(blocks, own[0])
    expect(blocks, data[:, 0])
    dist.all_to_all_single(blocks, own)
    expect(blocks, data[:, RANK])
    dist.broadcast(result := own.clone(), 1)
    expect(result, data[1])
    dist.reduce(result := own.clone(), 1)
    expect(result, data.sum(0) if RANK == 1 else own)
    dist.scatter(block, list(own) if RANK == 1 else None, 1)
    expect(block, data[1, RANK])
    dist.gather(own[1], list(blocks) if RANK == 0 else None, 0)
    expect(blocks, data[:, 1 if RANK == 0 else RANK])

    for work in dist.batch_isend_irecv([dist.P2POp(dist.irecv, block, PREVIOUS), dist.P2POp(dist.isend, own[0], NEXT)]):
        work.wait()
    expect(block, data[PREVIOUS, 0])
    if RANK % 2:
        dist.recv(block, RANK - 1)
        expect(block, data[RANK - 1, 1])
    else:
        dist.send(own[1], RANK + 1)

    # Calls on two communicators are under way at once.
    results = own.clone(), own.clone()
    works = dist.all_reduce(results[0], group=HALF, async_op=True), dist.all_reduce(results[1], async_op=True)
    for work in works:
        work.wait()
    expect(results[0], data[RANK % 2 :: 2].sum(0))
    expect(results[1], data.sum(0))


def check_capture() -> None:
    data, graph = torch.ones(8, device=DEVICE), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(data)
    for _ in range(2):
        graph.replay()
    expect(data, torch.full_like(data, SIZE**2))


HALF = [dist.new_group(list(range(first, SIZE, 2))) for first in (0, 1)][RANK % 2]
for count in (5, 300_007):
    check_all(count)
names: list[str | None] = [None] * SIZE
dist.all_gather_object(names, f"rank {RANK}")
assert names == [f"rank {rank}" for rank in range(SIZE)]
dist.barrier()
check_capture()
print("every operation is right")
dist.destroy_process_group()
