"""The `Work` objects that the backend's operations return to torch."""

from concurrent.futures import Future, wait
from datetime import timedelta

import torch
import torch.distributed as dist


class Done(dist.Work):
    """A collective. It has run on the calling thread, so there is nothing to wait for."""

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
        future = torch.futures.Future()
        future.set_result(self._tensors)
        return future


class Pending(dist.Work):
    """A send or a receive, which another thread moves."""

    def __init__(self, tensors: list[torch.Tensor], moved: Future[None], peer: int, timeout: timedelta) -> None:
        super().__init__()
        self._tensors, self._moved, self._peer, self._timeout = tensors, moved, peer, timeout

    def wait(self, timeout: timedelta | None = None) -> bool:
        seconds = (timeout or self._timeout).total_seconds()
        if not wait([self._moved], seconds).done:
            raise dist.DistBackendError(f"rank {self._peer} did not do its part of a transfer within {seconds:g} s")
        self._moved.result()
        return True

    def is_completed(self) -> bool:
        return self._moved.done()

    def result(self) -> list[torch.Tensor]:
        self.wait()
        return self._tensors

    def get_future(self) -> torch.futures.Future:
        future = torch.futures.Future()

        def pass_on(moved: Future[None]) -> None:
            if error := moved.exception():
                future.set_exception(error)
            else:
                future.set_result(self._tensors)

        self._moved.add_done_callback(pass_on)
        return future
