"""Measures ringlab beside Open MPI and Gloo, and the simulator alone. `scripts/benchmark` installs what this needs."""

import argparse
import os
import subprocess
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean, median

from matplotlib.figure import Figure

HERE = Path(__file__).parent
KIB, MIB = 1 << 10, 1 << 20
FINE_SIZES = [8, 100, KIB, 4 * KIB, 20_000, 64 * KIB, 256 * KIB, 1_000_000, 4 * MIB, 20_000_000, 64 * MIB]
SIZES = [8, 4 * KIB, 256 * KIB, 4 * MIB, 20_000_000]
OTHERS = ["all-gather", "reduce-scatter", "broadcast", "reduce", "all-to-all", "gather", "scatter", "send-recv"]
# Open MPI allocates in every large call. These keep the memory, which makes it up to half as fast again.
TUNED_MALLOC = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": "2000000000"}
SECONDS_MAX = 600


@dataclass(frozen=True)
class Case:
    collective: str
    ranks: int
    sockets: bool
    sizes: list[int]

    def __str__(self) -> str:
        return f"{self.collective}, {self.ranks} ranks, {'sockets' if self.sockets else 'shared memory'}"


@dataclass(frozen=True)
class Result:
    """Median microseconds for each size."""

    case: Case
    ours: list[float]
    peer: list[float]
    peer_name: str = "Open MPI"

    def ratios(self) -> list[float]:
        return [peer / ours for ours, peer in zip(self.ours, self.peer, strict=True)]


CASES = [
    Case("all-reduce", 2, False, FINE_SIZES),
    Case("all-reduce", 2, True, SIZES),
    Case("all-reduce", 4, False, SIZES),
    Case("all-reduce", 8, False, SIZES),
    Case("varied-all-reduce", 2, False, [100, 4 * KIB, 256 * KIB]),
    *(Case(collective, 2, False, SIZES) for collective in OTHERS),
]


class Contenders:
    """One program, built for each library."""

    def __init__(self, ringlab: str, folder: Path, seconds: float) -> None:
        self.ringlab, self.seconds = ringlab, seconds
        self.ours, self.peer = folder / "collectives-ringlab", folder / "collectives-mpi"
        libs, source = output([ringlab, "libs"]).strip(), str(HERE / "collectives.c")
        include = HERE.parent / "bindings/c/include"
        output(["cc", "-O2", source, f"-I{include}", f"-L{libs}", "-lnccl", "-o", str(self.ours)])
        output(["mpicc", "-O2", "-DUSE_MPI", source, "-o", str(self.peer)])

    def run_ours(self, case: Case) -> list[list[float]]:
        launcher = [self.ringlab, "run", "-n", str(case.ranks), "--", str(self.ours)]
        return self.rows(launcher, case, {"NCCL_SHM_DISABLE": str(int(case.sockets))})

    def run_peer(self, case: Case) -> list[list[float]]:
        launcher = ["mpirun", "--allow-run-as-root", "--oversubscribe", "--bind-to", "none", "-np", str(case.ranks)]
        transport = "self,tcp" if case.sockets else "self,vader"
        for name, value in {
            "pml": "ob1",
            "btl": transport,
            "btl_tcp_if_include": "lo",
            "oob_tcp_if_include": "lo",
        }.items():
            launcher += ["--mca", name, value]
        return self.rows([*launcher, str(self.peer)], case, {})

    def rows(self, launcher: list[str], case: Case, variables: dict[str, str]) -> list[list[float]]:
        """For each size, the microseconds and the KiB beyond the buffers."""
        command = [*launcher, case.collective, str(self.seconds), *map(str, case.sizes)]
        lines = output(command, {**TUNED_MALLOC, "NCCL_SOCKET_IFNAME": "lo", **variables}).splitlines()
        return [[float(word) for word in line.split()[-2:]] for line in lines]

    def compare(self, case: Case, rounds: int) -> Result:
        """Alternates the two, so that a noisy spell strikes both."""
        turns = [(self.run_ours(case), self.run_peer(case)) for _ in range(rounds)]
        ours, peer = (
            [median(turn[side][row][0] for turn in turns) for row in range(len(case.sizes))] for side in (0, 1)
        )
        return Result(case, ours, peer)


def output(command: list[str], variables: dict[str, str] | None = None) -> str:
    environment = os.environ | (variables or {})
    return subprocess.run(
        command, env=environment, stdout=subprocess.PIPE, text=True, check=True, timeout=SECONDS_MAX
    ).stdout


def size_name(size: int) -> str:
    return next(f"{size // unit:,} {name}" for unit, name in [(MIB, "MiB"), (KIB, "KiB"), (1, "B")] if size % unit == 0)


def table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def by_size(result: Result) -> str:
    columns = zip(result.case.sizes, result.ours, result.peer, result.ratios(), strict=True)
    rows = [[size_name(size), f"{ours:,.2f}", f"{peer:,.2f}", f"{ratio:.2f}"] for size, ours, peer, ratio in columns]
    return table([str(result.case), "ringlab (µs)", f"{result.peer_name} (µs)", "Ratio"], rows)


