"""Bugs that people make with `torch.distributed`, one after another. The last one is a deadlock.

It asks for NCCL, as a training script does. A comment marks each line that a finding must give.
"""

import contextlib
import os

import torch
import torch.distributed as dist

RANK = int(os.environ["RANK"])


def read_before_the_wait() -> None:
    work = dist.all_reduce(loss := torch.ones(1), async_op=True)  # race
    print(loss.item())  # race
    work.wait()


def write_through_a_view() -> None:
    bucket = torch.ones(8)
    work = dist.all_reduce(bucket[:4], async_op=True)  # race
    bucket.numpy()[0] = 5
    work.wait()


def reuse_of_a_send_buffer() -> None:
    if RANK == 0:
        work = dist.isend(activations := torch.ones(4), 1)  # race
        activations.zero_()  # race
        work.wait()
    else:
        dist.recv(torch.ones(4), 0)


def result_of_another_group() -> None:
    other = dist.new_group(group_desc="other")
    dist.all_reduce(gradients := torch.ones(4), async_op=True)  # race
    dist.all_reduce(gradients, group=other)  # race


def read_of_a_future() -> None:
    future = dist.all_reduce(total := torch.ones(4), async_op=True).get_future()  # race
    print(total + 1)  # race
    future.wait()


def optimizer_before_the_wait() -> None:
    weights = torch.nn.Parameter(torch.zeros(4))
    weights.grad, optimizer = torch.ones(4), torch.optim.SGD([weights], lr=1, foreach=True)
    work = dist.all_reduce(weights.grad, async_op=True)  # race
    optimizer.step()  # race
    work.wait()


def read_of_a_later_view() -> None:
    work = dist.all_reduce(totals := torch.ones(4), async_op=True)  # race
    first = totals.detach().view(2, 2)[0]
    print(first.shape, torch.zeros_like(first), first.new_ones(1))
    print(first.tolist())  # race
    work.wait()


def transfers_outside_a_batch() -> None:
    received, sent = torch.ones(4), torch.ones(4)
    for work in dist.batch_isend_irecv(
        [dist.P2POp(dist.irecv, received, 1 - RANK), dist.P2POp(dist.isend, sent, 1 - RANK)]
    ):
        work.wait()
    for work in [dist.irecv(received, 1 - RANK), dist.isend(sent, 1 - RANK)]:  # misuse
        work.wait()


def types_that_differ() -> None:
    if RANK == 0:
        dist.send(torch.ones(4, dtype=torch.bfloat16), 1)  # mismatch
    else:
        dist.recv(torch.ones(4, dtype=torch.float16), 0)  # mismatch


def shapes_that_differ() -> None:
    dist.all_reduce(torch.ones((2, 3) if RANK else (3, 2)))  # misuse


def what_nccl_refuses() -> None:
    dist.all_reduce(torch.ones(2, 3, 4, 5).to(memory_format=torch.channels_last))
    dist.all_to_all_single(tokens := torch.ones(2), tokens)  # misuse
    dist.all_reduce(torch.ones(4, 4)[:, 0])  # misuse
    dist.all_reduce(torch.ones(4, dtype=torch.int32), dist.ReduceOp.BAND)  # misuse


def groups_in_opposite_order() -> None:
    tp, dp = dist.new_group(group_desc="tp"), dist.new_group(group_desc="dp")
    if RANK == 0:
        dist.all_reduce(torch.ones(4), group=tp)  # deadlock
    dist.all_reduce(torch.ones(4), group=dp)  # deadlock


dist.init_process_group("nccl")
for bug in [
    read_before_the_wait,
    write_through_a_view,
    reuse_of_a_send_buffer,
    result_of_another_group,
    read_of_a_future,
    optimizer_before_the_wait,
    read_of_a_later_view,
    transfers_outside_a_batch,
    types_that_differ,
    shapes_that_differ,
    what_nccl_refuses,
]:
    with contextlib.suppress(RuntimeError):
        bug()
    dist.barrier()
groups_in_opposite_order()
