"""Finding and opening the library. Nothing is opened before the first call."""

import ctypes
import os
import shutil
import subprocess
import sysconfig
import threading
from collections.abc import Callable, Iterator
from ctypes.util import find_library
from typing import Any

from ringlab.bindings._prototypes import ARGUMENTS, RETURNS
from ringlab.bindings._types import FunctionNotFoundError, NCCLError, NotSupportedError, Result

_EVERY_LIBRARY_EXPORTS = "ncclGetUniqueId"
_ONLY_RINGLAB_EXPORTS = "ringlab_ncclGetUniqueId"


class Library:
    """An open library. Its attributes are its C functions, which raise `NCCLError` when they fail."""

    def __init__(self, name: str, scope: int) -> None:
        self._dll = ctypes.CDLL(name, os.RTLD_NOW | scope)
        path = _file_with_nccl(self._dll)
        if path is None:
            raise OSError(f"{name} is not an NCCL or RCCL library: it lacks {_EVERY_LIBRARY_EXPORTS}")
        self.path = path
        self.is_ringlab = hasattr(self._dll, _ONLY_RINGLAB_EXPORTS)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in ARGUMENTS:
            raise AttributeError(name)
        try:
            function = self._dll[name]
        except AttributeError:
            raise FunctionNotFoundError(f"function {name} is not found in {self.path}") from None
        function.argtypes = ARGUMENTS[name]
        function.restype = RETURNS.get(name, ctypes.c_int)
        if name not in RETURNS:
            function.errcheck = self.check  # type: ignore[assignment]
        setattr(self, name, function)
        return function

    def function(self, name: str) -> Any:
        """A C function that is not one of NCCL's, with no types set."""
        return self._dll[name]

    def check(self, status: int, *_call: object) -> None:
        """Raises the error that `status` stands for, if any."""
        if status and status != Result.InProgress:
            raise NCCLError(status, self.last_error(0))

    def last_error(self, comm: int) -> str:
        """The library's message for its latest error; NCCL before 2.13 gives none."""
        try:
            return text(self.ncclGetLastError(comm))
        except FunctionNotFoundError:
            return ""


def text(raw: bytes | None) -> str:
    """A C string as text."""
    return (raw or b"").decode(errors="replace")


def _file_with_nccl(dll: ctypes.CDLL) -> str | None:
    if not hasattr(dll, _EVERY_LIBRARY_EXPORTS):
        return None
    info = (ctypes.c_char_p * 4)()  # Dl_info, whose first field is the file name.
    ctypes.CDLL(None).dladdr(dll[_EVERY_LIBRARY_EXPORTS], info)
    return os.fsdecode(info[0] or b"")


def _system_candidates() -> Iterator[str]:
    if cached := find_library("rccl"):
        yield cached
    for variable in ("ROCM_PATH", "HIP_PATH"):
        if root := os.environ.get(variable):
            yield os.path.join(root, "lib", "librccl.so")
    yield "librccl.so"
    yield "libnccl.so.2"


def libraries_folder() -> str:
    """The folder that `ringlab libs` prints."""
    # The wheel's program is beside the interpreter's other scripts, which need not be on PATH.
    scripts = [sysconfig.get_path("scripts"), *os.get_exec_path(), sysconfig.get_path("scripts", "posix_user")]
    program = shutil.which("ringlab", path=os.pathsep.join(scripts))
    if program is None:
        raise FileNotFoundError("no `ringlab` program is installed")
    answer = subprocess.run([program, "libs"], stdin=subprocess.DEVNULL, capture_output=True, check=False)
    if answer.returncode != 0:
        raise OSError(f"`{program} libs` failed: {text(answer.stderr).strip()}")
    return os.fsdecode(answer.stdout.removesuffix(b"\n"))


def _installed(scope: int) -> Library:
    # Not `librccl.so`: it needs this one by name, and so would be given a vendor's that is loaded already.
    return Library(os.path.join(libraries_folder(), "libnccl.so.2"), scope)


def _search() -> Library:
    # All symbols come from one file: a handle made by one library would crash another.
    only = _file_with_nccl(ctypes.CDLL(None)) or os.environ.get("NCCL_LIBRARY")
    failures = []
    for candidate in [only] if only else _system_candidates():
        try:
            return Library(candidate, os.RTLD_GLOBAL)
        except OSError as error:
            failures.append(f"{candidate}: {str(error).removeprefix(f'{candidate}: ')}")
    if only:
        raise NotSupportedError(f"cannot load NCCL_LIBRARY={failures[0]}")
    try:
        return _installed(os.RTLD_GLOBAL)
    except OSError as error:
        lines = ["no NCCL, RCCL or ringlab library could be loaded:", *failures, str(error)]
        raise NotSupportedError("\n  ".join(lines) + "\nInstall ringlab, or name a library in NCCL_LIBRARY.") from None


def _search_for_ringlab() -> Library:
    found = library()
    try:
        # A vendor's library is in use, perhaps by torch, and must keep the global names.
        return found if found.is_ringlab else _installed(os.RTLD_LOCAL)
    except OSError as error:
        raise NotSupportedError(f"host memory needs ringlab's library, which {found.path} is not; {error}") from None


def _once(search: Callable[[], Library]) -> Callable[[], Library]:
    lock = threading.Lock()
    found: list[Library] = []

    def get() -> Library:
        if not found:
            with lock:
                if not found:
                    found.append(search())
        return found[0]

    return get


#: The library behind `ringlab.bindings`, which may be a vendor's.
library = _once(_search)

#: ringlab's own library, the only one that takes host memory.
ringlab_library = _once(_search_for_ringlab)
