"""Times all-reduce on the ringlab backend and on Gloo, in turn, and checks every result.

GLOO_SOCKET_IFNAME=lo ringlab run -n 2 -- python bindings/python/benchmarks/torch_vs_gloo.py
"""

import statistics
import time

import torch
import torch.distributed as dist

import ringlab

BYTES = (8, 256, 4 << 10, 40_000, 256 << 10, 4 << 20, 64 << 20)
ROUNDS = 5


def microseconds(group: dist.ProcessGroup, nbytes: int) -> float:
    """The median time of a call."""
    rank, size = dist.get_rank(), dist.get_world_size()
    tensor, times = torch.empty(nbytes // 4), []
    for _ in range(max(3, min(100, (64 << 20) // nbytes))):
        tensor.fill_(rank + 1)
        dist.barrier(group)
        start = time.perf_counter()
        dist.all_reduce(tensor, group=group)
        times.append(time.perf_counter() - start)
        assert tensor.min() == tensor.max() == size * (size + 1) // 2
    return statistics.median(times) * 1e6


def main() -> None:
    torch.set_num_threads(1)
    world = ringlab.init_with_torch(backend="ringlab")
    groups = (dist.group.WORLD, dist.new_group(backend="gloo"))
    lines, ratios = [f"{'bytes':>10} {'ringlab us':>11} {'gloo us':>11} {'ratio':>7}"], []
    for nbytes in BYTES:
        rounds = [[microseconds(group, nbytes) for group in groups] for _ in range(ROUNDS)]
        ours, gloo = map(statistics.median, zip(*rounds, strict=True))
        ratios.append(gloo / ours)
        lines.append(f"{nbytes:>10} {ours:>11.1f} {gloo:>11.1f} {gloo / ours:>7.1f}")
    if world.rank == 0:
        print(*lines, f"geometric mean of the ratios: {statistics.geometric_mean(ratios):.1f}", sep="\n")
    ringlab.finalize_with_torch()


if __name__ == "__main__":
    main()
