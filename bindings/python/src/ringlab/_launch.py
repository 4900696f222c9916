"""Rank, size and device, from the variables of whichever launcher started this process."""

import logging
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path

Environment = Mapping[str, str]


class LaunchError(RuntimeError):
    """The launcher's variables are malformed, or do not say enough."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    """This process's place in its job."""

    #: `torchrun` (which `ringlab run` imitates), `Open MPI`, `MPICH`, `Slurm` or `none`.
    launcher: str = "none"
    rank: int = 0
    size: int = 1
    #: The rank among those on this host, which picks the device; `None` if the launcher does not say.
    local_rank: int | None = None
    #: Whether the launcher says that some ranks are on other hosts.
    spans_hosts: bool = False
    #: The same for all ranks of the job on this host, and different for other jobs.
    job: str = ""
    #: The variables that were used, as `NAME=VALUE`.
    variables: tuple[str, ...] = ()

    @property
    def under_mpirun(self) -> bool:
        """Whether the launcher is an MPI library's."""
        return self.launcher in (_OPEN_MPI.name, _MPICH.name)

    def __str__(self) -> str:
        source = f"{self.launcher}: {' '.join(self.variables)}" if self.variables else "no launcher"
        return f"rank {self.rank} of {self.size} ({source})"


@dataclass(frozen=True)
class _Launcher:
    """The names of one launcher's variables. Where there are several, the first that is set counts."""

    name: str
    rank: tuple[str, ...]
    size: tuple[str, ...]
    local_rank: tuple[str, ...]
    local_size: tuple[str, ...] = ()
    hosts: tuple[str, ...] = ()
    job: tuple[str, ...] = ()

    def values(self, environment: Environment) -> list[str]:
        return [environment.get(name, "") for name in self.rank + self.size + self.local_rank + self.job]


_TORCHRUN = _Launcher(
    "torchrun",
    rank=("RANK",),
    size=("WORLD_SIZE",),
    local_rank=("LOCAL_RANK",),
    local_size=("LOCAL_WORLD_SIZE",),
    job=("MASTER_ADDR", "MASTER_PORT", "TORCHELASTIC_RUN_ID", "TORCHELASTIC_RESTART_COUNT"),
)
_OPEN_MPI = _Launcher(
    "Open MPI",
    rank=("OMPI_COMM_WORLD_RANK",),
    size=("OMPI_COMM_WORLD_SIZE",),
    local_rank=("OMPI_COMM_WORLD_LOCAL_RANK",),
    local_size=("OMPI_COMM_WORLD_LOCAL_SIZE",),
    job=("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"),
)
_MPICH = _Launcher(
    "MPICH", rank=("PMI_RANK",), size=("PMI_SIZE",), local_rank=("MPI_LOCALRANKID",), local_size=("MPI_LOCALNRANKS",)
)
_SLURM = _Launcher(
    "Slurm",
    rank=("SLURM_PROCID",),
    size=("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS", "SLURM_NPROCS"),
    local_rank=("SLURM_LOCALID",),
    hosts=("SLURM_STEP_NUM_NODES", "SLURM_NNODES"),
    job=("SLURM_JOB_ID", "SLURM_STEP_ID"),
)
#: The launchers in their usual nesting order, innermost first.
_LAUNCHERS = (_TORCHRUN, _OPEN_MPI, _MPICH, _SLURM)


def detect_launch(environment: Environment | None = None, ancestors: Iterable[Environment] | None = None) -> Launch:
    """Reads this process's place from the innermost launcher.

    That is the launcher whose variables the nearest of `ancestors` (the environments of the parent, its parent and so
    on) does not share. Where they do not tell, the order is torchrun, Open MPI, MPICH, Slurm. Both arguments default
    to this process's own.
    """
    if environment is None:
        environment, ancestors = os.environ, _ancestors() if ancestors is None else ancestors
    present = [launcher for launcher in _LAUNCHERS if _is_present(launcher, environment)]
    if len(present) > 1:
        ancestry = list(ancestors or ())
        present.sort(key=lambda launcher: _generations_sharing(launcher, environment, ancestry))
    return _read_innermost(present, environment)


def announce(launch: Launch) -> None:
    """Logs which variables were used, and prints it too if `NCCL_DEBUG` is INFO or TRACE."""
    logging.getLogger("ringlab").info("%s", launch)
    if os.environ.get("NCCL_DEBUG", "").strip().upper() in ("INFO", "TRACE"):
        sys.stderr.write(f"ringlab INFO {launch}\n")


