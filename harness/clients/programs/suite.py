"""A small suite for the pytest plugin."""

import array

from ringlab.pytest_plugin import requires_multi_pe, requires_torch


@requires_multi_pe
def test_the_ranks_are_joined(ringlab_world):
    total = array.array("i", [ringlab_world.rank + 1])
    ringlab_world.all_reduce(total)
    assert total[0] == 3


@requires_torch
def test_tensors_are_buffers(ringlab_world):
    import torch

    total = torch.full((5,), ringlab_world.rank + 1, dtype=torch.bfloat16)
    ringlab_world.all_reduce(total)
    assert total.tolist() == [3] * 5
