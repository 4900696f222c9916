"""The `ringlab_lab` fixture, which gives a test a lab of its own.

Turn it on with `-p ringlab.lab_plugin`. It then loads the fake ROCm in place of any real one, before the tests import
anything.
"""

from collections.abc import Generator, Iterator
from typing import Any

import pytest

from ringlab import lab

_MARKER = "ringlab_machine"
_WAS_SKIPPED = pytest.StashKey[bool]()

lab.load()


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{_MARKER}(machine, seed=0, yaml=None): the machine of the test's ringlab_lab")


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item: pytest.Item) -> Generator[None, Any, None]:
    if (yield).get_result().skipped:
        item.stash[_WAS_SKIPPED] = True


@pytest.fixture
def ringlab_lab(request: pytest.FixtureRequest) -> Iterator[lab.Lab]:
    """An open lab. A leak, a misuse or a fault that never fired is an error of the test that used it.

    The machine is the fixture's indirect parameter, or else that of the marker `ringlab_machine`.
    """
    marker = request.node.get_closest_marker(_MARKER)
    arguments, options = (marker.args, marker.kwargs) if marker else ((), {})
    opened = lab.Lab(request.param, **options) if hasattr(request, "param") else lab.Lab(*arguments, **options)
    yield opened
    findings = opened.close()
    if request.node.stash.get(_WAS_SKIPPED, False):
        # A test that was skipped has not reached its faults.
        findings = [finding for finding in findings if not finding.startswith("unfired: ")]
    if findings:
        pytest.fail(str(lab.Findings(findings)), pytrace=False)
