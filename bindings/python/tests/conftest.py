import os
import re
import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor

import pytest

import ringlab

OUTSIDE = re.compile(r"(LOCAL_|NODE_|GROUP_)?(RANK|WORLD_SIZE)$|(MASTER|TORCHELASTIC|OMPI|PMIX?|SLURM|NCCL|ROCM|HIP)_")


@pytest.fixture(autouse=True)
def _clean_environment(monkeypatch):
    for name in filter(OUTSIDE.match, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("RINGLAB_TIMEOUT", "60")
    monkeypatch.setenv("RINGLAB_GPU_RUNTIME", "none")


@pytest.fixture
def on_ranks():
    """Runs a function of a communicator on ranks that are threads, and gives their results."""

    def run(size, body):
        meeting = ringlab.unique_id()

        def main(rank):
            with ringlab.Communicator(meeting, rank, size) as comm:
                return body(comm)

        with ThreadPoolExecutor(size) as pool:
            return list(pool.map(main, range(size)))

    return run


@pytest.fixture
def start(tmp_path):
    """Starts a Python process with more variables. Any that outlives the test is killed."""
    started = []

    def start(*arguments, code=None, **variables):
        if code is not None:
            arguments = ("-c", textwrap.dedent(code), *arguments)
        environment = os.environ | {name: str(value) for name, value in variables.items()}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
        command = [sys.executable, "-u", *arguments]
        started.append(subprocess.Popen(command, env=environment, cwd=tmp_path, text=True, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


@pytest.fixture
def python(start):
    """Runs code that must succeed in a new process, and gives what it printed."""

    def run(code, **variables):
        process = start(code=code, **variables)
        output, _ = process.communicate(timeout=90)
        assert process.returncode == 0, output
        return output.strip()

    return run


@pytest.fixture
def job(start):
    """Runs two ranks as torchrun would, and gives the exit status and output of each."""

    def run(*arguments, code=None, **variables):
        ranks = [start(*arguments, code=code, RANK=rank, WORLD_SIZE=2, **variables) for rank in range(2)]
        outputs = [process.communicate(timeout=50)[0] for process in ranks]
        return [(process.returncode, output) for process, output in zip(ranks, outputs, strict=True)]

    return run


@pytest.fixture
def compile_library(tmp_path):
    def compile_library(name, source):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", path], input=source, text=True, check=True)
        return path

    return compile_library
