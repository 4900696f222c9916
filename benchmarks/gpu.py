"""Times all-reduce among processes that share one NVIDIA GPU: ringlab, NCCL and Gloo in turn, through PyTorch.

Every result is checked. All traffic stays on loopback. It prints a Markdown table of medians and ratios.
"""

import argparse
import json
import os
import socket
import statistics
import subprocess
import sys
import time

SIZES = {"8 B": 8, "4 KiB": 4 << 10, "256 KiB": 256 << 10}
SIZES |= {f"{count} MiB": count << 20 for count in (1, 2, 3, 4, 8, 64)}
PEERS = {"nccl": "NCCL", "gloo": "Gloo"}
WARM_UP_CALLS, CALLS = 3, 15
JOB_SECONDS = 180


def be_rank(backend: str) -> None:
    """Rank 0 prints, for each size, the slowest rank's median time from a call until the GPU is idle."""
    import torch
    import torch.distributed as dist

    torch.cuda.set_device(0)
    dist.init_process_group(backend)
    rank, ranks = dist.get_rank(), dist.get_world_size()
    medians = []
    for size in SIZES.values():
        pattern = (torch.arange(size // 4, device="cuda") % 1021).float()
        # Nothing but the collective runs between calls, as any other kernel would take time slices of its own.
        buffers = [pattern + rank for _ in range(WARM_UP_CALLS + CALLS)]
        torch.cuda.synchronize()
        times = []
        for data in buffers:
            start = time.perf_counter()
            dist.all_reduce(data)
            torch.cuda.synchronize()
            times.append(time.perf_counter() - start)
        right = pattern * ranks + ranks * (ranks - 1) // 2
        if not all(torch.equal(data, right) for data in buffers):
            sys.exit(f"{backend} gave a wrong sum of {size} bytes")
        medians.append(statistics.median(times[WARM_UP_CALLS:]) * 1e6)
    slowest = torch.tensor(medians, device="cuda")
    dist.all_reduce(slowest, dist.ReduceOp.MAX)
    if rank == 0:
        print(json.dumps({"gpu": torch.cuda.get_device_name(), "times_us": slowest.tolist()}), flush=True)
    dist.destroy_process_group()


def measure(contender: str, ranks: int, ringlab: str) -> tuple[str, list[float]]:
    """Gives the GPU's name and a time for each size."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    common = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port), "WORLD_SIZE": str(ranks), "OMP_NUM_THREADS": "1"}
    common |= {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo", "NCCL_IB_DISABLE": "1"}
    command = [ringlab, "run", "--"] if contender == "ringlab" else []
    command += [sys.executable, __file__, "--as-rank", "gloo" if contender == "gloo" else "nccl"]
    processes = []
    for rank in range(ranks):
        # NCCL refuses two ranks of one host on one GPU.
        own = {"RANK": str(rank)} | ({"NCCL_HOSTID": f"host{rank}"} if contender == "nccl" else {})
        processes.append(subprocess.Popen(command, env=os.environ | common | own, stdout=subprocess.PIPE))
    try:
        outputs = [process.communicate(timeout=JOB_SECONDS)[0] for process in processes]
    finally:
        for process in processes:
            process.kill()
    if any(process.returncode for process in processes):
        sys.exit(f"{contender} failed with {ranks} ranks")
    report = json.loads(next(line for line in outputs[0].splitlines() if line.startswith(b"{")))
    return report["gpu"], report["times_us"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, nargs="+", default=[2, 4, 8])
    parser.add_argument("--peers", choices=PEERS, nargs="+", default=list(PEERS))
    parser.add_argument("--rounds", type=int, default=3, help="how often each contender takes its turn")
    parser.add_argument("--ringlab", default="ringlab", help="the command")
    parser.add_argument("--as-rank", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.as_rank:
        be_rank(args.as_rank)
        return
    if min(args.rounds, *args.ranks) < 1:
        parser.error("--ranks and --rounds must be at least 1")
    contenders, names = ["ringlab", *args.peers], [PEERS[peer] for peer in args.peers]
    columns = ["Ranks", "Size", *(f"{it} (µs)" for it in ["ringlab", *names]), *(f"{it} / ringlab" for it in names)]
    print(f"| {' | '.join(columns)} |\n{'|---' * len(columns)}|")
    for ranks in args.ranks:
        rounds = [[measure(contender, ranks, args.ringlab) for contender in contenders] for _ in range(args.rounds)]
        for index, size in enumerate(SIZES):
            by_contender = zip(*rounds, strict=True)
            medians = [statistics.median(times[index] for _, times in turns) for turns in by_contender]
            cells = [f"{median:,.0f}" for median in medians] + [f"{peer / medians[0]:.1f}" for peer in medians[1:]]
            print(f"| {ranks} | {size} | {' | '.join(cells)} |", flush=True)
    print(f"\nOn one {rounds[0][0][0]}.")


if __name__ == "__main__":
    main()