def _ancestors() -> Iterator[Environment]:
    pid = os.getppid()
    while pid > 0:
        try:
            entries = os.fsdecode(Path(f"/proc/{pid}/environ").read_bytes()).split("\0")
            pid = int(Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()[1])
        except OSError:  # The process belongs to another user, as a scheduler's daemon does.
            return
        yield dict(entry.partition("=")[::2] for entry in entries)


def _generations_sharing(launcher: _Launcher, environment: Environment, ancestry: list[Environment]) -> int:
    ours = launcher.values(environment)
    return next((index for index, theirs in enumerate(ancestry) if launcher.values(theirs) != ours), len(ancestry))


def _is_present(launcher: _Launcher, environment: Environment) -> bool:
    # A batch script is one process, although it has rank 0 and the task count of the steps that it will start.
    if launcher is _SLURM and environment.get("ENVIRONMENT") == "BATCH" and "SLURM_STEP_ID" not in environment:
        return False
    names = launcher.rank + (launcher.local_rank if launcher is _TORCHRUN else ())
    return any(environment.get(name, "").strip() for name in names)


class _Reader:
    """Reads numbers, and remembers which variables gave them."""

    def __init__(self, environment: Environment) -> None:
        self.environment = environment
        self.used: dict[str, str] = {}

    def number(self, *names: str, least: int = 0) -> int | None:
        for name in names:
            if text := self.environment.get(name, "").strip():
                if not (text.isascii() and text.isdigit() and len(text) <= 10 and least <= int(text) < 2**31):
                    raise LaunchError(f"{name}={text[:40]}: it must be a whole number from {least} to {2**31 - 1}")
                self.used[name] = f"{name}={text}"
                return int(text)
        return None


def _read_innermost(launchers: list[_Launcher], environment: Environment) -> Launch:
    if not launchers:
        return Launch(job=f"process {os.getpid()}")
    launcher, reader = launchers[0], _Reader(environment)
    rank, size = reader.number(*launcher.rank), reader.number(*launcher.size, least=1)
    local_rank, local_size = reader.number(*launcher.local_rank), reader.number(*launcher.local_size, least=1)
    if rank is None:
        assert local_rank is not None
        outer = _read_innermost(launchers[1:], environment)
        if (size or local_size or outer.size) == outer.size > 1 and local_size is None:
            # Not a launcher, but a wrapper that picks the device for each of the outer launcher's processes.
            return replace(outer, local_rank=local_rank, variables=(*outer.variables, *reader.used.values()))
        rank, size, local_size = _place_among_hosts(reader, outer, local_rank, size, local_size)
    if size is None:
        raise LaunchError(f"{launcher.rank[0]} is set, but {launcher.size[0]} is not")
    if rank >= size:
        raise LaunchError(f"rank {rank} does not exist among {size} ranks: {' '.join(reader.used.values())}")
    hosts = reader.number(*launcher.hosts, least=1)
    job = [environment.get(name, "") for name in launcher.job]
    launch = Launch(
        launcher=launcher.name,
        rank=rank,
        size=size,
        local_rank=local_rank,
        spans_hosts=(local_size or size) < size or (hosts or 1) > 1,
        job="/".join(job) if any(job) else f"parent {os.getppid()}",
        variables=tuple(reader.used.values()),
    )
    return launch if local_rank is not None else _completed(launch, launchers[1:], environment)


def _place_among_hosts(
    reader: _Reader, outer: Launch, local_rank: int, size: int | None, local_size: int | None
) -> tuple[int, int, int]:
    """Rank, size and local size under a launcher that numbers only the workers of its own host."""
    host = reader.number("NODE_RANK", "GROUP_RANK")
    if size is None and local_size is not None:
        size = local_size * outer.size
    if size is None:
        if local_rank == 0 and outer.launcher == "none":
            return 0, 1, 1
        raise LaunchError(f"LOCAL_RANK={local_rank} is set, but neither WORLD_SIZE nor LOCAL_WORLD_SIZE is")
    local_size = local_size or size // outer.size
    return (outer.rank if host is None else host) * local_size + local_rank, size, local_size


def _completed(launch: Launch, outer_launchers: list[_Launcher], environment: Environment) -> Launch:
    """Takes the layout from an outer launcher if this one only repeats its rank and size, as PMI does under Slurm."""
    try:
        outer = _read_innermost(outer_launchers, environment)
    except LaunchError:
        return launch
    if not outer.variables or (outer.rank, outer.size) != (launch.rank, launch.size):
        return launch
    # Wrapper scripts copy a launcher's rank into torchrun's variables.
    launcher = outer.launcher if launch.launcher == _TORCHRUN.name else launch.launcher
    return replace(outer, launcher=launcher, variables=launch.variables + outer.variables)
