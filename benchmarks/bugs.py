"""Measures how soon `ringlab sim random` finds each bug in `bugs/`, in a copy of the tree with that one patch."""

import argparse
import filecmp
import json
import math
import os
import random
import shutil
import subprocess
import time
from pathlib import Path
from statistics import median

ROOT = Path(__file__).resolve().parent.parent
# Many small code units let a patch rebuild little.
QUICK_REBUILDS = {"CARGO_INCREMENTAL": "1", "CARGO_PROFILE_RELEASE_CODEGEN_UNITS": "256"}


class Copy:
    """The tracked files, in a folder with a build of its own."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.files = subprocess.check_output(["git", "ls-files", "-z"], cwd=ROOT, text=True).split("\0")[:-1]

    def build(self, patch: Path) -> Path:
        for name in self.files:
            source, copy = ROOT / name, self.folder / name
            if source.is_file() and not (copy.exists() and filecmp.cmp(source, copy, shallow=False)):
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, copy)
        subprocess.run(["patch", "--quiet", "--no-backup-if-mismatch", "-p1", "-i", patch], cwd=self.folder, check=True)
        variables = os.environ | QUICK_REBUILDS | {"CARGO_TARGET_DIR": "target", "RUSTFLAGS": "-Awarnings"}
        command = ["cargo", "build", "--quiet", "--release", "--locked", "--bin", "ringlab"]
        subprocess.run(command, cwd=self.folder, env=variables, check=True)
        return self.folder / "target/release/ringlab"


def search(ringlab: Path, limit: int) -> tuple[float, float, set[str]]:
    """The seconds and the runs until a campaign from a fresh seed reports a failure, and the symptoms."""
    options = ["--seed", str(random.getrandbits(48)), "--duration", f"{limit}s", "--fail-fast", "--json"]
    start = time.monotonic()
    campaign = subprocess.run([ringlab, "sim", "random", *options], stdout=subprocess.PIPE, check=False)
    seconds = time.monotonic() - start
    # The core runs in the simulator's process, so a bug that damages memory may end that.
    if campaign.returncode < 0:
        return seconds, math.inf, {"a crash"}
    summary = json.loads(campaign.stdout)
    return (math.inf, math.inf, set()) if summary["ok"] else (seconds, summary["runs"], set(summary["symptoms"]))


def row(name: str, ringlab: Path, tries: int, limit: int) -> str:
    results: list[tuple[float, float, set[str]]] = []
    for _ in range(tries):
        results.append(search(ringlab, limit))
        if 2 * sum(seconds == math.inf for seconds, _, _ in results) >= tries:
            return f"| {name} | over {limit} | | |"
    seconds, runs, symptoms = zip(*results, strict=True)
    return f"| {name} | {median(seconds):.1f} | {median(runs):,.0f} | {'; '.join(sorted(set().union(*symptoms)))} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=[""], help="only the bugs with one of these in their names")
    parser.add_argument("--tries", type=int, default=5, help="how many campaigns look for each bug")
    parser.add_argument("--limit", type=int, default=60, help="the seconds that one campaign may take")
    parser.add_argument("--out", type=Path, default=ROOT / "target/benchmark/bugs", help="the folder for the copy")
    args = parser.parse_args()
    patches = [it for it in sorted(ROOT.glob("benchmarks/bugs/*.patch")) if any(name in it.stem for name in args.names)]
    if not patches:
        parser.error("no bug has such a name")
    copy = Copy(args.out.resolve())
    print("| Bug | Seconds | Runs | Symptoms |\n| --- | --- | --- | --- |", flush=True)
    for patch in patches:
        print(row(patch.stem, copy.build(patch), args.tries, args.limit), flush=True)


if __name__ == "__main__":
    main()
