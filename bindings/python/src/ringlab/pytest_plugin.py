"""`pytest --ringlab`: one suite on every rank, initialised once and kept in step.

Without that option, or `ringlab = true` in the project's settings, it does nothing.
"""

import contextlib
import importlib.util
import os
import sys
from collections.abc import Generator
from typing import Any

import pytest

import ringlab
from ringlab import _communicator
from ringlab._front_end import front_end
from ringlab._lockstep import Lockstep, OutOfStep

_MARKERS = {
    "requires_torch": "requires_torch: skip unless torch is installed",
    "requires_multi_pe": "requires_multi_pe(ranks=2): skip unless the job has at least this many ranks",
}
_PATHS: dict[str, tuple[Any, Any]] = {
    "torch": (ringlab.init_with_torch, ringlab.finalize_with_torch),
    "mpi4py": (ringlab.init_with_mpi, ringlab.finalize_with_mpi),
    "bare": (ringlab.init, ringlab.finalize),
}
_OPT_OUTS = ("RINGLAB_USE_TORCH_INIT", "ROCSHMEM_USE_TORCH_INIT")
_RUN = "ringlab-run"
#: The kinds of finding that fail the test in which they are made.
_FAILING_KINDS = ("deadlock:", "race:", "unfinished:")

requires_torch: pytest.MarkDecorator
requires_multi_pe: pytest.MarkDecorator


def __getattr__(name: str) -> pytest.MarkDecorator:
    # Made on demand: pytest warns of a marker that is named before it is registered.
    if name in _MARKERS:
        marker: pytest.MarkDecorator = getattr(pytest.mark, name)
        return marker
    raise AttributeError(name)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("ringlab")
    purpose = "initialise ringlab once, and keep the launcher's ranks on the same test"
    group.addoption("--ringlab", action="store_true", help=purpose)
    parser.addini("ringlab", purpose, type="bool", default=False)
    group.addoption(
        "--ringlab-patience",
        type=float,
        default=60.0,
        metavar="SECONDS",
        help="how long a rank that failed or skipped waits for the others before it ends the run (default: 60)",
    )


def pytest_configure(config: pytest.Config) -> None:
    if not (config.getoption("ringlab") or config.getini("ringlab")):
        return
    patience = config.getoption("ringlab_patience")
    if not 0 < patience <= 1e9:
        raise pytest.UsageError(f"--ringlab-patience={patience:g}: it must be above 0 and at most 1e9 seconds")
    for line in _MARKERS.values():
        config.addinivalue_line("markers", line)
    config.pluginmanager.register(_Run(patience), _RUN)


@pytest.fixture(scope="session")
def ringlab_world(request: pytest.FixtureRequest) -> ringlab.Communicator:
    """The communicator of all ranks."""
    if not request.config.pluginmanager.has_plugin(_RUN):
        pytest.fail("ringlab_world needs `--ringlab`, or `ringlab = true` in pytest's settings", pytrace=False)
    return ringlab.world()


def _is_installed(package: str) -> bool:
    return importlib.util.find_spec(package) is not None


def _choose_path(launch: ringlab.Launch) -> str:
    opt_out = next(filter(None, (os.environ.get(name, "").strip().lower() for name in _OPT_OUTS)), "")
    if _is_installed("torch") and not (launch.under_mpirun and opt_out in ("0", "false", "no", "off")):
        return "torch"
    return "mpi4py" if launch.under_mpirun and _is_installed("mpi4py") else "bare"


