"""The `Work` objects that the backend's operations return to torch."""

import functools
import json
import os
import random
import sys
from datetime import timedelta

import torch
import torch.distributed as dist

from ringlab import _frames
from ringlab.torch_backend._call import Call
from ringlab.torch_backend._futures import future_of

#: With a seed, `is_completed` is false up to so many times more than it need be.
_SEEDED_POLLS_MAX = 3


def _completed(value: object) -> torch.futures.Future:
    future = torch.futures.Future()
    future.set_result(value)
    return future


def _outcome(name: str) -> object:
    return getattr(torch._C._distributed_c10d.WorkResult, name)


@functools.cache
def _success() -> torch.futures.Future:
    return _completed(_outcome("SUCCESS"))


@functools.cache
def _seeded(rank: int) -> random.Random | None:
    seed = json.loads(os.environ.get("RINGLAB_RUN", "{}")).get("seed")
    return None if seed is None else random.Random(f"{seed}/{rank}")


class Done(dist.Work):
    """A call that has run on the calling thread."""

    def __init__(self, tensors: list[torch.Tensor]) -> None:
        super().__init__()
        self._tensors = tensors

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True

    def result(self) -> list[torch.Tensor]:
        return self._tensors

    def get_future(self) -> torch.futures.Future:
        return _completed(self._tensors)

    def get_future_result(self) -> torch.futures.Future:
        return _success()


class Pending(dist.Work):
    """A call that runs in the background."""

    def __init__(self, call: Call, tensors: list[torch.Tensor], limit: float | None = None) -> None:
        super().__init__()
        self._call, self._tensors, self._limit = call, tensors, limit
        self._future: torch.futures.Future | None = None
        chance = _seeded(call.group.job_rank)
        self._false_polls = chance.randint(0, _SEEDED_POLLS_MAX) if chance else 0

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._call.wait(timeout.total_seconds() if timeout and timeout > timedelta(0) else self._limit)
        return True

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        self._false_polls -= 1
        return self._call.is_delivered or (self._false_polls < 0 and self._call.poll())

    def source_rank(self) -> int:
        return self._call.sender

    # torch before 2.14 calls it by this name.
    _source_rank = source_rank

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def get_future(self) -> torch.futures.Future:
        if self._future is None:
            is_for_python = not _frames.is_from_reducer(sys._getframe())
            self._future = future_of(self._call, self._tensors, is_for_python=is_for_python)
        return self._future

    def get_future_result(self) -> torch.futures.Future:
        """What the flight recorder waits for."""
        call, future = self._call, torch.futures.Future()

        def complete() -> None:
            future.set_result(_outcome("SUCCESS" if call.error is None else "COMM_ERROR"))

        complete() if call.is_delivered else call.on_delivery.append(complete)
        return future
