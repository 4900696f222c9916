"""rocshmem4py's API on ringlab: rocSHMEM's host side on a real GPU, on the fake machine, or in host memory.

>>> shmem.rocshmem_init()
>>> inbox = shmem.rocshmem_malloc(8)
>>> shmem.rocshmem_putmem(inbox, source, 8, (shmem.rocshmem_my_pe() + 1) % shmem.rocshmem_n_pes())
>>> shmem.rocshmem_barrier_all()

Under `ringlab run`, or after `import ringlab.shmem.offer`, this is what `import rocshmem4py` gives.
"""

from ringlab.shmem import _extension
from ringlab.shmem._atomics import ATOMICS
from ringlab.shmem._buffer import *  # noqa: F403
from ringlab.shmem._extension import *  # noqa: F403
from ringlab.shmem._start import *  # noqa: F403
from ringlab.shmem._start import live_teams as _live_teams

__version__ = "0.1.0"
__rocshmem_version__ = _extension.__rocshmem_version__

ROCSHMEM_TEAM_WORLD = 0
ROCSHMEM_TEAM_INVALID = -1

_AMO_NAMES = tuple(sorted(ATOMICS))


def rocshmem_team_split_strided(  # type: ignore[no-redef]
    parent: int, start: int, stride: int, size: int, config: _extension.TeamConfig | None = None, mask: int = 0
) -> tuple[int, int]:
    """Makes a team of some of a parent's PEs, all of which call. Gives a status, and the team if this PE is in it."""
    status, team = _extension.rocshmem_team_split_strided(parent, start, stride, size, config, mask)
    if team:
        _live_teams.add(team)
    return status, team or ROCSHMEM_TEAM_INVALID


def rocshmem_team_destroy(team: int) -> None:  # type: ignore[no-redef]
    """Forgets a team. It does nothing for `ROCSHMEM_TEAM_WORLD` and `ROCSHMEM_TEAM_INVALID`."""
    if team not in (ROCSHMEM_TEAM_WORLD, ROCSHMEM_TEAM_INVALID):
        _extension.rocshmem_team_destroy(team)
        _live_teams.discard(team)


_PUBLIC = ("rocshmem_", "ROCSHMEM_", "init_", "finalize_", "set_hip_", "hip_", "QpInfo", "Symmetric", "TeamConfig")
__all__ = ["__rocshmem_version__", "__version__"]
__all__ += sorted(name for name in globals() if name.startswith(_PUBLIC))
