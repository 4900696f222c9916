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


def types_that_differ() -> None:
    if RANK == 0:
        dist.send(torch.ones(4, dtype=torch.bfloat16), 1)  # mismatch
    else:
        dist.recv(torch.ones(4, dtype=torch.float16), 0)  # mismatch


def shapes_that_differ() -> None:
    dist.all_reduce(torch.ones((2, 3) if RANK else (3, 2)))  # misuse


def what_nccl_refuses() -> None:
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
    types_that_differ,
    shapes_that_differ,
    what_nccl_refuses,
]:
    with contextlib.suppress(RuntimeError):
        bug()
    dist.barrier()
groups_in_opposite_order()
