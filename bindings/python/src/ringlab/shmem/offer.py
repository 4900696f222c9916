"""Importing this makes `rocshmem4py` and `_rocshmem4py` stand for `ringlab.shmem`, even if the real ones are there.

`ringlab run` does so by itself. Under another launcher, give pytest `-p ringlab.shmem.offer`.
"""

import importlib
import importlib.abc
import importlib.util
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType

_MODULES = {
    "_rocshmem4py": "ringlab.shmem._extension",
    "rocshmem4py": "ringlab.shmem",
    "rocshmem4py.interop": "ringlab.shmem.interop",
    "rocshmem4py.interop.torch": "ringlab.shmem.interop.torch",
}


class _Finder(importlib.abc.MetaPathFinder, importlib.abc.Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        return importlib.util.spec_from_loader(name, self) if name in _MODULES else None

    def exec_module(self, module: ModuleType) -> None:
        own = importlib.import_module(_MODULES[module.__name__])
        if module.__name__ == "_rocshmem4py":
            # Programs check this one's name, so it is a copy.
            vars(module).update({name: value for name, value in vars(own).items() if name not in vars(module)})
        else:
            sys.modules[module.__name__] = own


FINDER = _Finder()
sys.meta_path.insert(0, FINDER)