class _Run:
    """The hooks of a run that has asked for ringlab."""

    def __init__(self, patience_seconds: float) -> None:
        self._patience_seconds = patience_seconds
        self._path = "bare"
        self._header = "not initialised"
        #: Present once init has finished, and for as long as the ranks are in step.
        self._lockstep: Lockstep | None = None
        #: Why no more tests can run.
        self._failure: str | None = None
        self._not_everywhere: dict[str, int] = {}
        #: The findings that failed no test.
        self._warnings: list[str] = []

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self) -> None:
        try:
            launch = ringlab.detect_launch()
            self._path = _choose_path(launch)
            self._lockstep = Lockstep(_PATHS[self._path][0](), self._patience_seconds)
            front_end().keep_going()
            self._header = f"{launch}, {self._path} init"
        except Exception as error:
            # Collection goes on, as its errors are often the cause and must be seen.
            self._failure = f"init failed: {type(error).__name__}: {error}"

    def pytest_report_header(self) -> str:
        return f"ringlab: {self._header}"

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_finish(self, session: pytest.Session) -> None:
        broken = session.testsfailed > 0
        answers = self._meet("the end of collection", [broken, [item.nodeid for item in session.items]], broken)
        if answers is None:
            return
        for rank, (their_errors, nodeids) in reversed(list(enumerate(answers))):
            if their_errors and not session.config.getoption("continue_on_collection_errors"):
                self._failure = f"rank {rank} had errors during collection"
            self._not_everywhere |= dict.fromkeys({item.nodeid for item in session.items}.difference(nodeids), rank)
        # Shuffling plugins and sets of parameters order tests differently in each process.
        order = {nodeid: index for index, nodeid in enumerate(answers[0][1])}
        shared = [item for item in session.items if item.nodeid not in self._not_everywhere]
        shared.sort(key=lambda item: order[item.nodeid])
        session.items[:] = [item for item in session.items if item.nodeid in self._not_everywhere] + shared

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool | None:
        stops_anyway = session.testsfailed and not session.config.getoption("continue_on_collection_errors")
        return True if self._failure and not stops_anyway else None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        if item.nodeid in self._not_everywhere:
            pytest.skip(f"rank {self._not_everywhere[item.nodeid]} did not collect this test")
        if item.get_closest_marker("requires_torch") and not _is_installed("torch"):
            pytest.skip("needs torch")
        for marker in item.iter_markers("requires_multi_pe"):
            ranks = marker.args[0] if marker.args else marker.kwargs.get("ranks", 2)
            if ringlab.world().size < ranks:
                pytest.skip(f"needs {ranks} ranks, and the job has {ringlab.world().size}")

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Generator[None, Any, None]:
        report: pytest.TestReport = (yield).get_result()
        if self._lockstep is not None:
            self._add_findings(report, item)
        if item.nodeid in self._not_everywhere:
            return
        # An error from the library may only be an echo: the result of a failure or skip on another rank.
        echo = report.failed and call.excinfo is not None and call.excinfo.errisinstance(ringlab.NCCLError)
        place = f"the {report.when} of {item.nodeid}"
        answers = self._meet(place, ["echo" if echo else report.outcome, _reason(report, call)], not report.passed)
        if answers is None:
            item.session.shouldfail = f"ringlab: {self._failure}"
            if report.when == "setup" and report.passed:
                _override(report, item, "failed", item.session.shouldfail)
            return
        _follow_others(report, item, answers, echo)
        outcomes = {outcome for outcome, _ in answers}
        assert self._lockstep is not None
        if self._lockstep.any_world_broken or outcomes not in ({"passed"}, {"skipped"}):
            try:
                self._lockstep.renew_world()
            except OutOfStep as error:
                self._give_up(error)
                item.session.shouldfail = f"ringlab: {error}"

    @pytest.hookimpl(trylast=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        interrupted = session.exitstatus == pytest.ExitCode.INTERRUPTED and not self._failure
        if interrupted and self._lockstep is not None:
            self._give_up(None)
        elif self._meet("the end of the run", None, True) is not None:
            assert self._lockstep is not None
            if self._lockstep.any_world_broken:
                ringlab.world().abort()
            self._lockstep.close()
            _PATHS[self._path][1]()
        if self._failure and session.exitstatus in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: Any) -> None:
        for line in self._warnings:
            terminalreporter.write_line(f"ringlab: {line}", yellow=True)
        if self._failure:
            terminalreporter.write_line(f"ringlab: {self._failure}", red=True)

    def _add_findings(self, report: pytest.TestReport, item: pytest.Item) -> None:
        if ownership := sys.modules.get("ringlab.torch_backend._ownership"):
            ownership.report_changes()
        findings = front_end().take_findings().decode(errors="replace").splitlines()
        failing = [line for line in findings if line.startswith(_FAILING_KINDS)]
        self._warnings += [f"{line} (in {item.nodeid})" for line in findings if line not in failing]
        if failing and not report.failed:
            _override(report, item, "failed", "\n".join(f"ringlab: {line}" for line in failing))

    def _meet(self, place: str, payload: Any, may_block_others: bool) -> list[Any] | None:
        if self._lockstep is None:
            return None
        try:
            return self._lockstep.meet(place, payload, may_block_others=may_block_others)
        except OutOfStep as error:
            self._give_up(error)
            return None

    def _give_up(self, error: OutOfStep | None) -> None:
        """Leaves without waiting for any rank."""
        self._lockstep = None
        self._failure = self._failure or (None if error is None else str(error))
        for communicator in set(_communicator.live):
            communicator.abort()
        ringlab.finalize()
        if self._path == "mpi4py":
            # At exit mpi4py would wait in MPI_Finalize for ranks that are stuck.
            importlib.import_module("mpi4py.run").set_abort_status(1)


def _reason(report: pytest.TestReport, call: pytest.CallInfo[None]) -> str:
    text = call.excinfo.exconly() if call.excinfo else str(report.longrepr or "")
    return text.partition("\n")[0].removeprefix("Skipped: ")[:500]


def _follow_others(report: pytest.TestReport, item: pytest.Item, answers: list[Any], echo: bool) -> None:
    """Makes a failure count on every rank, so that `-x` and exit statuses agree, and passes a skip on."""
    firsts = {outcome: (rank, reason) for rank, (outcome, reason) in reversed(list(enumerate(answers)))}
    culprit = firsts.get("failed") or (None if "skipped" in firsts else firsts.get("echo"))
    if culprit is not None:
        if not report.failed or (echo and "failed" in firsts):
            _override(report, item, "failed", "rank {} failed: {}".format(*culprit))
    elif "skipped" in firsts and (echo or (report.passed and report.when == "setup")):
        _override(report, item, "skipped", "rank {} skipped: {}".format(*firsts["skipped"]))


def _override(report: pytest.TestReport, item: pytest.Item, outcome: Any, message: str) -> None:
    report.outcome = outcome
    report.longrepr = message if outcome == "failed" else (str(item.path), (item.location[1] or 0) + 1, message)
    with contextlib.suppress(AttributeError):
        del report.wasxfail
