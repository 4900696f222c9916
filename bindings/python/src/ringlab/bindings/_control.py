"""The calls that make, query and end things. What C returns through a pointer is the return value here."""

import ctypes
from collections.abc import Callable, Sequence
from ctypes import c_int, c_uint64, c_void_p
from typing import Any

from ringlab.bindings._loader import library, text
from ringlab.bindings._types import Comm, CommProperties, Config, EncryptionConfig, SimInfo, UniqueId, Window

_Config = Config | int | None
_Id = UniqueId | bytes | int
_Ints = Sequence[int] | int | None


def _output(kind: type[c_int | c_uint64 | c_void_p], function: Callable[..., Any], *arguments: object) -> int:
    """Calls a function whose last argument receives its answer."""
    value = kind()
    function(*arguments, value)
    return value.value or 0


def _id(value: _Id) -> UniqueId:
    if not isinstance(value, int):
        return UniqueId.from_buffer(value)
    if value == 0:
        raise ValueError("the unique id is a null pointer")
    return UniqueId.from_address(value)


def _ints(values: _Ints, count: int) -> object:
    if values is None or isinstance(values, int):
        return values
    if len(values) < count:
        raise ValueError(f"the count is {count}, but the list holds {len(values)}")
    return (c_int * len(values))(*values)


def _new_comm(make: Callable[[c_void_p], None]) -> Comm:
    made = c_void_p()
    make(made)
    return Comm(made.value or 0)


def get_library_path() -> str:
    """The file that the functions come from."""
    return library().path


def check_status(status: int) -> None:
    """Raises `NCCLError` unless the status is success or in progress."""
    library().check(status)


def get_version() -> int:
    """The version code: 22809 for 2.28.9."""
    return _output(c_int, library().ncclGetVersion)


def get_error_string(result: int) -> str:
    """A result code in words."""
    return text(library().ncclGetErrorString(result))


def get_last_error(comm: int) -> str:
    """The full message of the latest error."""
    return text(library().ncclGetLastError(comm))


def get_unique_id() -> UniqueId:
    """Makes the id that every rank of a new communicator passes to init."""
    unique_id = UniqueId()
    library().ncclGetUniqueId(unique_id)
    return unique_id


def comm_init_rank(nranks: int, comm_id: _Id, rank: int) -> Comm:
    """Joins a communicator."""
    return _new_comm(lambda made: library().ncclCommInitRank(made, nranks, _id(comm_id), rank))


def comm_init_rank_config(nranks: int, comm_id: _Id, rank: int, config: _Config) -> Comm:
    """Joins a communicator, with settings."""
    return _new_comm(lambda made: library().ncclCommInitRankConfig(made, nranks, _id(comm_id), rank, config))


