"""Joins and leaves the job twice by each path that the arguments name."""

import array
import logging
import sys
from collections.abc import Callable

import ringlab

PATHS: dict[str, tuple[Callable[[], ringlab.Communicator], Callable[[], None]]] = {
    "bare": (ringlab.init, ringlab.finalize),
    "mpi": (ringlab.init_with_mpi, ringlab.finalize_with_mpi),
    "torch": (ringlab.init_with_torch, ringlab.finalize_with_torch),
}

logging.basicConfig(level=logging.INFO)
launch = ringlab.detect_launch()
for path in sys.argv[1:] * 2:
    init, finalize = PATHS[path]
    finalize()
    world = init()
    assert (world.rank, world.size) == (launch.rank, launch.size)
    ranks = array.array("i", [-1] * world.size)
    world.all_gather(array.array("i", [world.rank]), ranks)
    assert list(ranks) == list(range(world.size))
    finalize()
    assert world.closed
    assert not ringlab.is_initialized()

if "mpi" in sys.argv:
    from mpi4py import MPI

    assert MPI.COMM_WORLD.allreduce(1) == launch.size, "MPI is left running"
    try:
        ringlab.init_with_mpi(MPI.COMM_SELF)
        sys.exit("a communicator that does not span the job was accepted")
    except ringlab.LaunchError as error:
        assert "the MPI communicator has 1 ranks" in str(error)
sys.stdout.write(f"rank {launch.rank} of {launch.size} is right\n")
