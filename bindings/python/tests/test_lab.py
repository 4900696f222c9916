"""`ringlab.lab` and its fixture. They load the fake ROCm for good, so each test starts a process."""

import textwrap

PRELUDE = """
import ctypes, os, pytest
from ringlab import lab

lab.load()
hip, smi, roctx = (ctypes.CDLL(f"lib{name}.so") for name in ["amdhip64", "amd_smi", "roctx64"])

def allocate():
    memory = ctypes.c_void_p()
    hip.hipMalloc(ctypes.byref(memory), ctypes.c_size_t(64))
    return memory

def gpus():
    count = ctypes.c_int()
    hip.hipGetDeviceCount(ctypes.byref(count))
    return count.value
"""


def with_prelude(code):
    return PRELUDE + textwrap.dedent(code)


def test_a_lab_is_steered_and_read(python):
    code = """
    with lab.Lab(yaml="extends: mi210-8\\ngpu_count: 3") as own:
        own.setenv("HIP_VISIBLE_DEVICES", "0,2")
        own.fault("hipMalloc#2=error")
        memory = allocate()
        print(gpus(), allocate().value, own.calls("hipMalloc"), own.fired(), own.held(), own.trace()[0])
        hip.hipFree(memory), roctx.roctxMarkA(b"half"), own.advance(1.5), own.set_sensor(0, "temperature_c", 99)
        print(own.ranges(), own.now(), (own.sysroot() / "sys/class/hwmon/hwmon0/temp1_input").read_text().strip())
        own.fail_gpu(0), own.set_timeout(1)
        print(hip.hipDeviceSynchronize())
    print("HIP_VISIBLE_DEVICES" in os.environ, own.close())
    """
    assert python(with_prelude(code)).splitlines() == [
        "2 None 2 1 ['device allocation from hipMalloc#1'] hipMalloc#1 bytes=64",
        "['mark half'] 1.5 99000",
        "700",
        "False []",
    ]


def test_bad_arguments_raise(python):
    code = """
    def refusal(call):
        with pytest.raises(lab.LabError) as caught:
            call()
        print(str(caught.value).split(";")[0])

    refusal(lambda: lab.Lab("radeon", yaml=""))
    with lab.Lab("radeon") as own:
        refusal(lab.Lab)
        refusal(lambda: own.fail_gpu(2))
        refusal(lambda: own.fail_gpu(2**32))
        refusal(lambda: own.advance(-1))
        refusal(lambda: own.fault("hipFree=error\\0"))
    refusal(own.trace)
    """
    assert python(with_prelude(code)).splitlines() == [
        "give either a machine or its yaml",
        "another lab is open, and a process has one at a time",
        "there is no GPU 2 among 2",
        "fail_gpu cannot take 4294967296",
        "advance cannot take -1000000000",
        "fault cannot take b'hipFree=error\\x00'",
        "the lab is NULL",
    ]


def test_files_are_presented_only_by_a_preloaded_library(python):
    code = """
    with lab.Lab("wsl2") as own:
        try:
            own.present_files()
            print(os.uname().release, os.path.exists("/dev/dxg"))
        except lab.LabError as error:
            print(os.environ["ROCM_PATH"], error)
    """
    root, refusal = python(with_prelude(code)).split(" ", 1)
    assert "name it in LD_PRELOAD" in refusal
    presented = python(with_prelude(code), LD_PRELOAD=f"{root}/lib/libringlab-lab.so")
    assert presented == "6.6.87.2-microsoft-standard-WSL2 True"


def test_the_fixture_blames_only_the_test_at_fault(start, tmp_path):
    tests = """
    @pytest.mark.ringlab_machine("radeon")
    def test_marked(ringlab_lab):
        assert gpus() == 2

    @pytest.mark.parametrize("ringlab_lab", ["mi300a-4"], indirect=True)
    def test_parametrized(ringlab_lab):
        assert gpus() == 4

    def test_leak(ringlab_lab):
        allocate()

    def test_unfired(ringlab_lab):
        ringlab_lab.fault("hipFree=error")

    def test_skipped(ringlab_lab):
        ringlab_lab.fault("hipFree=error")
        pytest.skip("to show that the fault is excused")

    def test_sweep(ringlab_lab):
        for fault in ringlab_lab.sweep():
            first, second = allocate(), allocate()
            if second:
                hip.hipFree(first), hip.hipFree(second)

    def test_sweep_left_early(ringlab_lab):
        for fault in ringlab_lab.sweep():
            allocate()
            break
        assert [fault for fault in ringlab_lab.sweep() if gpus()] == [""]
    """
    (tmp_path / "test_tool.py").write_text(with_prelude(tests))
    process = start("-m", "pytest", "-p", "ringlab.lab_plugin", "-p", "no:cacheprovider", "--strict-markers", "-rfE")
    output, _ = process.communicate(timeout=90)
    blamed = [line.split()[1] for line in output.splitlines() if line.startswith(("FAILED ", "ERROR "))]
    assert blamed == [f"test_tool.py::test_{name}" for name in ["sweep", "leak", "unfired", "sweep_left_early"]], output
    for part in ["1 failed, 5 passed, 1 skipped, 3 errors", "(with hipMalloc#2=error)", "hipFree=error never fired"]:
        assert part in output
