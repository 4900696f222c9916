"""ringlab.shmem, as the programs of `shmem_programs.py` get it from `ringlab run`."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

PROGRAMS = Path(__file__).with_name("shmem_programs.py")
ON_FAKE_GPU = ("--machine", "mi300x-8")
SOUND = ["transfers", "atomics", "lock", "streams", "polled_flags", "refusals"]

#: Each planted bug, its finding, and words of that finding.
FINDINGS = [
    ("unequal_allocations", "mismatch", ["an allocation of 64 bytes", "an allocation of 128 bytes"]),
    ("past_the_block", "misuse", ["16 bytes at offset 0 passes the end of the block of 8 bytes"]),
    ("freed_block", "misuse", ["which was freed at", "in rocshmem_free"]),
    ("two_writers", "race", ["rank 0 at", "rank 1 at", "in rocshmem_putmem writes 8 bytes"]),
    ("two_writers_that_each_quiet", "race", ["rank 0's symmetric heap"]),
    ("sync_for_a_barrier", "race", ["rocshmem_putmem writes", "rocshmem_getmem reads"]),
    ("source_changed_early", "race", ["changed the source of its put at", "rocshmem_putmem_nbi"]),
    ("signal_that_never_comes", "deadlock", ["until a word that holds 1 is == 2", "rocshmem_barrier_all for rank 0"]),
]
STALE = ["missing_quiet", "missing_fence", "early_read_of_a_get"]
TWINS = [f"{name}+" for name in [*(name for name, *_ in FINDINGS), *STALE]]


def run(cases, *options, pes=2, **variables):
    """Gives the exit status, the findings and all that was printed."""
    environment = os.environ | variables | {"ON_HIP": "1" * ("--machine" in options)}
    if "--machine" in options:
        del environment["RINGLAB_GPU_RUNTIME"]
    command = ["ringlab", "run", "--json", "-n", str(pes), *options, "--", sys.executable, PROGRAMS, *cases]
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=120, check=False)
    return done.returncode, json.loads(done.stdout)["findings"], done.stderr


@pytest.mark.parametrize(
    ("cases", "options", "pes", "variables"),
    [
        ([*TWINS, "slow_sender"], (), 2, {}),
        ([], ("--nodes", "2"), 4, {}),
        ([*TWINS, "wait_on_one_stream_for_a_put_on_another"], ON_FAKE_GPU, 3, {}),
        (TWINS, (), 3, {"RINGLAB_CHECKS": "off"}),
        ([], ON_FAKE_GPU, 2, {"RINGLAB_CHECKS": "off", "RINGLAB_GPU_MODE": "staged"}),
    ],
)
def test_sound_programs_get_right_results_and_no_finding(cases, options, pes, variables):
    status, findings, output = run([*SOUND, *cases], "--strict", *options, pes=pes, **variables)
    assert (status, [finding for finding in findings if finding["kind"] != "stall"]) == (0, []), output
    assert output.count("is right") == pes


@pytest.mark.parametrize(
    ("case", "kind", "words", "options"), [*((*row, ()) for row in FINDINGS), (*FINDINGS[-1], ON_FAKE_GPU)]
)
def test_a_planted_bug_is_found_with_its_line(case, kind, words, options):
    status, findings, output = run([case], *options)
    messages = [finding["message"] for finding in findings if finding["kind"] == kind]
    assert status != 0, output
    assert messages, output
    assert all(word in message for message in messages for word in [*words, "shmem_programs.py:"]), output


@pytest.mark.parametrize("case", STALE)
def test_a_missing_quiet_or_fence_gives_a_stale_value(case):
    status, _, output = run([case])
    assert status != 0
    assert "AssertionError: stale: 0 is not 7" in output


def test_a_lost_pe_is_named():
    status, _, output = run(["lost_pe"], pes=3)
    assert status != 0
    assert "rank 1 died" in output


def test_the_real_package_is_not_shadowed_until_that_is_asked_for(python):
    code = """
        import importlib.util
        import ringlab.shmem
        print(importlib.util.find_spec("rocshmem4py"))
        import ringlab.shmem.offer, _rocshmem4py, rocshmem4py.interop.torch
        print(rocshmem4py is ringlab.shmem, _rocshmem4py.__name__, len(rocshmem4py._AMO_NAMES))
    """
    assert python(code).split() == ["None", "True", "_rocshmem4py", "69"]


def test_a_bad_heap_size_is_refused(start):
    process = start(code="import ringlab.shmem as shmem; shmem.rocshmem_init()", ROCSHMEM_HEAP_SIZE="lots")
    assert "ROCSHMEM_HEAP_SIZE=lots: it must be a positive number" in process.communicate(timeout=60)[0]
