"""Finds races: uses of a tensor while an asynchronous call owns it.

The call works on copies, and the program's tensor gets the result only when the program has a right to it. A write
meanwhile shows in the tensor's version or its bytes. A use of the very object that the user passed is caught where it
happens.
"""

import contextlib
import ctypes
import math
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch.utils._pytree import tree_leaves

from ringlab import _frames
from ringlab._front_end import RACE, encoded, front_end
from ringlab.torch_backend._tensors import is_packed, packed_copy

#: The functions that read a tensor's values, and give no tensor.
_READERS = {"item", "tolist", "equal", "allclose", "is_nonzero", "__bool__", "__float__", "__int__", "__format__"}
_POISON_BYTE = 0x55

_memcmp = ctypes.CDLL(None).memcmp
_memcmp.argtypes = (ctypes.c_size_t,) * 3

#: Guards all claims, and the calls that hold them.
lock = threading.RLock()
#: The claims on each storage, by its address, the oldest first.
_claims: "dict[int, list[Claim]]" = {}


class RaceError(RuntimeError):
    """A tensor was used while a call owned it."""


class Claim:
    """One call's hold on one tensor."""

    def __init__(self, call: Any, tensor: torch.Tensor, *, is_output: bool, copy: torch.Tensor | None) -> None:
        self.call, self.is_output = call, is_output
        #: Where the call's result lies until it is delivered, if that is in one piece.
        self.result: torch.Tensor | None = None
        self._tensor, self._storage = tensor.detach(), tensor.untyped_storage().data_ptr()
        self._guarded: torch.Tensor | None = None
        self.is_reported = False
        self._remember(copy)
        _claims.setdefault(self._storage, []).append(self)

    def guard(self, tensor: torch.Tensor) -> None:
        """Catches each use of this very object."""
        if type(tensor) in (torch.Tensor, _Guarded):
            tensor.__class__, self._guarded = _Guarded, tensor

    def release(self) -> None:
        others = [claim for claim in _claims.pop(self._storage, ()) if claim is not self]
        if others:
            _claims[self._storage] = others
        if self._guarded is not None and all(claim._guarded is not self._guarded for claim in others):
            self._guarded.__class__ = torch.Tensor

    def covers(self, tensor: torch.Tensor) -> bool:
        """Whether the tensor is the claimed one, or a packed part of it."""
        start, end = _extent(tensor)
        own = self._tensor
        is_inside = own.data_ptr() <= start and end <= _extent(own)[1]
        return is_inside and own.dtype == tensor.dtype and is_packed(own) and is_packed(tensor)

    def part_of_result(self, tensor: torch.Tensor) -> torch.Tensor:
        """Where the result for a tensor that the claim covers will lie."""
        assert self.result is not None
        first = (tensor.data_ptr() - self._tensor.data_ptr()) // tensor.itemsize
        return self.result.view(-1)[first : first + tensor.numel()].view(tensor.shape)

    def overlaps(self, tensor: torch.Tensor) -> bool:
        """Whether the two surely share an element. Views with gaps may interleave."""
        own = self._tensor
        (start, end), (own_start, own_end) = _extent(tensor), _extent(own)
        has_no_gaps = end - start == tensor.nbytes and own_end - own_start == own.nbytes
        return start == own_start or (has_no_gaps and start < own_end and own_start < end)

    def check(self) -> RaceError | None:
        """Reports a change since the claim was made."""
        tensor = self._tensor
        if self.is_reported:
            return None
        if self.is_freed():
            return self.race("freed the memory of")
        values = tensor if is_packed(tensor) else packed_copy(tensor)
        has_changed = self._version != self._own_version()
        if has_changed or _memcmp(values.data_ptr(), self._copy.data_ptr(), values.nbytes):
            return self.race("wrote to")
        return None

    def is_freed(self) -> bool:
        return bool(self._tensor.untyped_storage().data_ptr() != self._storage)

    def race(self, deed: str, line: str | None = None) -> RaceError:
        """Reports what the program has done to the tensor, at a line if that is known."""
        call, self.is_reported = self.call, True
        where, role = f" at {line}" if line else "", "output" if self.is_output else "input"
        text = f"rank {call.group.job_rank}{where} {deed} the {role} of {call.describe()} before waiting for that call"
        front_end().report(RACE, call.group.job_rank, encoded(text))
        return RaceError(f"race: {text}")

    def _remember(self, copy: torch.Tensor | None) -> None:
        self._copy, self._version = packed_copy(self._tensor) if copy is None else copy, self._own_version()

    def _own_version(self) -> int | None:
        # Views share one counter, so it tells only of a tensor that fills its storage.
        tensor = self._tensor
        return None if tensor.is_inference() or tensor.nbytes != tensor.untyped_storage().nbytes() else tensor._version


