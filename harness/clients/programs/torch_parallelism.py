"""Correct programs in each of PyTorch's styles of parallelism. Each must give what it gives on Gloo, and no finding."""

import os
import threading
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
import torch.distributed.checkpoint as dcp
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks, powerSGD_hook
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
Group = dist.ProcessGroup


def layers() -> nn.Module:
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 12), nn.Tanh(), nn.Linear(12, 8))


def train(model: nn.Module, optimizer: torch.optim.Optimizer | None = None, seed: int = RANK) -> torch.Tensor:
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    torch.manual_seed(seed)
    for inputs in torch.randn(4, 6, 8):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs).backward()
        optimizer.step()
    whole = [part.full_tensor() if isinstance(part, DTensor) else part for part in model.parameters()]
    return torch.cat([part.detach().flatten() for part in whole])


def data_parallel_with_views(group: Group) -> torch.Tensor:
    options = {"gradient_as_bucket_view": True, "find_unused_parameters": True, "bucket_cap_mb": 1e-4}
    return train(DistributedDataParallel(layers(), process_group=group, **options))


def half_precision_hook(group: Group) -> torch.Tensor:
    model = DistributedDataParallel(layers(), process_group=group, bucket_cap_mb=1e-4)
    model.register_comm_hook(group, default_hooks.fp16_compress_hook)
    return train(model)


def hook_that_chains_collectives(group: Group) -> torch.Tensor:
    model = DistributedDataParallel(layers(), process_group=group)
    model.register_comm_hook(powerSGD_hook.PowerSGDState(group, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    return train(model)


def sharded_optimizer(group: Group) -> torch.Tensor:
    model = DistributedDataParallel(layers(), process_group=group)
    return train(model, ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, process_group=group))


def fully_sharded(group: Group) -> torch.Tensor:
    model, mesh = layers(), DeviceMesh.from_group(group, "cpu")
    for part in (model[0], model[2], model):
        fully_shard(part, mesh=mesh)
    return train(model)


def tensor_parallel(group: Group) -> torch.Tensor:
    plan = {"0": ColwiseParallel(), "2": RowwiseParallel()}
    return train(parallelize_module(layers(), DeviceMesh.from_group(group, "cpu"), plan), seed=0)


def pipeline_parallel(group: Group) -> torch.Tensor:
    model = layers()
    stage = PipelineStage(model, RANK, SIZE, torch.device("cpu"), group=group)
    schedule, inputs = Schedule1F1B(stage, 4, nn.functional.mse_loss), torch.randn(8, 8)
    for _ in range(2):
        schedule.step(*[inputs][: RANK == 0], target=inputs if RANK == SIZE - 1 else None)
    return torch.cat([part.grad.flatten() for part in model.parameters()])


def uneven_all_to_all(group: Group) -> torch.Tensor:
    sent, received = [RANK + peer for peer in range(SIZE)], [peer + RANK for peer in range(SIZE)]
    output = torch.empty(sum(received), 2)
    tokens = torch.arange(sum(sent) * 2.0).view(-1, 2) + 100 * RANK
    dist.all_to_all_single(output, tokens, received, sent, group, async_op=True).wait()
    return output


def compiled(group: Group) -> torch.Tensor:
    step = torch.compile(lambda values: functional.all_reduce(values * 2, "sum", group) + 1, backend="aot_eager")
    return step(step(torch.arange(4.0) + RANK))


def calls_in_a_row_on_one_tensor(group: Group) -> torch.Tensor:
    values = torch.arange(4.0) + RANK
    for work in [dist.all_reduce(values, group=group, async_op=True), dist.barrier(group, async_op=True)]:
        work.wait()
    work = dist.all_reduce(values, group=group, async_op=True)
    while not work.is_completed():
        assert values.shape == (4,)
    return dist.all_reduce(values, group=group, async_op=True).get_future().then(lambda it: it.value()[0] / 2).wait()


def checkpoint_in_the_background(group: Group) -> torch.Tensor:
    saved, folder = {"weights": torch.arange(6.0)}, f"checkpoint-{dist.get_backend(group)}"
    dcp.async_save(saved, checkpoint_id=folder, process_group=group).result()
    loaded = {"weights": torch.zeros(6)}
    dcp.load(loaded, checkpoint_id=folder, process_group=group)
    return loaded["weights"]


def call_that_another_thread_makes_late(group: Group) -> torch.Tensor:
    """Until the thread wakes, the waits look like a deadlock."""
    other, first, second = dist.new_group(backend=dist.get_backend(group)), torch.ones(1), torch.ones(1)
    if RANK == 0:
        late = threading.Timer(2.5 * (dist.get_backend(group) == "ringlab"), dist.all_reduce, [first], {"group": group})
        late.start()
        dist.all_reduce(second, group=other)
        late.join()
    else:
        dist.all_reduce(first, group=group)
        dist.all_reduce(second, group=other)
    return torch.cat([first, second])


def slow_rank(group: Group) -> torch.Tensor:
    time.sleep(2 * (RANK == 0 and dist.get_backend(group) == "ringlab"))
    dist.all_reduce(values := torch.ones(1), group=group)
    return values


PROGRAMS: list[Callable[[Group], torch.Tensor]] = [
    data_parallel_with_views,
    half_precision_hook,
    hook_that_chains_collectives,
    sharded_optimizer,
    fully_sharded,
    tensor_parallel,
    pipeline_parallel,
    uneven_all_to_all,
    compiled,
    calls_in_a_row_on_one_tensor,
    checkpoint_in_the_background,
    call_that_another_thread_makes_late,
    slow_rank,
]

dist.init_process_group("ringlab")
gloo = dist.new_group(backend="gloo")
for program in PROGRAMS:
    ours, gloos = program(dist.group.WORLD), program(gloo)
    torch.testing.assert_close(ours, gloos, rtol=1e-3, atol=1e-4, msg=f"{program.__name__}: {{}}".format)
dist.destroy_process_group()
print(f"rank {RANK} of {SIZE} is right")
