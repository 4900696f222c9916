"""What rocshmem4py's compiled module has. Pointers, streams and teams are integers, and sizes are bytes."""

import contextlib
import dataclasses
import enum
import os
import sys
from collections.abc import Callable
from typing import NoReturn

from ringlab import _world
from ringlab._communicator import unique_id
from ringlab._launch import announce, detect_launch
from ringlab.bindings import UniqueId
from ringlab.shmem import _gpu, _session
from ringlab.shmem._atomics import ATOMICS
from ringlab.shmem._session import Code, Session, session

#: The release whose host API this follows.
__rocshmem_version__ = "3.7.0"

ROCSHMEM_SUCCESS = 0
ROCSHMEM_SIGNAL_SET, ROCSHMEM_SIGNAL_ADD = range(2)
ROCSHMEM_CMP_EQ, ROCSHMEM_CMP_NE, ROCSHMEM_CMP_GT, ROCSHMEM_CMP_GE, ROCSHMEM_CMP_LT, ROCSHMEM_CMP_LE = range(6)

_ERROR = 1
_THREAD_MULTIPLE = 4
_WORLD, _SPLIT_FAILED = 0, -2
_POINTER_BYTES = 8
#: How far a transfer has come when its call ends: nowhere, to the local buffer, or to the target too.
_DEFERRED, _LOCAL, _REMOTE = range(3)
_Call = Callable[..., None]

globals().update(ATOMICS)


@dataclasses.dataclass
class TeamConfig:
    """A team's options. There are no contexts, so they change nothing."""

    num_contexts: int = 0


class QpInfoVendor(enum.Enum):
    """The makers of NICs whose queue pairs rocSHMEM can describe."""

    UNKNOWN = 0
    IONIC = 1
    BNXT = 2
    MLX5 = 3


class QpInfo:
    """A queue pair. There are none, as on every backend of rocSHMEM but GDA."""


def hip_device_synchronize() -> None:
    """Waits for all work of the thread's GPU, and raises the error of a call on a stream that has failed."""
    _gpu.synchronize()
    if _session.active is not None:
        _session.active.comm.check()


def rocshmem_get_uniqueid() -> bytes:
    """Makes the id that all PEs give to `rocshmem_init_attr`."""
    return unique_id()


def rocshmem_init() -> None:
    """Joins the launcher's other processes. The heap is on the thread's GPU, or in host memory if there is none."""
    _session.check_new()
    announce(launch := detect_launch())
    with _world.shared_id(launch) as comm_id:
        _session.active = Session(comm_id, launch.rank, launch.size, has_other_sync=False)


def rocshmem_init_attr(rank: int, nranks: int, uid: bytes) -> None:
    """Joins the PEs that give the same id."""
    _session.check_new()
    if len(uid) != len(bytes(UniqueId())):
        raise RuntimeError(f"rocshmem_init_attr: invalid unique ID size: it has {len(uid)} bytes")
    # Whatever carried the id can carry more.
    _session.active = Session(uid, rank, nranks, has_other_sync=True)


def rocshmem_finalize() -> None:
    """Waits for all PEs, and releases everything."""
    leaving, _session.active = session(), None
    with leaving.comm:
        leaving.call("rocshmem_finalize", Code.FINALIZE)


def rocshmem_global_exit(status: int) -> NoReturn:
    """Ends this process at once. The other PEs' calls fail."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError):
            stream.flush()
    session().comm.abort()
    os._exit(status)


def rocshmem_my_pe() -> int:
    """This PE's number."""
    return session().comm.rank


def rocshmem_n_pes() -> int:
    """The number of PEs."""
    return session().comm.size


def rocshmem_query_thread() -> int:
    """The level of thread support, which is `ROCSHMEM_THREAD_MULTIPLE`."""
    return _THREAD_MULTIPLE


def rocshmem_dump_stats() -> None:
    """Prints how often this PE has made each call."""
    for name, count in sorted(session().calls.items()):
        print(f"PE {rocshmem_my_pe()}: {name} {count}")


def rocshmem_reset_stats() -> None:
    """Starts those counts again."""
    session().calls.clear()


def rocshmem_get_device_ctx() -> int:
    """Null, as kernels cannot call this library."""
    return 0


def rocshmem_hipmodule_init(module: int, stream: int = 0) -> int:
    """Raises, as kernels cannot call this library."""
    raise RuntimeError("rocshmem_hipmodule_init: ringlab has rocSHMEM's host API only, and kernels cannot call it")


