"""A fake AMD machine inside this process, for tests of tools that use `amdsmi` or hip-python.

Call `load()` before those packages are imported, so that they find the fake libraries. `ringlab.lab_plugin` does that
for pytest. The methods of `Lab` are the functions of `ringlab/lab.h`.
"""

import contextlib
import ctypes
import functools
import os
from collections.abc import Iterator
from ctypes import c_char_p, c_int, c_uint64, c_void_p
from pathlib import Path
from typing import Any

from ringlab.bindings._loader import libraries_folder

__all__ = ["Findings", "Lab", "LabError", "load"]

_NO_NUMBER = 2**64 - 1
#: The result of each function, and then its arguments.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "open": (c_void_p, c_char_p, c_uint64),
    "open_yaml": (c_void_p, c_char_p, c_uint64),
    "close": (c_int, c_void_p),
    "fault": (c_int, c_void_p, c_char_p),
    "set_sensor": (c_int, c_void_p, c_int, c_char_p, c_uint64),
    "fail_gpu": (c_int, c_void_p, c_int),
    "advance": (c_int, c_void_p, c_uint64),
    "set_timeout": (c_int, c_void_p, c_uint64),
    "calls": (c_uint64, c_void_p, c_char_p),
    "fired": (c_uint64, c_void_p),
    "now": (c_uint64, c_void_p),
    "trace": (c_char_p, c_void_p),
    "held": (c_char_p, c_void_p),
    "ranges": (c_char_p, c_void_p),
    "sysroot": (c_char_p, c_void_p),
    "present_files": (c_int, c_void_p),
    "sweep_next": (c_char_p, c_void_p),
    "sweep_end": (c_int, c_void_p),
}


class LabError(RuntimeError):
    """The lab could not do what it was asked."""


class Findings(AssertionError):
    """The code under test leaked or misused something, or never reached a fault."""

    def __init__(self, findings: list[str]) -> None:
        super().__init__("\n  ".join(["the lab is not clean:", *findings]))
        self.findings = findings


@functools.cache
def _library() -> ctypes.CDLL:
    try:
        folder = Path(libraries_folder())
    except FileNotFoundError as error:
        raise LabError(f"{error}, and it carries the fake libraries") from None
    except OSError as error:
        raise LabError(str(error)) from None
    library = ctypes.CDLL(str(folder / "libringlab-lab.so"))
    library.ringlab_last_error.restype = c_char_p
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(library, f"ringlab_lab_{name}")
        function.restype, function.argtypes = result, arguments
    os.environ.update(dict.fromkeys(["ROCM_PATH", "ROCM_HOME", "HIP_PATH"], str(folder.parent)))
    return library


def load() -> None:
    """Loads the fake ROCm into this process, and points `ROCM_PATH`, `ROCM_HOME` and `HIP_PATH` at it."""
    _library()


def _last_error() -> str:
    return os.fsdecode(_library().ringlab_last_error())


def _lines(text: str) -> list[str]:
    return text.split("\n")[:-1]


def _call(name: str, *arguments: Any) -> Any:
    for argument, kind in zip(arguments, _PROTOTYPES[name][1:], strict=True):
        # ctypes would cut either short without a word.
        if (kind in (c_int, c_uint64) and kind(argument).value != argument) or (kind is c_char_p and b"\0" in argument):
            raise LabError(f"{name} cannot take {argument!r}")
    result = getattr(_library(), f"ringlab_lab_{name}")(*arguments)
    if result in (None, -1, _NO_NUMBER) and _last_error():
        raise LabError(_last_error())
    return result


def _set_variable(name: str, value: str | None) -> None:
    if value is None:
        os.environ.pop(name, None)
    else:
        os.environ[name] = value


