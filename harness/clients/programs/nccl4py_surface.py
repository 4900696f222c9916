"""Holds `ringlab.bindings` against nccl4py's: names, argument order, values and the bytes of structures."""

import ctypes
import enum
import inspect
import re

from nccl.bindings import nccl as theirs

from ringlab import bindings as ours

#: These set up kernels' own communication. They are declared in `nccl_device.h`, and are left out.
DEVICE_API = re.compile(r"dev_comm_|team_|ll_a2a_|\w+_barrier_|get_\w+_(pointer|le_info)$|comm_query_properties")


def check_functions() -> int:
    functions = {name: value for name, value in vars(theirs).items() if inspect.isroutine(value) and name[0] != "_"}
    host_api = [name for name in functions if not DEVICE_API.match(name)]
    for name in host_api:
        declared = re.findall(r"(\w+)[,)]", (functions[name].__doc__ or "").partition("\n")[0])
        assert list(inspect.signature(getattr(ours, name)).parameters) == declared, name
    return len(host_api)


def check_enumerations() -> int:
    enumerations = {name: value for name, value in vars(ours).items() if isinstance(value, enum.EnumMeta)}
    for name, value in enumerations.items():
        assert dict(value.__members__) == dict(getattr(theirs, name).__members__), name
    return len(enumerations)


def check_structures() -> int:
    names = ["Config", "CollConfig", "EncryptionConfig", "SimInfo", "WaitSignalDesc"]
    for name in names:
        mine, other = getattr(ours, name)(), getattr(theirs, name)()
        fields = [field for field in vars(type(other)) if not re.match("_|from_|ptr$", field)]
        for number, field in enumerate(fields):
            assert getattr(mine, field) == getattr(other, field), f"{name}.{field} starts as another value"
            if not isinstance(getattr(mine, field), str):
                setattr(mine, field, number + 1)
                setattr(other, field, number + 1)
        assert bytes(mine) == ctypes.string_at(other.ptr, ctypes.sizeof(mine)), name
    return len(names)


print(f"{check_functions()} functions, {check_enumerations()} enumerations and {check_structures()} structures agree")
