"""What `ringlab run` adds to every Python that it starts, by putting this folder on `PYTHONPATH`.

It offers the ringlab package to a program that lacks it. And where there is no GPU, it has ringlab's torch backend
serve `backend="nccl"`. Nothing is imported before the program needs it.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType, TracebackType
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_C10D = "torch.distributed.distributed_c10d"
#: What PyTorch says when a program asks for a GPU and there is none.
_NO_GPU = ("no NVIDIA driver", "No CUDA GPUs", "No HIP GPUs", "not compiled with CUDA", "_cuda_setDevice", "device_id")
_HINT = (
    'ringlab: there is no GPU here. backend="nccl" still works, on CPU tensors, so choose the device as in '
    '`device = "cuda" if torch.cuda.is_available() else "cpu"`'
)


class _TorchFinder:
    """Patches torch.distributed once it has been imported."""

    def find_spec(self, name: str, path: "Sequence[str] | None", target: object = None) -> "ModuleSpec | None":
        if name != _C10D:
            return None
        import importlib.util

        sys.meta_path.remove(self)
        spec = importlib.util.find_spec(name)
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_patch(module: "ModuleType") -> None:
                execute(module)
                _patch(module)

            loader.exec_module = execute_and_patch
        return spec


def _patch(c10d: "Any") -> None:
    make_group, report = c10d._new_process_group_helper, sys.excepthook

    def make_served_group(size: int, rank: int, ranks: object, backend: str, *rest: object, **named: object) -> object:
        if "ringlab" in backend or ("nccl" in backend and not sys.modules["torch"].cuda.is_available()):
            from ringlab.torch_backend import _serve_without_gpu

            backend = _serve_without_gpu(backend, says_so=rank == 0 and not ranks)
        return make_group(size, rank, ranks, backend, *rest, **named)

    def report_with_hint(kind: "type[BaseException]", error: BaseException, trace: "TracebackType | None") -> None:
        report(kind, error, trace)
        if any(text in str(error) for text in _NO_GPU) and not sys.modules["torch"].cuda.is_available():
            print(_HINT, file=sys.stderr)

    c10d._new_process_group_helper, sys.excepthook = make_served_group, report_with_hint


def _run_hidden_module() -> None:
    """Runs the `sitecustomize` that this one stands in front of, if there is one."""
    own = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ModuleNotFoundError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, own)


sys.path[:] = [folder for folder in sys.path if not folder.endswith(os.path.join("ringlab", "_site"))]
if sys.hexversion >= 0x030A0000:
    sys.path.append(os.path.dirname(os.path.dirname(_HERE)))
    sys.meta_path.insert(0, _TorchFinder())
_run_hidden_module()
