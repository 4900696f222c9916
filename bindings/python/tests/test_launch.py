import pytest

from ringlab import LaunchError, detect_launch


def variables(text):
    return dict(item.split("=") for item in text.split())


def place(text, *ancestors):
    launch = detect_launch(variables(text), map(variables, ancestors))
    return launch.launcher, launch.rank, launch.size, launch.local_rank, launch.spans_hosts


TORCHRUN = "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4"
OPEN_MPI = "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=3 OMPI_COMM_WORLD_LOCAL_RANK=2 OMPI_COMM_WORLD_LOCAL_SIZE=3"
MPICH = "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2"
SLURM = "SLURM_PROCID=1 SLURM_NTASKS=2 SLURM_LOCALID=0 SLURM_NNODES=2"
ONE_TASK = "SLURM_PROCID=0 SLURM_NTASKS=1 SLURM_LOCALID=0"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", ("none", 0, 1, None, False)),
        ("RANK= WORLD_SIZE=", ("none", 0, 1, None, False)),
        ("RANK=0 WORLD_SIZE=1", ("torchrun", 0, 1, None, False)),
        ("LOCAL_RANK=0", ("torchrun", 0, 1, 0, False)),
        (TORCHRUN, ("torchrun", 5, 8, 1, True)),
        (OPEN_MPI, ("Open MPI", 2, 3, 2, False)),
        (MPICH, ("MPICH", 3, 4, 1, True)),
        (SLURM, ("Slurm", 1, 2, 0, True)),
        (f"{SLURM} SLURM_STEP_NUM_TASKS=6 SLURM_STEP_NUM_NODES=1", ("Slurm", 1, 6, 0, False)),
        ("ENVIRONMENT=BATCH SLURM_PROCID=0 SLURM_NTASKS=4", ("none", 0, 1, None, False)),
        (f"ENVIRONMENT=BATCH SLURM_STEP_ID=0 {SLURM}", ("Slurm", 1, 2, 0, True)),
        (f"{SLURM} PMI_RANK=1 PMI_SIZE=2", ("MPICH", 1, 2, 0, True)),
        (f"{OPEN_MPI} RANK=2 WORLD_SIZE=3", ("Open MPI", 2, 3, 2, False)),
        (f"{SLURM} LOCAL_RANK=3", ("Slurm", 1, 2, 3, True)),
    ],
)
def test_each_launchers_variables_give_the_place(text, expected):
    assert place(text) == expected


@pytest.mark.parametrize("inner", ["RANK={0} WORLD_SIZE=4", "WORLD_SIZE=4", "LOCAL_WORLD_SIZE=4"])
def test_f14_four_workers_of_one_slurm_task_get_ranks_0_to_3(inner):
    places = [place(f"{ONE_TASK} LOCAL_RANK={worker} {inner.format(worker)}") for worker in range(4)]
    assert places == [("torchrun", worker, 4, worker, False) for worker in range(4)]


@pytest.mark.parametrize("inner", ["WORLD_SIZE=8", "LOCAL_WORLD_SIZE=4", "WORLD_SIZE=8 NODE_RANK=1"])
def test_f14_workers_of_the_second_slurm_task_follow_those_of_the_first(inner):
    assert place(f"{SLURM} LOCAL_RANK=2 {inner}") == ("torchrun", 6, 8, 2, True)


@pytest.mark.parametrize("outer", [TORCHRUN, OPEN_MPI, MPICH, SLURM])
@pytest.mark.parametrize("inner", [TORCHRUN, OPEN_MPI, MPICH, SLURM])
def test_f14_the_innermost_launcher_wins_however_they_are_nested(outer, inner):
    both = f"{outer} {inner}"
    # The process was started by a shell, which the inner launcher started, and so on outwards.
    assert place(both, both, outer, "") == place(inner)


def test_without_ancestors_to_tell_the_usual_nesting_is_assumed():
    launchers = [TORCHRUN, OPEN_MPI, MPICH, SLURM]
    assert [place(" ".join(launchers[first:])) for first in range(4)] == [place(text) for text in launchers]


def test_the_description_names_the_variables_that_were_used_and_no_others():
    launch = detect_launch(variables(ONE_TASK) | {"RANK": " 3\r", "WORLD_SIZE": "4", "LOCAL_RANK": "3"})
    assert str(launch) == "rank 3 of 4 (torchrun: RANK=3 WORLD_SIZE=4 LOCAL_RANK=3)"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("RANK=one WORLD_SIZE=2", "RANK=one: it must be a whole number from 0"),
        ("RANK=-1 WORLD_SIZE=2", "RANK=-1: it must be a whole number from 0"),
        ("RANK=0 WORLD_SIZE=0", "WORLD_SIZE=0: it must be a whole number from 1"),
        ("RANK=0 WORLD_SIZE=2147483648", "WORLD_SIZE=2147483648: it must be"),
        (f"RANK=0 WORLD_SIZE={'9' * 5000}", "WORLD_SIZE=9{40}: it must be"),
        ("RANK=2 WORLD_SIZE=2", "rank 2 does not exist among 2 ranks: RANK=2 WORLD_SIZE=2"),
        ("PMI_RANK=0", "PMI_RANK is set, but PMI_SIZE is not"),
        (f"{ONE_TASK} LOCAL_RANK=1", "LOCAL_RANK=1 is set, but neither WORLD_SIZE nor LOCAL_WORLD_SIZE is"),
    ],
    ids=lambda text: text[:40],
)
def test_variables_that_make_no_sense_are_named(text, message):
    with pytest.raises(LaunchError, match=message):
        place(text)
