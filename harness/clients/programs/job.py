"""What the programs for the vendors' bindings share. It uses nothing of ringlab's."""

import os
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

RANK, SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
COUNT = 100_003

#: `DATA[r, b]` is block b of rank r's input. Sums of these are exact.
DATA = np.random.default_rng(0).integers(-1000, 1000, (SIZE, SIZE, COUNT)).astype(np.float32)


def share_id(make: Callable[[], bytes]) -> bytes:
    """Gives every rank the id that rank 0 makes."""
    path = Path("id")
    if RANK == 0:
        Path("id.part").write_bytes(make())
        Path("id.part").rename(path)
    deadline = time.monotonic() + 60
    while not path.exists() and time.monotonic() < deadline:
        time.sleep(0.01)
    return path.read_bytes()


def expect(expected: NDArray[np.float32], call: Callable[[int], object], *, here: bool = True) -> None:
    """Passes `call` the address of a fresh output, and checks it on the ranks where `here` holds."""
    output = np.full(expected.shape, np.nan, np.float32)
    call(output.ctypes.data)
    if here:
        np.testing.assert_array_equal(output, expected)


def report() -> None:
    print(f"rank {RANK} of {SIZE} is right")
