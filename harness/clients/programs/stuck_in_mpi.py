"""A suite in which rank 0 waits where no abort reaches it."""

from mpi4py import MPI


def test_a_barrier_that_one_rank_never_reaches(ringlab_world):
    assert ringlab_world.rank == 0, "rank 1 fails alone"
    MPI.COMM_WORLD.Barrier()