def _allocate(name: str, size: int, alignment: int, is_zeroed: bool) -> int:
    address = session().call(name, Code.ALLOCATE, size, alignment, is_zeroed)
    if not address:
        limits = "a size above 0 that fits ROCSHMEM_HEAP_SIZE, and a power of two from 8 to 2 MiB"
        raise RuntimeError(f"{name} failed for {size} bytes aligned to {alignment}: it takes {limits}")
    return address


def rocshmem_malloc(size: int) -> int:
    """Allocates symmetric memory. Every PE calls it with the same size, and it ends with a barrier."""
    return _allocate("rocshmem_malloc", size, _POINTER_BYTES, False)


def rocshmem_calloc(count: int, size: int) -> int:
    """As `rocshmem_malloc`, and clears the memory."""
    if min(count, size) < 0:
        raise TypeError(f"rocshmem_calloc: {count} and {size} cannot be negative")
    return _allocate("rocshmem_calloc", min(count * size, 2**64 - 1), _POINTER_BYTES, True)


def rocshmem_align(alignment: int, size: int) -> int:
    """As `rocshmem_malloc`, at a multiple of `alignment`."""
    return _allocate("rocshmem_align", size, alignment, False)


def rocshmem_free(ptr: int) -> None:
    """Frees symmetric memory. Every PE calls it for the same block, and it is a barrier."""
    session().call("rocshmem_free", Code.FREE, ptr)


def rocshmem_ptr(dest: int, pe: int) -> int:
    """The address at which this PE reaches `dest` on `pe`, or 0 if it does not."""
    return session().call("rocshmem_ptr", Code.POINTER, dest, pe)


def rocshmem_buffer_register(addr: int, length: int) -> int:
    """Notes a local buffer, which must overlap no other. Transfers take any local buffer, registered or not."""
    registered = session().registered
    overlaps = any(start < addr + length and addr < start + size for start, size in registered.items())
    if addr <= 0 or length <= 0 or overlaps:
        return _ERROR
    registered[addr] = length
    return ROCSHMEM_SUCCESS


def rocshmem_buffer_unregister(addr: int) -> int:
    """Forgets a local buffer."""
    return ROCSHMEM_SUCCESS if session().registered.pop(addr, 0) else _ERROR


def rocshmem_buffer_unregister_all() -> None:
    """Forgets all local buffers."""
    session().registered.clear()


def _named(function: _Call, name: str, doc: str) -> _Call:
    function.__name__ = function.__qualname__ = name
    function.__doc__ = doc
    return function


def _transfers(name: str, code: Code, reach_on_stream: int, does: str) -> tuple[_Call, _Call, _Call]:
    """A put or a get: blocking, non-blocking, and on a stream."""

    def blocking(dest: int, source: int, nelems: int, pe: int) -> None:
        session().call(name, code, dest, source, nelems, pe, _LOCAL)

    def nbi(dest: int, source: int, nelems: int, pe: int) -> None:
        session().call(nbi.__name__, code, dest, source, nelems, pe, _DEFERRED)

    def on_stream(dest: int, source: int, nelems: int, pe: int, stream: int) -> None:
        session().call(on_stream.__name__, code, dest, source, nelems, pe, reach_on_stream, stream=stream)

    return (
        _named(blocking, name, does),
        _named(nbi, f"{name}_nbi", f"As `{name}`, but the local buffer is in use until the next quiet."),
        _named(on_stream, f"{name}_on_stream", f"As `{name}`. The data has landed when the stream goes on."),
    )


rocshmem_putmem, rocshmem_putmem_nbi, rocshmem_putmem_on_stream = _transfers(
    "rocshmem_putmem",
    Code.PUT,
    _REMOTE,
    "Writes to `dest` on `pe`. The source is free on return, and the data has landed after the next quiet.",
)
rocshmem_getmem, rocshmem_getmem_nbi, rocshmem_getmem_on_stream = _transfers(
    "rocshmem_getmem", Code.GET, _LOCAL, "Reads `source` on `pe`."
)


def rocshmem_putmem_signal_on_stream(
    dest: int, source: int, nelems: int, sig_addr: int, signal: int, sig_op: int, pe: int, stream: int
) -> None:
    """Writes to `dest` on `pe`, and then sets or adds to the word at `sig_addr` there."""
    arguments = dest, source, nelems, sig_addr, signal, sig_op, pe
    session().call("rocshmem_putmem_signal_on_stream", Code.PUT_SIGNAL, *arguments, stream=stream)


def rocshmem_signal_wait_until_on_stream(sig_addr: int, cmp: int, cmp_value: int, stream: int) -> None:
    """Holds the stream until this PE's word at `sig_addr` compares so with the value."""
    session().call("rocshmem_signal_wait_until_on_stream", Code.SIGNAL_WAIT, sig_addr, cmp, cmp_value, stream=stream)


