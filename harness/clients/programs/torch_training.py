"""Trains one model with DistributedDataParallel on the ringlab backend and on Gloo, and compares the weights."""

from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

import ringlab

launch = ringlab.detect_launch()


def train(backend: str, steps: int) -> torch.Tensor:
    # Nothing imports the backend: torch finds it by its entry point.
    meeting = Path(f"{backend}-{steps}").absolute().as_uri()
    dist.init_process_group(backend, init_method=meeting, rank=launch.rank, world_size=launch.size)
    assert dist.get_backend() == backend
    # Ranks start from different weights and see different data.
    torch.manual_seed(launch.rank)
    layers = nn.Sequential(nn.Linear(16, 256), nn.BatchNorm1d(256), nn.Tanh(), nn.Linear(256, 256), nn.Linear(256, 1))
    model = DistributedDataParallel(layers, bucket_cap_mb=0.05)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.005, momentum=0.9)
    for _ in range(steps):
        inputs = torch.randn(32, 16)
        optimizer.zero_grad()
        nn.functional.mse_loss(model(inputs), inputs.sum(1, keepdim=True)).backward()
        optimizer.step()
    weights = nn.utils.parameters_to_vector(model.parameters()).detach()
    everyones = [torch.empty_like(weights) for _ in range(launch.size)]
    dist.all_gather(everyones, weights)
    assert all(torch.equal(theirs, weights) for theirs in everyones)
    dist.destroy_process_group()
    return weights


untrained, ours, gloos = train("ringlab", 0), train("ringlab", 25), train("gloo", 25)
assert (ours - untrained).abs().max() > 0.01
torch.testing.assert_close(ours, gloos, rtol=1e-5, atol=1e-6)
print(f"rank {launch.rank} of {launch.size} is right; the weights differ by {(ours - gloos).abs().max():g} at most")
