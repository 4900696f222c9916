"""Ordinary programs for four GPUs, which know nothing of ringlab. The argument chooses one."""

import copy
import os
import sys

GPUS = 4
STEPS = 6


def model_and_batches(device):
    import torch

    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(64, 2048), torch.nn.Tanh(), torch.nn.Linear(2048, 64))
    return model.to(device), torch.randn(STEPS, GPUS, 8, 64).to(device)


def train(model, batches, after_backward=lambda: None):
    import torch

    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in batches:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        after_backward()
        optimizer.step()


def assert_same(model, reference):
    import torch

    for ours, right in zip(model.parameters(), reference.parameters(), strict=True):
        torch.testing.assert_close(ours, right.to(ours.device), atol=1e-4, rtol=1e-3)


def distributed(rank, wrap):
    """Trains on the GPU of this rank, and compares the weights with those of one process."""
    import torch
    import torch.distributed as dist

    torch.cuda.set_device(rank)
    dist.init_process_group("nccl", rank=rank, world_size=GPUS)
    model, batches = model_and_batches(f"cuda:{rank}")
    reference = copy.deepcopy(model)
    train(reference, batches.flatten(1, 2))
    wrap(model, batches[:, rank])
    assert_same(model, reference)
    dist.destroy_process_group()


def ddp(model, batches):
    import torch

    train(torch.nn.parallel.DistributedDataParallel(model, device_ids=[batches.device]), batches)


def graph(model, batches):
    """One captured step, with large and small all-reduces, between plain calls."""
    import torch
    import torch.distributed as dist

    batch, captured, ranks = batches[0].clone(), torch.cuda.CUDAGraph(), torch.ones(1, device=batches.device)
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        copy.deepcopy(model)(batch).sum().backward()
        dist.all_reduce(ranks)
    torch.cuda.current_stream().wait_stream(side)
    with torch.cuda.graph(captured):
        model(batch).square().mean().backward()
        for weights in model.parameters():
            dist.all_reduce(weights.grad, dist.ReduceOp.AVG)
            weights.data.sub_(weights.grad, alpha=0.1)
    for data in batches:
        batch.copy_(data)
        captured.replay()
        dist.all_reduce(ranks)
    assert ranks.item() == GPUS ** (STEPS + 1)


def compiled(model, batches):
    """The collective is part of what torch.compile captures."""
    import torch
    import torch.distributed as dist
    from torch._dynamo.utils import counters
    from torch.distributed._functional_collectives import all_reduce

    mean = torch.compile(lambda values: all_reduce(values / GPUS, "sum", dist.group.WORLD) + 0, mode="reduce-overhead")

    def average():
        torch.compiler.cudagraph_mark_step_begin()
        for weights in model.parameters():
            weights.grad.copy_(mean(weights.grad.flatten()).view_as(weights))

    train(model, batches, average)
    assert not counters["inductor"]["cudagraph_skips"]


def spawn():
    import torch.multiprocessing

    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=os.environ.get("MASTER_PORT", "29577"))
    torch.multiprocessing.spawn(distributed, (ddp,), GPUS)


def data_parallel():
    """One process, whose threads use all the GPUs."""
    import torch

    model, batches = model_and_batches("cuda:0")
    reference = copy.deepcopy(model)
    train(reference, batches.flatten(1, 2))
    assert torch.cuda.device_count() == GPUS
    train(torch.nn.DataParallel(model), batches.flatten(1, 2))
    assert_same(model, reference)


def lightning():
    import lightning
    import torch

    class Module(lightning.LightningModule):
        def __init__(self, model):
            super().__init__()
            self.model = model

        def training_step(self, batch):
            assert self.device == torch.device("cuda", self.global_rank)
            return self.model(batch[self.global_rank]).square().mean()

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), lr=0.1)

    model, batches = model_and_batches("cpu")
    reference = copy.deepcopy(model)
    train(reference, batches.flatten(1, 2))
    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False}
    trainer = lightning.Trainer(accelerator="gpu", devices=GPUS, max_epochs=1, use_distributed_sampler=False, **quiet)
    trainer.fit(Module(model), torch.utils.data.DataLoader(batches, batch_size=None))
    assert trainer.world_size == GPUS
    assert_same(model, reference)


def psum():
    import jax
    import numpy

    assert [device.platform for device in jax.devices()] == ["gpu"] * GPUS
    total = jax.pmap(lambda values: jax.lax.psum(values, "devices"), axis_name="devices")
    for count in (3, 1_000_003):
        values = numpy.arange(GPUS * count, dtype=numpy.int32).reshape(GPUS, count)
        assert (numpy.asarray(total(values)) == values.sum(0)).all()


if __name__ == "__main__":
    if sys.argv[1] in ("ddp", "graph", "compiled"):
        distributed(int(os.environ["RANK"]), globals()[sys.argv[1]])
    else:
        globals()[sys.argv[1]]()
    print("the result is right")
