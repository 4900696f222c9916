import socket

import pytest

import ringlab

SUM_OF_RANKS = """
    import array, ringlab
    for _ in range(2):
        world, total = ringlab.init(), array.array("i", [0])
        total[0] = world.rank + 1
        world.all_reduce(total)
        print(f"{world.rank}/{world.size}: {total[0]}")
        ringlab.finalize()
"""


@pytest.mark.parametrize(
    ("rank", "size"),
    [
        ("RANK", "WORLD_SIZE"),
        ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
        ("PMI_RANK", "PMI_SIZE"),
        ("SLURM_PROCID", "SLURM_NTASKS"),
    ],
)
def test_the_bare_init_joins_two_processes_again_and_again(start, rank, size):
    ranks = [start(code=SUM_OF_RANKS, **{rank: number, size: 2}) for number in (1, 0)]
    assert [process.communicate(timeout=50)[0] for process in ranks] == ["1/2: 3\n" * 2, "0/2: 3\n" * 2]


def test_jobs_that_run_at_once_keep_apart(start):
    places = [(rank, port) for rank in range(2) for port in (1001, 1002)]
    code = """
        import array, os, ringlab
        ports = array.array("i", [int(os.environ["MASTER_PORT"])])
        ringlab.init().all_reduce(ports)
        print(ports[0])
        ringlab.finalize()
    """
    ranks = [start(code=code, RANK=rank, WORLD_SIZE=2, MASTER_PORT=port) for rank, port in places]
    assert [int(process.communicate(timeout=50)[0]) for process in ranks] == [2 * port for _, port in places]


def test_ranks_of_two_hosts_meet_at_the_address_that_they_are_given(start):
    with socket.socket() as reserved:
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind(("127.0.0.1", 0))
        shared = {"WORLD_SIZE": 2, "LOCAL_WORLD_SIZE": 1, "NCCL_COMM_ID": f"127.0.0.1:{reserved.getsockname()[1]}"}
        ranks = [start(code=SUM_OF_RANKS, RANK=rank, NCCL_HOSTID=f"host{rank}", **shared) for rank in range(2)]
        assert [process.communicate(timeout=50)[0] for process in ranks] == ["0/2: 3\n" * 2, "1/2: 3\n" * 2]


def test_f14_workers_inside_one_slurm_task_join_and_the_log_names_the_variables(start):
    code = """
        import subprocess, sys
        sys.exit(subprocess.call(["ringlab", "run", "-n", "4", "--", sys.executable, "-c", sys.argv[1]]))
    """
    worker = "import ringlab; print('joined as', ringlab.init().rank); ringlab.finalize()"
    task = start(worker, code=code, SLURM_PROCID=0, SLURM_NTASKS=1, SLURM_LOCALID=0, NCCL_DEBUG="info")
    output, _ = task.communicate(timeout=50)
    assert task.returncode == 0, output
    for rank in range(4):
        assert f"joined as {rank}\n" in output
        assert f"rank {rank} of 4 (torchrun: RANK={rank} WORLD_SIZE=4 LOCAL_RANK=" in output


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        ({"RANK": 0, "RINGLAB_TIMEOUT": 0.3}, "rank 1"),
        ({"RANK": 1, "RINGLAB_TIMEOUT": 0.3}, "rank 0 did not appear on this host within RINGLAB_TIMEOUT=0.3 s"),
        ({"RANK": 1, "RINGLAB_TIMEOUT": "soon"}, "RINGLAB_TIMEOUT=soon: it must be a number of seconds"),
        ({"RANK": 1, "LOCAL_WORLD_SIZE": 1}, "is in a job of several hosts: set NCCL_COMM_ID"),
    ],
)
def test_an_init_that_cannot_finish_says_why_and_leaves_nothing_to_finalise(python, variables, message):
    code = """
        import ringlab
        try:
            ringlab.init()
        except RuntimeError as error:
            print(error)
        assert not ringlab.is_initialized()
        ringlab.finalize(), ringlab.finalize_with_mpi(), ringlab.finalize_with_torch()
    """
    assert message in python(code, WORLD_SIZE=2, **variables).splitlines()[-1]


def test_there_is_one_world_between_init_and_finalize():
    world = ringlab.init()
    assert (ringlab.world(), world.rank, world.size, world.device) == (world, 0, 1, None)
    with pytest.raises(RuntimeError, match="initialised already"):
        ringlab.init()
    ringlab.finalize()
    with pytest.raises(RuntimeError, match="not initialised"):
        ringlab.world()


HIP = """
    #include <stdio.h>
    int hipGetDeviceCount(int *count) { *count = GPUS; return GPUS ? 0 : 100; }
    int hipSetDevice(int index) { dprintf(1, "hip %d ", index); return 0; }
"""
CUDA = """
    #include <stdio.h>
    int cuInit(unsigned flags) { return 0; }
    int cuDeviceGetCount(int *count) { *count = 2; return 0; }
    int cuDeviceGet(int *device, int index) { *device = 10 + index; return 0; }
    int cuDevicePrimaryCtxRetain(long *context, int device) { *context = 100 + device; return 0; }
    int cuCtxSetCurrent(long context) { dprintf(1, "cuda %ld ", context); return 0; }
"""


@pytest.mark.parametrize(("amd_gpus", "expected"), [(3, "hip 2 hip 2 2"), (0, "cuda 111 cuda 111 1")])
def test_the_local_rank_picks_the_gpu_for_the_caller_and_for_init(python, compile_library, amd_gpus, expected):
    compile_library("libamdhip64.so", HIP.replace("GPUS", str(amd_gpus)))
    folder = compile_library("libcuda.so.1", CUDA).parent
    code = "import ringlab; print(ringlab.init().device)"
    assert python(code, RANK=0, WORLD_SIZE=1, LOCAL_RANK=5, LD_LIBRARY_PATH=folder) == expected
