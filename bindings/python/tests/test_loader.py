import ctypes.util
import subprocess

import pytest

VERSION = "from ringlab import bindings; print(bindings.get_version())"
ERROR = """
    from ringlab import bindings
    try:
        bindings.get_version()
    except bindings.NotSupportedError as error:
        print(error)
"""

pytestmark = pytest.mark.skipif(
    any(map(ctypes.util.find_library, ["rccl", "nccl"])), reason="a system library comes before those of the tests"
)


@pytest.fixture
def stub(compile_library):
    source = "int ncclGetUniqueId(void *id) { return 2; } int ncclGetVersion(int *v) { *v = %d; return 0; }"
    return lambda name, version: compile_library(name, source % version)


def test_each_place_is_searched_before_the_later_ones(stub, python):
    places = {
        "LD_PRELOAD": stub("loaded.so", 1),
        "NCCL_LIBRARY": stub("named.so", 2),
        "ROCM_PATH": stub("rocm/lib/librccl.so", 3).parent.parent,
        "HIP_PATH": stub("hip/lib/librccl.so", 4).parent.parent,
        "LD_LIBRARY_PATH": stub("path/librccl.so", 5).parent,
    }
    for version, name in enumerate(list(places), 1):
        assert python(VERSION, **places) == str(version)
        del places[name]
    assert python(VERSION, LD_LIBRARY_PATH=stub("nvidia/libnccl.so.2", 6).parent) == "6"


def test_the_last_resort_is_the_installed_ringlab(python):
    folder = subprocess.run(["ringlab", "libs"], capture_output=True, text=True, check=True).stdout.strip()
    path = python("from ringlab import bindings; print(bindings.get_library_path())", NCCL_LIBRARY="")
    assert path == f"{folder}/libnccl.so.2"


def test_a_named_library_is_the_only_candidate(python, compile_library):
    assert python(ERROR, NCCL_LIBRARY="/absent.so").startswith("cannot load NCCL_LIBRARY=/absent.so: cannot open")
    assert "is not an NCCL or RCCL library" in python(ERROR, NCCL_LIBRARY=compile_library("other.so", "int x;"))


def test_with_no_library_the_import_works_and_a_call_lists_every_candidate(python, tmp_path):
    lines = python(ERROR, PATH=tmp_path, ROCM_PATH="/absent", PYTHONUSERBASE=tmp_path).splitlines()
    assert [line.strip().partition(":")[0] for line in lines[1:-1]] == [
        "/absent/lib/librccl.so",
        "librccl.so",
        "libnccl.so.2",
        "no `ringlab` program is installed",
    ]


def test_a_failure_of_the_installed_ringlab_is_passed_on(python, tmp_path):
    (tmp_path / "ringlab").write_text("#!/bin/sh\necho no room >&2; exit 2")
    (tmp_path / "ringlab").chmod(0o755)
    assert "ringlab libs` failed: no room" in python(ERROR, PATH=tmp_path)


def test_every_absent_function_is_named_before_an_argument_is_used(stub, python):
    code = """
        import inspect, re
        from ringlab import bindings
        present = {"check_status", "get_library_path", "get_unique_id", "get_version"}
        functions = {name for name in bindings.__all__ if name.islower()} - present
        for name in functions:
            function = getattr(bindings, name)
            try:
                function(*[object() for _ in inspect.signature(function).parameters])
                raise SystemExit(name)
            except NotImplementedError as error:
                assert re.search(r"function nccl([A-Z]\\w+) is not found in .*old.so", str(error)), error
        print(len(functions))
    """
    assert python(code, NCCL_LIBRARY=stub("old.so", 1)) == "73"


def test_an_error_of_a_library_too_old_to_give_a_message_still_has_its_code(stub, python):
    code = """
        from ringlab import bindings
        try:
            bindings.get_unique_id()
        except bindings.NCCLError as error:
            print(error)
    """
    assert python(code, NCCL_LIBRARY=stub("old.so", 1)) == "ncclSystemError"


def test_host_arrays_go_to_ringlab_while_a_vendors_library_is_in_the_process(stub, python):
    code = "import ringlab; ringlab.init().barrier(); print(ringlab.bindings.get_version())"
    assert python(code, LD_PRELOAD=stub("vendor.so", 7)) == "7"