class Lab:
    """An open lab. A process has one at a time. Leaving a `with` block closes it, and raises its `Findings`."""

    def __init__(self, machine: str | os.PathLike[str] = "default", seed: int = 0, *, yaml: str | None = None) -> None:
        """Opens a lab on a preset or a machine file, or on `yaml`, the text of a machine file."""
        if yaml is not None and machine != "default":
            raise LabError("give either a machine or its yaml")
        self._lab: int | None = (
            _call("open", os.fsencode(machine), seed) if yaml is None else _call("open_yaml", yaml.encode(), seed)
        )
        self._at_close = contextlib.ExitStack()
        self._unreported: list[str] = []

    def __enter__(self) -> "Lab":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        # Code that an exception has cut short leaks as a matter of course.
        if (findings := self.close()) and kind is None:
            raise Findings(findings)

    def close(self) -> list[str]:
        """Closes the lab, and returns its findings. A lab that is closed already has none."""
        if self._lab is None:
            return []
        with self._at_close:
            lab, self._lab = self._lab, None
            _call("close", lab)
            return self._unreported + _lines(_last_error())

    def fault(self, fault: str) -> None:
        """Plans a fault, such as `hipMalloc#2=error`. Uses count from now on."""
        _call("fault", self._lab, fault.encode())

    def set_sensor(self, gpu: int, sensor: str, value: int) -> None:
        """Changes a key of a GPU's `sensors`, such as `temperature_c`."""
        _call("set_sensor", self._lab, gpu, sensor.encode(), value)

    def fail_gpu(self, gpu: int) -> None:
        """Makes a GPU's streams and sensors fail for good."""
        _call("fail_gpu", self._lab, gpu)

    def setenv(self, name: str, value: str | None) -> None:
        """Sets an environment variable until the lab closes, or with `None` unsets it."""
        if self._lab is None:
            raise LabError("the lab is not open")
        before = os.environ.get(name)
        _set_variable(name, value)
        self._at_close.callback(_set_variable, name, before)

    def advance(self, seconds: float) -> None:
        """Moves the lab's clock on."""
        _call("advance", self._lab, round(seconds * 1e9))

    def set_timeout(self, seconds: float) -> None:
        """Sets how long a `hang` fault may hold a call."""
        _call("set_timeout", self._lab, round(seconds * 1e3))

    def present_files(self) -> None:
        """Shows the machine's files at their usual paths. This needs `libringlab-lab.so` in `LD_PRELOAD`."""
        _call("present_files", self._lab)

    def calls(self, call: str) -> int:
        """How often a call has been made in this lab."""
        return int(_call("calls", self._lab, call.encode()))

    def fired(self) -> int:
        """How often any fault has fired in this lab."""
        return int(_call("fired", self._lab))

    def now(self) -> float:
        """The lab's clock, in seconds."""
        return int(_call("now", self._lab)) / 1e9

    def trace(self) -> list[str]:
        """The calls in order, with their arguments."""
        return self._list("trace")

    def held(self) -> list[str]:
        """What the program holds now, oldest first."""
        return self._list("held")

    def ranges(self) -> list[str]:
        """What ROCTx saw, in order."""
        return self._list("ranges")

    def sysroot(self) -> Path:
        """A folder with the machine's files, which is removed when the lab closes."""
        return Path(os.fsdecode(_call("sysroot", self._lab)))

    def sweep(self) -> Iterator[str]:
        """Gives the fault of each round of a loop: first "" for none, and then each call that the first round made.

        After the last round it raises the `Findings` of all rounds.
        """
        while (fault := _call("sweep_next", self._lab)) is not None:
            try:
                yield fault.decode()
            except GeneratorExit:
                # The loop was left early, and an exception from here would be lost. Closing reports the findings.
                if self._lab is not None and _call("sweep_end", self._lab):
                    self._unreported += _lines(_last_error())
                raise
        if _call("sweep_end", self._lab):
            raise Findings(_lines(_last_error()))

    def _list(self, name: str) -> list[str]:
        return _lines(os.fsdecode(_call(name, self._lab)))
