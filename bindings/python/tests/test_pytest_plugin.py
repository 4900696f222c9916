import re
import textwrap

import pytest

PYTEST = ("-m", "pytest", "-p", "no:cacheprovider", "--strict-markers", "-rA")
PRELUDE = """
import os, time, pytest, ringlab
RANK = int(os.environ.get("RANK", 0))

@pytest.fixture(scope="session")
def world(ringlab_world):
    return ringlab_world
"""
SUM = """
def test_sum(world):
    total = bytearray([RANK + 1])
    world.all_reduce(total)
    assert total[0] == 3
"""


@pytest.fixture
def suite(tmp_path):
    def write(source):
        (tmp_path / "pytest.ini").write_text("[pytest]\n")
        (tmp_path / "test_it.py").write_text(PRELUDE + textwrap.dedent(source))

    # A module that is None cannot be found, so the bare path is taken whatever is installed.
    (tmp_path / "conftest.py").write_text("import sys\nsys.modules.update(torch=None, mpi4py=None)\n")
    return write


def alone(start, *options, **variables):
    process = start(*PYTEST, *options, **variables)
    output, _ = process.communicate(timeout=50)
    return process.returncode, output


def counts(output):
    return re.findall(r"^=+ (.*) in [\d.]+s", output, re.MULTILINE)[-1]


def test_it_does_nothing_in_a_project_that_does_not_ask(suite, start):
    suite("""
        def test_untouched(request):
            assert not ringlab.is_initialized()
            assert "libnccl" not in open("/proc/self/maps").read()
            assert not any("requires_" in line for line in request.config.getini("markers"))
        def test_fixture(world): pass
    """)
    _, output = alone(start, RANK=1, WORLD_SIZE=2)
    assert counts(output) == "1 passed, 1 error", output
    assert "ringlab_world needs `--ringlab`" in output
    assert "ringlab: " not in output


def test_a_project_can_ask_in_its_settings_and_markers_skip_with_reasons(suite, start, tmp_path):
    suite("""
        from ringlab.pytest_plugin import requires_multi_pe, requires_torch
        @requires_multi_pe
        def test_two(): pass
        @pytest.mark.requires_multi_pe(1)
        def test_one(world): assert world.size == 1
        @requires_torch
        def test_torch(): pass
    """)
    (tmp_path / "pytest.ini").write_text("[pytest]\nringlab = true\n")
    status, output = alone(start)
    assert (status, counts(output)) == (0, "1 passed, 2 skipped"), output
    for text in ["ringlab: rank 0 of 1 (no launcher), bare init", "needs 2 ranks, and the job has 1", "needs torch"]:
        assert text in output


def test_one_communicator_serves_the_whole_run_and_is_closed_at_its_end(suite, job):
    suite(f"""{SUM}
import atexit
HANDLE = ringlab.world().handle
atexit.register(lambda world=ringlab.world(): print("closed:", world.closed))
@pytest.mark.requires_multi_pe(ranks=3)
def test_three(): pass
def test_same(world): assert world.handle == HANDLE
""")
    for status, output in job(*PYTEST, "--ringlab"):
        assert (status, counts(output)) == (0, "2 passed, 1 skipped"), output
        assert output.endswith("closed: True\n")


def test_a_rank_that_fails_alone_fails_the_test_everywhere_and_the_run_goes_on(suite, job):
    suite(f"""
def test_body(world):
    assert RANK == 0, "in the body"
    world.barrier()
def test_split(world):
    part = world.split(0)
    assert RANK == 0, "after a split"
    part.recv(bytearray(1), 1)
def test_unreceived_message(world):
    assert RANK == 0, "before a receive"
    world.send(b"stale", 1)
@pytest.fixture
def fragile():
    assert RANK == 0, "in a fixture"
def test_fixture(fragile, world):
    world.barrier()
def test_fresh_message(world):
    text = bytearray(b"fresh" if RANK == 0 else 5)
    (world.recv if RANK else world.send)(text, 1 - RANK)
    assert text == b"fresh"
{SUM}""")
    results = job(*PYTEST, "--ringlab")
    for status, output in results:
        assert (status, counts(output)) == (1, "3 failed, 2 passed, 1 error"), output
    for cause in ["in the body", "after a split", "before a receive", "in a fixture"]:
        assert f"rank 1 failed: AssertionError: {cause}" in results[0][1]


