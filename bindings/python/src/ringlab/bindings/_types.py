"""The enumerations, handles, structures and errors of `nccl.h`, under nccl4py's names."""

import ctypes
from collections.abc import Sequence
from ctypes import c_bool, c_char_p, c_float, c_int, c_size_t, c_ubyte, c_uint, c_uint64
from enum import IntEnum
from typing import Any, ClassVar

#: The release whose structures these are. Older libraries read the leading fields that they know.
_VERSION = 23207
_MAGIC = 0xCAFEBEEF
_UNSET = -(2**31)


class Result(IntEnum):
    """`ncclResult_t`."""

    Success = 0
    UnhandledCudaError = 1
    SystemError = 2
    InternalError = 3
    InvalidArgument = 4
    InvalidUsage = 5
    RemoteError = 6
    InProgress = 7
    Timeout = 8
    NumResults = 9


class DataType(IntEnum):
    """`ncclDataType_t`."""

    Int8 = Char = 0
    Uint8 = 1
    Int32 = Int = 2
    Uint32 = 3
    Int64 = 4
    Uint64 = 5
    Float16 = Half = 6
    Float32 = Float = 7
    Float64 = Double = 8
    Bfloat16 = 9
    Float8e4m3 = 10
    Float8e5m2 = 11
    NumTypes = 12


class RedOp(IntEnum):
    """`ncclRedOp_t`."""

    Sum = 0
    Prod = 1
    Max = 2
    Min = 3
    Avg = 4
    NumOps = 5
    MaxRedOp = 2**31 - 1


class ScalarResidence(IntEnum):
    """`ncclScalarResidence_t`."""

    Device = 0
    HostImmediate = 1


class CommMemStat(IntEnum):
    """`ncclCommMemStat_t`."""

    GpuMemSuspend = 0
    GpuMemSuspended = 1
    GpuMemPersist = 2
    GpuMemTotal = 3


class EncryptionMode(IntEnum):
    """`ncclEncryptionMode_t`."""

    NONE = 0
    PSK = 1


class NCCLError(RuntimeError):
    """A call failed. `status` is its result code, and the message holds the library's own text."""

    def __init__(self, status: int, message: str = "") -> None:
        super().__init__(status, message)
        self.status = Result(status) if 0 <= status < Result.NumResults else status

    def __str__(self) -> str:
        name = f"nccl{self.status.name}" if isinstance(self.status, Result) else f"result {self.status}"
        return f"{name}: {self.args[1]}" if self.args[1] else name


class NotSupportedError(RuntimeError):
    """No library could be loaded."""


class FunctionNotFoundError(NotImplementedError):
    """The library does not export the function."""


class _Handle(int):
    @property
    def handle(self) -> int:
        """The address as a plain integer."""
        return int(self)


class Comm(_Handle):
    """`ncclComm_t`. A plain integer serves wherever one is taken."""


class Window(_Handle):
    """`ncclWindow_t`. A plain integer serves wherever one is taken."""


class _Struct(ctypes.Structure):
    @property
    def ptr(self) -> int:
        """The structure's address."""
        return ctypes.addressof(self)

    def __int__(self) -> int:
        return self.ptr


class _Text:
    """A `const char*` field as a `str`. The raw field has the same name after an underscore."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._field = f"_{name}"

    def __get__(self, struct: object, owner: type) -> str:
        return (getattr(struct, self._field, None) or b"").decode()

    def __set__(self, struct: object, text: str) -> None:
        setattr(struct, self._field, text.encode())


class _Versioned(_Struct):
    """Starts as the header's initialiser leaves it, and then takes fields by keyword."""

    _fields_: ClassVar[Sequence[Any]] = (("size_", c_size_t), ("magic", c_uint), ("version", c_uint))
    _defaults: ClassVar[dict[str, object]] = {}

    def __init__(self, **fields: object) -> None:
        super().__init__(ctypes.sizeof(self), _MAGIC, _VERSION)
        unset = {name: _UNSET for name, kind, *_ in self._fields_ if kind is c_int}
        for name, value in (unset | self._defaults | fields).items():
            setattr(self, name, value)

    def __setattr__(self, name: str, value: Any) -> None:
        # A misspelt field would otherwise be kept on the Python side and never reach the library.
        if not hasattr(type(self), name):
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")
        super().__setattr__(name, value)


def _ints(names: str) -> list[tuple[str, Any]]:
    return [(name, c_int) for name in names.split()]


class UniqueId(_Struct):
    """`ncclUniqueId`. `bytes(id)` and `UniqueId.from_buffer` carry it between processes."""

    _fields_ = (("internal", c_ubyte * 128),)

    @staticmethod
    def from_buffer(buffer: Any) -> "UniqueId":
        """A copy of the 128 bytes in `buffer`."""
        size = memoryview(buffer).nbytes
        if size != ctypes.sizeof(UniqueId):
            raise ValueError(f"a unique id has {ctypes.sizeof(UniqueId)} bytes, not {size}")
        return UniqueId.from_buffer_copy(buffer)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, UniqueId) and bytes(self) == bytes(other)


class Config(_Versioned):
    """`ncclConfig_t`."""

    _fields_ = (
        *_ints("blocking cga_cluster_size min_ctas max_ctas"),
        ("_net_name", c_char_p),
        *_ints("split_share traffic_class"),
        ("_comm_name", c_char_p),
        *_ints("collnet_enable cta_policy shrink_share nvls_ctas n_channels_per_net_peer nvlink_centric_sched"),
        *_ints("graph_usage_mode num_rma_ctx max_p2p_peers graph_stream_ordering launch_order_implicit"),
        *_ints("num_rma_sig rma_eager_init host_cft_mode nvls_host_mode"),
    )
    net_name = _Text()
    comm_name = _Text()


class CollConfig(_Versioned):
    """`ncclCollConfig_t`."""

    _fields_ = (
        ("ext", c_size_t),
        *_ints("min_ctas max_ctas nvls_ctas cga_cluster_size"),
        ("_alg_selection", c_char_p),
        *_ints("force_alg_selection cta_policy"),
        ("user_profiler_tag", c_uint64),
        ("launch_completion_event_handle", c_size_t),
    )
    _defaults: ClassVar[dict[str, object]] = {"force_alg_selection": 1}
    alg_selection = _Text()


class EncryptionConfig(_Versioned):
    """`ncclEncryptionConfig_t`."""

    _fields_ = (("mode", c_int), ("_psk", c_char_p))
    _defaults: ClassVar[dict[str, object]] = {"mode": EncryptionMode.NONE}
    psk = _Text()


class CommProperties(_Versioned):
    """`ncclCommProperties_t`, as far as NCCL 2.29 has it."""

    _fields_ = (
        *_ints("rank n_ranks cuda_dev nvml_dev"),
        ("device_api_support", c_bool),
        ("multimem_support", c_bool),
        *_ints("gin_type n_lsa_teams"),
        ("host_rma_support", c_bool),
        *_ints("railed_gin_type"),
    )
    _defaults: ClassVar[dict[str, object]] = {"version": 22907}


class SimInfo(_Versioned):
    """`ncclSimInfo_t`."""

    _fields_ = (("estimated_time", c_float),)
    _defaults: ClassVar[dict[str, object]] = {"magic": 0x74685283, "estimated_time": -1.0}


class WaitSignalDesc(_Struct):
    """`ncclWaitSignalDesc_t`."""

    _fields_ = _ints("op_cnt peer sig_idx ctx")
