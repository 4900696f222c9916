"""Trains one model on all ranks and again in this process alone, and compares the weights.

Usage: train.py ddp|fsdp|fully_shard, as a rank under torchrun or `ringlab run -n N`.
"""

import os
import sys

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.nn.parallel import DistributedDataParallel

STEPS, BATCH, WIDTH = 20, 32, 1024

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group(backend="nccl")
RANK, SIZE = dist.get_rank(), dist.get_world_size()


def new_model() -> nn.Sequential:
    torch.manual_seed(0)
    layers = [nn.Linear(64, WIDTH), nn.Tanh(), nn.Linear(WIDTH, WIDTH), nn.Tanh(), nn.Linear(WIDTH, 1)]
    return nn.Sequential(*layers).cuda()


def train(model: nn.Module, share: slice) -> None:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.002, momentum=0.9)
    generator = torch.Generator().manual_seed(1)
    for _ in range(STEPS):
        inputs = torch.randn(SIZE * BATCH, 64, generator=generator)[share].cuda()
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).backward()
        optimizer.step()


def weights(model: nn.Module) -> torch.Tensor:
    whole = [it.full_tensor() if hasattr(it, "full_tensor") else it for it in model.parameters()]
    return torch.cat([it.detach().flatten() for it in whole])


def train_together(wrapper: str) -> torch.Tensor:
    model, own = new_model(), slice(RANK * BATCH, (RANK + 1) * BATCH)
    if wrapper == "fsdp":
        sharded = FullyShardedDataParallel(model)
        train(sharded, own)
        with FullyShardedDataParallel.summon_full_params(sharded):
            return weights(sharded)
    if wrapper == "fully_shard":
        for module in (model[0], model[2], model):
            fully_shard(module)
        train(model, own)
    else:
        train(DistributedDataParallel(model, bucket_cap_mb=1), own)
    return weights(model)


together, alone = train_together(sys.argv[1]), new_model()
untrained = weights(alone)
train(alone, slice(None))
assert (together - untrained).abs().max() > 0.01
torch.testing.assert_close(together, weights(alone), rtol=1e-4, atol=1e-5)
print(f"rank {RANK} matches the single process within {(together - weights(alone)).abs().max():.1e}")
dist.destroy_process_group()