def test_a_rank_that_skips_alone_is_followed(suite, job):
    suite(f"""
@pytest.mark.skipif(RANK == 1, reason="by marker")
def test_marker(world): world.barrier()
def test_body(world):
    if RANK == 1: pytest.skip("in the body")
    world.barrier()
def test_local_work():
    if RANK == 1: pytest.skip("rank 0's job")
if RANK == 0:
    def test_only_here(world): world.barrier()
@pytest.mark.parametrize("root", [RANK, 1 - RANK])
def test_order(world, root): world.broadcast(bytearray(1), root=root)
def test_closing_the_world(world):
    if RANK == 1: world.close()
{SUM}""")
    (first_status, first), (second_status, second) = job(*PYTEST, "--ringlab")
    assert (first_status, counts(first)) == (0, "5 passed, 3 skipped"), first
    assert (second_status, counts(second)) == (0, "4 passed, 3 skipped"), second
    for reason in ["rank 1 skipped: by marker", "rank 1 skipped: in the body", "rank 1 did not collect this test"]:
        assert reason in first


def test_stopping_at_the_first_failure_stops_every_rank(suite, job):
    suite(f"def test_first(): assert RANK == 0\n{SUM}")
    for status, output in job(*PYTEST, "--ringlab", "-x"):
        assert (status, counts(output)) == (1, "1 failed"), output
        assert "is at" not in output


@pytest.mark.parametrize("leave", ["os._exit(3)", "pytest.exit('enough', 3)", "raise KeyboardInterrupt"])
def test_a_rank_that_leaves_ends_the_others_run_and_is_named(suite, job, leave):
    suite(f"def test_leaving():\n    if RANK == 1: {leave}\n{SUM}")
    (status, output), (leavers_status, _) = job(*PYTEST, "--ringlab")
    assert (status, bool(leavers_status)) == (1, True), output
    assert re.search("^ringlab: .*rank 1", output, re.MULTILINE), output
    assert "test_sum" not in output


def test_a_rank_in_trouble_waits_only_so_long_for_one_that_no_abort_can_free(suite, start):
    suite("def test_it():\n    assert RANK == 0\n    time.sleep(600)")
    start(*PYTEST, "--ringlab", RANK=0, WORLD_SIZE=2)
    status, output = alone(start, "--ringlab", "--ringlab-patience=0.2", RANK=1, WORLD_SIZE=2)
    assert status == 1
    assert "did not reach the call of test_it.py::test_it within --ringlab-patience=0.2 s" in output


def test_a_collection_error_on_one_rank_is_shown_there_and_stops_the_others(suite, job):
    suite(f"if RANK == 1: import absent_module\n{SUM}")
    (first_status, first), (second_status, second) = job(*PYTEST, "--ringlab")
    assert (first_status, counts(first), second_status) == (1, "no tests ran", 2), first + second
    assert "ringlab: rank 1 had errors during collection" in first
    assert "No module named 'absent_module'" in second


@pytest.mark.parametrize(("source", "expected"), [("import absent_module", 2), (SUM, 1)], ids=["error", "clean"])
def test_a_failed_init_is_reported_and_hides_no_collection_error(suite, start, source, expected):
    suite(source)
    status, output = alone(start, "--ringlab", NCCL_LIBRARY="/absent.so")
    assert status == expected, output
    assert "ringlab: init failed: NotSupportedError: cannot load NCCL_LIBRARY=/absent.so" in output
    assert ("No module named 'absent_module'" in output) == (expected == 2)
    assert "INTERNALERROR" not in output


def test_a_deadlock_fails_its_own_test_and_no_later_one(suite, job):
    suite(f"""
def test_deadlock(world): world.recv(bytearray(1), 1 - RANK)
def test_long_wait(world):
    time.sleep(1.5 * RANK)
    world.barrier()
{SUM}""")
    for status, output in job(*PYTEST, "--ringlab"):
        assert (status, counts(output)) == (1, "1 failed, 2 passed"), output
        assert re.search(r'deadlock: rank 0 at test_it.py:\d+ in recv on communicator "world" waits for rank 1', output)
