"""The state between init and finalize, and the one way into the library."""

import collections
import ctypes
import enum
import os
import re
import struct
import sys

from ringlab import _frames
from ringlab._communicator import Communicator
from ringlab._front_end import front_end, site_at
from ringlab._interrupt import abortable
from ringlab.bindings._loader import ringlab_library
from ringlab.shmem import _gpu

_HEAP_BYTES = 1 << 30
_TEAMS_MAX = 40
_IS_ON_STREAM, _HAS_OTHER_SYNC = 1, 2
_WORDS = 7
#: With one of these, a program can order its PEs by means that the library does not see.
_OTHER_SYNC = ("mpi4py.MPI", "torch.distributed")


class Code(enum.Enum):
    """A call's number in `bindings/c/src/api/shmem.rs`, its arguments as `struct` names them, and whether it waits."""

    POINTER = 0, "Qq", False
    ALLOCATE = 1, "QQQ", True
    FREE = 2, "Q", True
    PUT = 3, "QQQqQ", False
    GET = 4, "QQQqQ", False
    PUT_SIGNAL = 5, "QQQQQqq", False
    SIGNAL_WAIT = 6, "QqQ", True
    ATOMIC = 7, "QqQQQQQ", False
    FENCE = 8, "", False
    QUIET = 9, "", False
    BARRIER = 10, "q", True
    SYNC = 11, "q", True
    ALL_TO_ALL = 12, "qQQQ", True
    BROADCAST = 13, "qQQQq", True
    SPLIT = 14, "qqqq", True
    DESTROY_TEAM = 15, "q", False
    TEAM_SIZE = 16, "q", False
    TRANSLATE = 17, "qqq", False
    FINALIZE = 18, "", True

    def __init__(self, number: int, arguments: str, waits: bool) -> None:
        self.number, self.waits = number, waits
        self.pack = struct.Struct(f"=5Q{arguments}{8 * (_WORDS - len(arguments))}x").pack


class Session:
    """One PE."""

    def __init__(self, unique_id: bytes, pe: int, pes: int, *, has_other_sync: bool) -> None:
        heap_bytes, teams_max = _size("ROCSHMEM_HEAP_SIZE", _HEAP_BYTES), _size("ROCSHMEM_MAX_NUM_TEAMS", _TEAMS_MAX)
        self.comm = Communicator(unique_id, pe, pes, local_rank=_gpu.current(), name="rocSHMEM")
        self.calls: collections.Counter[str] = collections.Counter()
        #: The lengths of the local buffers that have been registered, by their addresses.
        self.registered: dict[int, int] = {}
        self._has_other_sync, self._has_checks = has_other_sync, front_end().checks()
        self._call, self._check = front_end().shmem, ringlab_library().check
        is_on_gpu, site = ctypes.c_bool(), site_at(_frames.program_frame(sys._getframe()), "rocshmem_init")
        try:
            arguments = self.comm.handle, heap_bytes, teams_max, site, is_on_gpu
            self._check(abortable(self.comm.abort, front_end().shmem_open, *arguments))
        except BaseException:
            self.comm.abort()
            raise
        #: Whether the heap is on a GPU, and not in host memory.
        self.is_on_gpu = is_on_gpu.value

    def call(self, name: str, code: Code, *arguments: int, stream: int | None = None) -> int:
        """Makes the call that the program knows as `name`, and gives its result as a signed number."""
        flags, frame = 0 if stream is None else _IS_ON_STREAM, None
        if self._has_checks:
            frame = _frames.program_frame(sys._getframe(1))
            if self._has_other_sync or not sys.modules.keys().isdisjoint(_OTHER_SYNC):
                flags |= _HAS_OTHER_SYNC
        try:
            request = code.pack(self.comm.handle, code.number, flags, stream or 0, site_at(frame, name), *arguments)
        except struct.error as error:
            raise TypeError(f"{name}: an argument is no integer, or is out of range ({error})") from None
        self.calls[name] += 1
        result = ctypes.c_int64()
        status = abortable(self.comm.abort, self._call, request, result) if code.waits else self._call(request, result)
        if status:
            self._check(status)
        return result.value


def _size(variable: str, default: int) -> int:
    text = os.environ.get(variable, "").strip() or str(default)
    match = re.fullmatch(r"(\d+)([KMG]?)", text.upper(), re.ASCII)
    size = int(match[1]) << 10 * " KMG".index(match[2] or " ") if match else 0
    if not 0 < size < 2**63:
        raise RuntimeError(f"{variable}={text}: it must be a positive number, which K, M or G may follow")
    return size


active: Session | None = None


def session() -> Session:
    """The PE, once it has been initialised."""
    if active is None:
        raise RuntimeError("rocSHMEM is not initialised: call rocshmem_init, init_with_mpi or init_with_torch")
    return active


def check_new() -> None:
    """Refuses a second init."""
    if active is not None:
        raise RuntimeError("rocSHMEM is initialised already; finalise it first")