def rocshmem_fence() -> None:
    """Has earlier puts and atomics land before later ones to the same PE. It completes nothing."""
    session().call("rocshmem_fence", Code.FENCE)


def rocshmem_quiet() -> None:
    """Completes this PE's transfers and atomics, but not those on streams."""
    session().call("rocshmem_quiet", Code.QUIET)


def _syncs(code: Code, of_all: str, of_team: str, does: str) -> tuple[_Call, _Call, _Call, _Call]:
    """A call of all PEs and the same of a team, each followed by its form on a stream."""

    def world() -> None:
        session().call(world.__name__, code, _WORLD)

    def world_on_stream(stream: int) -> None:
        session().call(world_on_stream.__name__, code, _WORLD, stream=stream)

    def part(team: int) -> None:
        session().call(part.__name__, code, team)

    def part_on_stream(team: int, stream: int) -> None:
        session().call(part_on_stream.__name__, code, team, stream=stream)

    return (
        _named(world, of_all, f"{does} all PEs."),
        _named(world_on_stream, f"{of_all}_on_stream", f"As `{of_all}`, in the stream's order."),
        _named(part, of_team, f"{does} the team's PEs. It does nothing for `ROCSHMEM_TEAM_INVALID`."),
        _named(part_on_stream, f"{of_team}_on_stream", f"As `{of_team}`, in the stream's order."),
    )


rocshmem_barrier_all, rocshmem_barrier_all_on_stream, rocshmem_barrier, rocshmem_barrier_on_stream = _syncs(
    Code.BARRIER, "rocshmem_barrier_all", "rocshmem_barrier", "A quiet, and then a sync of"
)
rocshmem_sync_all, rocshmem_sync_all_on_stream, rocshmem_team_sync, rocshmem_team_sync_on_stream = _syncs(
    Code.SYNC, "rocshmem_sync_all", "rocshmem_team_sync", "Completes no transfer, and waits for"
)


def rocshmem_alltoallmem_on_stream(team: int, dest: int, source: int, bytes_per_pe: int, stream: int) -> None:
    """Sends one block to each PE of the team, and receives one from each."""
    session().call("rocshmem_alltoallmem_on_stream", Code.ALL_TO_ALL, team, dest, source, bytes_per_pe, stream=stream)


def rocshmem_broadcastmem_on_stream(team: int, dest: int, source: int, nbytes: int, pe_root: int, stream: int) -> None:
    """Copies the root's `source` to `dest` on the team's other PEs. The root is numbered within the team."""
    arguments = team, dest, source, nbytes, pe_root
    session().call("rocshmem_broadcastmem_on_stream", Code.BROADCAST, *arguments, stream=stream)


def rocshmem_team_split_strided(
    parent: int, start: int, stride: int, size: int, config: TeamConfig | None = None, mask: int = 0
) -> tuple[int, int]:
    """Makes a team of some of a parent's PEs, all of which call. Gives a status, and the team or 0."""
    team = session().call("rocshmem_team_split_strided", Code.SPLIT, parent, start, stride, size)
    return (_ERROR if team == _SPLIT_FAILED else ROCSHMEM_SUCCESS), max(team, 0)


def rocshmem_team_destroy(team: int) -> None:
    """Forgets a team. It does nothing for the world and for `ROCSHMEM_TEAM_INVALID`."""
    session().call("rocshmem_team_destroy", Code.DESTROY_TEAM, team)


def rocshmem_team_my_pe(team: int) -> int:
    """This PE's number in a team, or -1."""
    return session().call("rocshmem_team_my_pe", Code.TRANSLATE, _WORLD, rocshmem_my_pe(), team)


def rocshmem_team_n_pes(team: int) -> int:
    """The number of a team's PEs, or -1."""
    return session().call("rocshmem_team_n_pes", Code.TEAM_SIZE, team)


def rocshmem_team_translate_pe(src_team: int, src_pe: int, dest_team: int) -> int:
    """The number that a PE of one team has in another, or -1."""
    return session().call("rocshmem_team_translate_pe", Code.TRANSLATE, src_team, src_pe, dest_team)


def rocshmem_qp_introspect_available() -> bool:
    """False, as there are no queue pairs."""
    return False


def rocshmem_qp_introspect_provider() -> QpInfoVendor:
    """`UNKNOWN`, as there are no queue pairs."""
    return QpInfoVendor.UNKNOWN


def rocshmem_query_qp_info(peer: int, ctx_id: int) -> QpInfo | None:
    """`None`, as there are no queue pairs."""
    if ctx_id < 1:
        raise ValueError(f"ctx_id is {ctx_id}, and must be above 0")
    return None
