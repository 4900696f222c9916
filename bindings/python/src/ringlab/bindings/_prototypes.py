"""The C prototypes of the host API."""

import ctypes
from ctypes import c_char_p, c_int, c_size_t, c_uint, c_void_p
from typing import Any

from ringlab.bindings._types import UniqueId


class _Reference:
    """A pointer to data of the caller's: a ctypes object, an address, `None`, or bytes."""

    @staticmethod
    def from_param(value: Any) -> object:
        if isinstance(value, ctypes.Structure | ctypes._SimpleCData):
            return ctypes.byref(value)
        return c_void_p.from_param(value)


_KINDS = {"p": c_void_p, "r": _Reference, "i": c_int, "u": c_uint, "z": c_size_t, "s": c_char_p, "I": UniqueId}

_COLLECTIVES = {
    "ncclAllGather": "ppzipp",
    "ncclAllReduce": "ppziipp",
    "ncclAlltoAll": "ppzipp",
    "ncclBroadcast": "ppziipp",
    "ncclGather": "ppziipp",
    "ncclReduce": "ppziiipp",
    "ncclReduceScatter": "ppziipp",
    "ncclScatter": "ppziipp",
}

_ARGUMENTS = {
    **_COLLECTIVES,
    **{f"{name}Config": f"{kinds}r" for name, kinds in _COLLECTIVES.items()},
    "ncclAllReduceWithBias": "ppziippp",
    "ncclAllToAllv": "prrprripp",
    "ncclBcast": "pziipp",
    "ncclCommAbort": "p",
    "ncclCommCount": "pr",
    "ncclCommCuDevice": "pr",
    "ncclCommDeregister": "pp",
    "ncclCommDestroy": "p",
    "ncclCommFinalize": "p",
    "ncclCommGetAsyncError": "pr",
    "ncclCommGetUniqueId": "pr",
    "ncclCommGrow": "pirirr",
    "ncclCommInitAll": "rir",
    "ncclCommInitRank": "riIi",
    "ncclCommInitRankConfig": "riIir",
    "ncclCommInitRankScalable": "riiirr",
    "ncclCommMemStats": "pir",
    "ncclCommQueryProperties": "pr",
    "ncclCommRegister": "ppzr",
    "ncclCommResume": "p",
    "ncclCommRevoke": "pi",
    "ncclCommShrink": "prirri",
    "ncclCommSplit": "piirr",
    "ncclCommSuspend": "pi",
    "ncclCommUserRank": "pr",
    "ncclCommWindowDeregister": "pp",
    "ncclCommWindowRegister": "ppzri",
    "ncclGetErrorString": "i",
    "ncclGetLastError": "p",
    "ncclGetUniqueId": "r",
    "ncclGetVersion": "r",
    "ncclGroupEnd": "",
    "ncclGroupSimulateEnd": "r",
    "ncclGroupStart": "",
    "ncclMemAlloc": "rz",
    "ncclMemFree": "p",
    "ncclParamBind": "rs",
    "ncclParamDumpAll": "",
    "ncclParamGet": "prir",
    **{f"ncclParamGet{kind}": "pr" for kind in ("I8", "I16", "I32", "I64", "U8", "U16", "U32", "U64", "Str")},
    "ncclParamGetAllParameterKeys": "rr",
    "ncclParamGetParameter": "srr",
    "ncclPutSignal": "pziipziiupp",
    "ncclRecv": "pziipp",
    "ncclRedOpCreatePreMulSum": "rpiip",
    "ncclRedOpDestroy": "ip",
    "ncclSend": "pziipp",
    "ncclSetEncryption": "r",
    "ncclSignal": "iiiupp",
    "ncclWaitSignal": "irpp",
    "ncclWinGetUserPtr": "ppr",
}

#: The argument types of each function.
ARGUMENTS: dict[str, list[Any]] = {name: [_KINDS[kind] for kind in kinds] for name, kinds in _ARGUMENTS.items()}

#: What the few functions return that do not return an `ncclResult_t`.
RETURNS: dict[str, Any] = {"ncclGetErrorString": c_char_p, "ncclGetLastError": c_char_p, "ncclParamDumpAll": None}