def summary(results: list[Result]) -> str:
    def row(result: Result) -> list[str]:
        ratios = result.ratios()
        worst, size = min(zip(ratios, result.case.sizes, strict=True))
        return [
            str(result.case),
            f"{geometric_mean(ratios):.2f}",
            f"{worst:.2f} at {size_name(size)}",
            f"{max(ratios):.2f}",
        ]

    return table(["Case", "Geometric mean", "Lowest", "Highest"], [row(result) for result in results])


def plot(results: list[Result], path: Path) -> None:
    figure = Figure(figsize=(10, 5), layout="constrained")
    axes = figure.subplots()
    for result in results:
        style = "o-" if result.case.collective == "all-reduce" else ".:"
        axes.loglog(result.case.sizes, result.ratios(), style, label=str(result.case), base=2)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="bytes in the largest buffer", ylabel="ringlab's speed ÷ Open MPI's")
    figure.legend(loc="outside right upper", fontsize="small")
    figure.savefig(path, metadata={"Date": None})


def bounds(contenders: Contenders) -> str:
    """How near the largest all-reduce comes to a plain copy, and what a rank's memory comes to."""
    size = FINE_SIZES[-1]
    reduce, copy = (
        contenders.run_ours(Case(name, ranks, False, [size]))[0][0]
        for name, ranks in [("all-reduce", 2), ("memcpy", 1)]
    )
    beyond = max(contenders.run_ours(Case(name, 8, False, [size]))[0][1] for name in ["all-reduce", "all-to-all"])
    rows = [
        [f"All-reduce of {size_name(size)} between 2 ranks, in times one `memcpy`", f"{reduce / copy:.2f}"],
        ["Peak memory of one of 8 ranks beyond its buffers, all-reduce or all-to-all", f"{beyond / KIB:.1f} MiB"],
    ]
    return table(["What", "Figure"], rows)


def torch_backend(ringlab: str, python: str) -> str:
    """The script alternates the two backends itself, and prints a line for each size between a header and a mean."""
    script = HERE.parent / "bindings/python/benchmarks/torch_vs_gloo.py"
    lines = output([ringlab, "run", "-n", "2", "--", python, str(script)]).splitlines()[1:-1]
    sizes, ours, gloo, _ = zip(*(map(float, line.split()[-4:]) for line in lines), strict=True)
    result = Result(Case("torch all-reduce", 2, False, [*map(int, sizes)]), [*ours], [*gloo], "Gloo")
    return f"{summary([result])}\n{by_size(result)}"


def simulator(ringlab: str) -> str:
    def row(line: str) -> list[str]:
        start = time.monotonic()
        process = subprocess.Popen([ringlab, *line.split()], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            raise SystemExit(f"ringlab {line} failed")
        return [f"`{line}`", f"{time.monotonic() - start:.1f}", f"{usage.ru_maxrss / KIB:,.0f}"]

    growth = [f"sim --nodes {nodes} --collective all-reduce --bytes 64K" for nodes in (16, 32, 64, 128, 160)]
    return table(
        ["Command", "Seconds", "Peak MiB"],
        [row(line) for line in ["sim", "sim --sweep", "sim random --seeds 1000", *growth]],
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ringlab", required=True, help="the command to measure")
    parser.add_argument("--out", type=Path, required=True, help="the folder for results.md and ratios.svg")
    parser.add_argument("--torch", help="a Python that has torch and the ringlab package; without it Gloo is left out")
    parser.add_argument(
        "--only", default="", help="only the cases with this in their name; or bounds, torch, simulator"
    )
    parser.add_argument("--rounds", type=int, default=9, help="how often each side runs each case")
    parser.add_argument("--seconds", type=float, default=0.1, help="how long one size is measured in one round")
    args = parser.parse_args()
    args.out.mkdir(parents=True, exist_ok=True)
    contenders = Contenders(args.ringlab, args.out, args.seconds)

    def show(text: str) -> str:
        print(text, flush=True)
        return text

    results, parts = [], []
    for case in (case for case in CASES if args.only in str(case)):
        results.append(contenders.compare(case, args.rounds))
        parts.append(show(by_size(results[-1])))
    if results:
        parts.insert(0, show(summary(results)))
        plot(results, args.out / "ratios.svg")
    if args.only in ("", "bounds"):
        parts.append(show(bounds(contenders)))
    if args.only in ("", "torch") and args.torch:
        parts.append(show(torch_backend(args.ringlab, args.torch)))
    if args.only in ("", "simulator"):
        parts.append(show(simulator(args.ringlab)))
    if not parts:
        parser.error(f"no case has {args.only!r} in its name")
    (args.out / "results.md").write_text("\n".join(parts), encoding="utf-8")


if __name__ == "__main__":
    main()