def comm_init_rank_scalable(
    nranks: int, myrank: int, n_id: int, comm_ids: _Id | Sequence[_Id], config: _Config
) -> Comm:
    """Joins a communicator through several ids: a list of them, their bytes, or their address."""
    function = library().ncclCommInitRankScalable
    if isinstance(comm_ids, list | tuple):
        comm_ids = b"".join(bytes(_id(each)) for each in comm_ids)
    if not isinstance(comm_ids, int):
        comm_ids = bytes(comm_ids)  # type: ignore[arg-type]
        if (held := len(comm_ids) // ctypes.sizeof(UniqueId)) < n_id:
            raise ValueError(f"the count is {n_id}, but the list holds {held}")
    return _new_comm(lambda made: function(made, nranks, myrank, n_id, comm_ids, config))


def comm_init_all(ndev: int, devlist: _Ints) -> list[Comm]:
    """Makes every rank of a communicator in this process."""
    function = library().ncclCommInitAll
    made = (c_void_p * max(ndev, 0))()
    function(made, ndev, _ints(devlist, ndev))
    return [Comm(each or 0) for each in made]


def comm_split(comm: int, color: int, key: int, config: _Config) -> Comm:
    """Makes one communicator for each colour. Colour -1 gives a null one."""
    return _new_comm(lambda made: library().ncclCommSplit(comm, color, key, made, config))


def comm_shrink(
    comm: int, exclude_ranks_list: _Ints, exclude_ranks_count: int, config: _Config, shrink_flags: int
) -> Comm:
    """Makes a communicator without the listed ranks."""
    function = library().ncclCommShrink
    excluded = _ints(exclude_ranks_list, exclude_ranks_count)
    return _new_comm(lambda made: function(comm, excluded, exclude_ranks_count, made, config, shrink_flags))


def comm_get_unique_id(comm: int) -> UniqueId:
    """Makes the id through which new ranks join in `comm_grow`."""
    unique_id = UniqueId()
    library().ncclCommGetUniqueId(comm, unique_id)
    return unique_id


def comm_grow(comm: int, n_ranks: int, unique_id: _Id | None, rank: int, config: _Config) -> Comm:
    """Makes a communicator with more ranks."""
    return _new_comm(lambda made: library().ncclCommGrow(comm, n_ranks, unique_id, rank, made, config))


def comm_finalize(comm: int) -> None:
    """Finishes the communicator's outstanding work."""
    library().ncclCommFinalize(comm)


def comm_destroy(comm: int) -> None:
    """Releases the communicator."""
    library().ncclCommDestroy(comm)


def comm_abort(comm: int) -> None:
    """Ends the communicator's outstanding work and releases it."""
    library().ncclCommAbort(comm)


def comm_revoke(comm: int, revoke_flags: int) -> None:
    """Ends the communicator's outstanding work and keeps it for a split or shrink."""
    library().ncclCommRevoke(comm, revoke_flags)


def comm_suspend(comm: int, flags: int) -> None:
    """Releases the communicator's memory until `comm_resume`."""
    library().ncclCommSuspend(comm, flags)


def comm_resume(comm: int) -> None:
    """Undoes `comm_suspend`."""
    library().ncclCommResume(comm)


def comm_get_async_error(comm: int) -> int:
    """The communicator's state, as a result code."""
    return _output(c_int, library().ncclCommGetAsyncError, comm)


def comm_count(comm: int) -> int:
    """The number of ranks."""
    return _output(c_int, library().ncclCommCount, comm)


def comm_cu_device(comm: int) -> int:
    """The communicator's device."""
    return _output(c_int, library().ncclCommCuDevice, comm)


def comm_user_rank(comm: int) -> int:
    """This rank's number."""
    return _output(c_int, library().ncclCommUserRank, comm)


def comm_mem_stats(comm: int, stat: int) -> int:
    """One of the figures that `CommMemStat` lists."""
    return _output(c_uint64, library().ncclCommMemStats, comm, stat)


def comm_query_properties(comm: int) -> CommProperties:
    """What the communicator is, and what it can do."""
    properties = CommProperties()
    library().ncclCommQueryProperties(comm, properties)
    return properties


def comm_register(comm: int, buff: int, size: int) -> int:
    """Registers a buffer, and gives the handle for `comm_deregister`."""
    return _output(c_void_p, library().ncclCommRegister, comm, buff, size)


def comm_deregister(comm: int, handle: int) -> None:
    """Undoes `comm_register`."""
    library().ncclCommDeregister(comm, handle)


def comm_window_register(comm: int, buff: int, size: int, win_flags: int) -> Window:
    """Registers a buffer as a window, on all ranks together."""
    made = c_void_p()
    library().ncclCommWindowRegister(comm, buff, size, made, win_flags)
    return Window(made.value or 0)


def comm_window_deregister(comm: int, win: int) -> None:
    """Undoes `comm_window_register`."""
    library().ncclCommWindowDeregister(comm, win)


def win_get_user_ptr(comm: int, win: int) -> int:
    """The buffer behind a window."""
    return _output(c_void_p, library().ncclWinGetUserPtr, comm, win)


def mem_alloc(size: int) -> int:
    """Allocates memory of the thread's GPU, or of the host if there is none."""
    made = c_void_p()
    library().ncclMemAlloc(made, size)
    return made.value or 0


def mem_free(ptr: int) -> None:
    """Undoes `mem_alloc`."""
    library().ncclMemFree(ptr)


def red_op_create_pre_mul_sum(scalar: int, datatype: int, residence: int, comm: int) -> int:
    """Makes a sum that first multiplies this rank's elements by the value at the address `scalar`."""
    op = c_int()
    library().ncclRedOpCreatePreMulSum(op, scalar, datatype, residence, comm)
    return op.value


def red_op_destroy(op: int, comm: int) -> None:
    """Undoes `red_op_create_pre_mul_sum`."""
    library().ncclRedOpDestroy(op, comm)


def group_start() -> None:
    """Holds this thread's calls back until the matching `group_end`."""
    library().ncclGroupStart()


def group_end() -> None:
    """Runs the calls since `group_start` together."""
    library().ncclGroupEnd()


def group_simulate_end() -> SimInfo:
    """Ends a group with an estimate of its time, and does not run it."""
    info = SimInfo()
    library().ncclGroupSimulateEnd(info)
    return info


def set_encryption(config: EncryptionConfig | int) -> None:
    """Sets how the process's sockets are encrypted."""
    library().ncclSetEncryption(config)
