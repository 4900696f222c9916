"""Measures one-sided calls on one host, with checks off. It needs Open MPI's `oshcc`.

python3 benchmarks/one_sided.py target/release/ringlab
"""

import ctypes
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import median

SOURCE = str(Path(__file__).with_suffix(".c"))
MIB, SAMPLES, BATCH, ROUNDS = 1 << 20, 101, 20, 5
SIZES = [8, 4096, 65536, MIB]
VARIABLES = {"NCCL_SOCKET_IFNAME": "lo", "RINGLAB_CHECKS": "off", "UCX_TLS": "self,sm"}
OSHRUN = "oshrun --allow-run-as-root --oversubscribe --bind-to none --mca osc ^rdma --mca btl self,vader"
OSHRUN += " --mca oob_tcp_if_include lo -n 2"


def put_and_quiet() -> None:
    """One PE of what the C program does with OpenSHMEM."""
    import rocshmem4py as shmem

    def sample() -> float:
        start = time.perf_counter()
        for _ in range(BATCH):
            shmem.rocshmem_putmem(inbox, source, MIB, 1)
            shmem.rocshmem_quiet()
        return (time.perf_counter() - start) * 1e6 / BATCH

    shmem.rocshmem_init()
    pe, source, inbox = shmem.rocshmem_my_pe(), shmem.rocshmem_malloc(MIB), shmem.rocshmem_malloc(MIB)
    ctypes.memset(source, pe + 1, MIB)
    shmem.rocshmem_barrier_all()
    if pe == 0:
        print(median(sample() for _ in range(SAMPLES)))
    shmem.rocshmem_barrier_all()
    if pe == 1 and ctypes.string_at(inbox, MIB) != b"\1" * MIB:
        sys.exit("the data is wrong")
    shmem.rocshmem_finalize()


def output(*command: str) -> str:
    environment = os.environ | VARIABLES
    return subprocess.run(command, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=120).stdout


def numbers(*command: str) -> list[float]:
    return [float(word) for word in output(*command).replace("[rank 0]", "").split()]


def compare(ringlab: str, folder: str) -> None:
    ours, peer, run = f"{folder}/ours", f"{folder}/peer", [ringlab, "run", "-n", "2", "--"]
    libs, include = output(ringlab, "libs").strip(), output(ringlab, "libs", "--include").strip()
    output("cc", "-O2", SOURCE, f"-I{include}", f"-L{libs}", "-lnccl", "-o", ours)
    output("oshcc", "-O2", "-DUSE_SHMEM", SOURCE, "-o", peer)
    commands = [*run, sys.executable, __file__], [*OSHRUN.split(), peer], [*run, ours, *map(str, SIZES)]
    rounds = [[time for command in commands for time in numbers(*command)] for _ in range(ROUNDS)]
    times = [median(column) for column in zip(*rounds, strict=True)]
    names = ["put and quiet of 1 MiB | OpenSHMEM", *(f"put and answer of {size} B | send, receive" for size in SIZES)]
    print("| Call | Beside | Its µs | The other's µs | Ratio |\n|---|---|---|---|---|")
    for name, own, other in zip(names, times[::2], times[1::2], strict=True):
        print(f"| {name} | {own:.2f} | {other:.2f} | {other / own:.2f} |")


if __name__ == "__main__" and len(sys.argv) == 1 and "RANK" in os.environ:
    put_and_quiet()
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        compare(sys.argv[1] if len(sys.argv) == 2 else sys.exit(__doc__), scratch)