def _extent(tensor: torch.Tensor) -> tuple[int, int]:
    last = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.data_ptr(), tensor.data_ptr() + (last + 1) * tensor.itemsize


def can_be_claimed(tensor: torch.Tensor) -> bool:
    return not tensor.is_sparse and tensor.numel() > 0


def has_claims() -> bool:
    return bool(_claims)


def claims_on(tensor: torch.Tensor) -> list[Claim]:
    """The claims on any element of a tensor, the oldest first."""
    if not _claims or not can_be_claimed(tensor):
        return []
    return [claim for claim in _claims.get(tensor.untyped_storage().data_ptr(), ()) if claim.overlaps(tensor)]


@contextlib.contextmanager
def rewriting(tensors: Iterable[torch.Tensor]) -> Iterator[None]:
    """Lets ringlab itself write tensors that other calls have claimed."""
    claims = [claim for tensor in tensors for claim in claims_on(tensor)]
    for claim in claims:
        claim.check()
    yield
    for claim in claims:
        claim._remember(None)


def poison(tensor: torch.Tensor) -> None:
    """Fills an output with values that are plainly no result."""
    with torch.inference_mode(tensor.is_inference()):
        is_real = tensor.is_floating_point() or tensor.is_complex()
        pattern = int.from_bytes([_POISON_BYTE] * tensor.itemsize, "little")
        tensor.data.fill_(math.nan if is_real else tensor.dtype == torch.bool or pattern)


def report_changes() -> None:
    """Reports every claimed tensor that has been changed."""
    with lock, unguarded():
        for claim in [claim for claims in _claims.values() for claim in claims]:
            claim.check()


#: A block in which guarded tensors behave as any other.
unguarded = torch._C.DisableTorchFunctionSubclass


class _Guarded(torch.Tensor):
    """The class that a user's tensor has while a call owns it."""

    __slots__ = ()

    @classmethod
    def __torch_function__(
        cls, function: Callable[..., Any], types: Any, arguments: Any = (), named: dict[str, Any] | None = None
    ) -> Any:
        name, named = getattr(function, "__name__", ""), named or {}
        with unguarded():
            tensors = [leaf for leaf in tree_leaves((arguments, named)) if type(leaf) is cls]
            before = [(tensor, tensor.shape, None if tensor.is_inference() else tensor._version) for tensor in tensors]
            with lock:
                claims = [list(claims_on(tensor)) for tensor in tensors]
            result = function(*arguments, **named)
            for (tensor, shape, version), own in zip(before, claims, strict=True):
                is_first = bool(arguments) and arguments[0] is tensor
                is_target = result is tensor or (is_first and name == "__setitem__")
                is_written = is_target and version is not None and version != tensor._version
                is_written &= shape == tensor.shape and name not in ("t_", "transpose_")
                is_read = _reads(name, tensor, result, is_first=is_first)
                for claim in own:
                    if not claim.is_reported and (is_written or (is_read and claim.is_output)):
                        line = _frames.line_of(_frames.program_frame(sys._getframe()))
                        raise claim.race("wrote to" if is_written else "read", line)
            return result


def _reads(name: str, tensor: torch.Tensor, result: Any, *, is_first: bool) -> bool:
    """Whether a function that was given the tensor has used its values, and not only its type or its shape."""
    if not isinstance(result, torch.Tensor):
        return name in _READERS
    is_for_layout = name.endswith("_like") or name.startswith(("new", "__get__"))
    is_for_layout |= not is_first and (name == "to" or name.endswith(("_as", "_as_")))
    if is_for_layout or type(result) is not torch.Tensor or result.layout != torch.strided:
        return False
    return bool(result.untyped_storage().data_ptr() != tensor.untyped_storage().data_ptr())
