import array
import ctypes
import os
import threading

import ml_dtypes
import numpy as np
import pytest

import ringlab

SIZE, COUNT = 3, 50_001
DATA = np.random.default_rng(0).integers(-99, 99, (SIZE, SIZE, COUNT)).astype(np.float64)
DATA.flags.writeable = False


def check(expected, call, here=True):
    output = np.full(expected.shape, np.nan)
    call(output if here else None)
    if here:
        np.testing.assert_array_equal(output, expected)


def test_every_collective_gives_the_right_result(on_ranks):
    def body(comm):
        mine, rank = DATA[comm.rank], comm.rank
        check(DATA.sum(0), lambda out: comm.all_reduce(mine, out))
        check(DATA.min(0), lambda out: comm.reduce(mine, out, root=np.int64(1), op="min"), rank == 1)
        check(DATA.prod(0)[rank], lambda out: comm.reduce_scatter(mine, out, op=" Prod "))
        check(DATA, lambda out: comm.all_gather(mine, out))
        check(DATA[:, rank], lambda out: comm.all_to_all(mine, out))
        check(DATA, lambda out: comm.gather(mine, out, root=2), rank == 2)
        check(DATA[2, rank], lambda out: comm.scatter(mine if rank == 2 else None, out, root=2))
        check(DATA[1], lambda out: comm.broadcast(mine if rank == 1 else out, root=1), rank != 1)

    on_ranks(SIZE, body)


@pytest.mark.parametrize(
    "make",
    [
        *(lambda values, kind=kind: np.array(values, kind) for kind in "bBiIqQefd"),
        *(lambda values, kind=kind: array.array(kind, values) for kind in "bBiIlLqQfd"),
        lambda values: np.array(values, ml_dtypes.bfloat16),
        lambda values: np.array(values, ml_dtypes.float8_e4m3fn),
        lambda values: np.array(values, ml_dtypes.float8_e5m2),
        lambda values: (ctypes.c_int32 * 2)(*values),
        bytearray,
    ],
)
def test_any_kind_of_buffer_is_reduced_in_place_as_its_own_type(on_ranks, make):
    def body(comm):
        values = make([1, 2 + comm.rank])
        comm.all_reduce(values)
        return list(values)

    assert on_ranks(2, body) == [[2, 5]] * 2


def test_types_that_cannot_be_reduced_and_read_only_bytes_and_empty_arrays_are_moved(on_ranks):
    def body(comm):
        numbers, text = np.zeros(2, np.complex64), bytearray(4)
        comm.all_gather(np.array(comm.rank + 1j, np.complex64), numbers)
        comm.all_gather(b"r%d" % comm.rank, text)
        comm.all_reduce(np.empty(0))
        comm.all_reduce(bytearray())
        return list(numbers), text

    assert on_ranks(2, body) == [([1j, 1 + 1j], b"r0r1")] * 2


def test_a_barrier_holds_a_rank_until_the_last_has_come(on_ranks):
    passed = threading.Event()

    def body(comm):
        early = comm.rank == 0 and passed.wait(0.2)
        comm.barrier()
        passed.set()
        return early

    assert on_ranks(SIZE, body) == [False] * SIZE


def test_a_group_keeps_temporary_arrays_alive_and_cannot_deadlock(on_ranks):
    def body(comm):
        received = np.empty((SIZE, COUNT))
        with comm.group():
            comm.send(DATA[comm.rank] + 1, (comm.rank + 1) % SIZE)
            with comm.group():
                comm.recv(received, (comm.rank - 1) % SIZE)
            np.zeros_like(received).fill(7)
        np.testing.assert_array_equal(received, DATA[comm.rank - 1] + 1)

    on_ranks(SIZE, body)


def test_a_group_whose_block_raises_runs_nothing(on_ranks):
    def body(comm):
        values = np.ones(1)

        def half_a_group():
            with comm.group():
                comm.all_reduce(values)
                comm.send(values, 5)

        with pytest.raises(ValueError, match="rank 5"):
            half_a_group()
        comm.all_reduce(values)
        return values[0]

    assert on_ranks(2, body) == [2, 2]


def test_a_split_orders_by_key_and_leaves_out_ranks_with_no_colour(on_ranks):
    def body(comm):
        part = comm.split(None if comm.rank == 1 else 4, key=-comm.rank)
        if part is None:
            return None
        with part:
            part.barrier()
            return part.rank, part.size

    assert on_ranks(SIZE, body) == [(1, 2), None, (0, 2)]


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda c: c.all_reduce([1.0]), TypeError, "send must be an array or a buffer in host memory, not list"),
        (lambda c: c.all_reduce(np.ones(4)[::2]), ValueError, "send is not contiguous"),
        (lambda c: c.all_reduce(memoryview(bytearray(4))[::2]), ValueError, "send is not contiguous"),
        (lambda c: c.all_reduce(np.ones((2, 2), order="F")), ValueError, "not contiguous in C order"),
        (lambda c: c.all_reduce(b"ab"), ValueError, "send is read-only"),
        (lambda c: c.all_reduce(DATA.copy(), DATA), ValueError, "recv is read-only"),
        (lambda c: c.all_reduce(np.ones(1, np.int16)), TypeError, "int16 cannot be reduced"),
        (lambda c: c.all_reduce(np.ones(1, np.dtype("f").newbyteorder())), TypeError, "f4 cannot be reduced"),
        (lambda c: c.all_reduce(np.ones(1), op="mean"), ValueError, "'mean' is not a reduction"),
        (lambda c: c.all_reduce(np.ones(1), np.ones(1, np.int64)), TypeError, "float64, but recv holds int64"),
        (lambda c: c.all_reduce(np.ones(2), np.ones(1)), ValueError, "2 elements and recv 1; both must"),
        (lambda c: c.all_gather(np.ones(2), np.ones(3)), ValueError, "recv must hold 2 times as many"),
        (lambda c: c.reduce_scatter(np.ones(3), np.ones(2)), ValueError, "send must hold 2 times as many"),
        (lambda c: c.all_to_all(np.ones(3), np.ones(3)), ValueError, "do not divide among 2 ranks"),
        (lambda c: c.all_to_all(np.ones(3, "h"), np.ones(3, "h")), ValueError, "do not divide among 2 ranks"),
        (lambda c: c.broadcast(np.array([None])), TypeError, "holds Python objects"),
        (lambda c: c.broadcast(np.ones(1), root=2), ValueError, "rank 2 does not exist among 2 ranks"),
        (lambda c: c.send(np.ones(1), -1), ValueError, "rank -1 does not exist"),
        (lambda c: c.split(-1), ValueError, "it must be 0 or more, or None"),
        (lambda c: c.split(2**32), ValueError, "does not fit 32 bits"),
    ],
)
def test_a_refused_argument_is_named_and_the_communicator_goes_on(on_ranks, call, error, message):
    def body(comm):
        with pytest.raises(error, match=message):
            call(comm)
        comm.barrier()

    on_ranks(2, body)


def test_ranks_that_disagree_all_learn_of_both_sides(on_ranks):
    def body(comm):
        with pytest.raises(ringlab.NCCLError) as caught:
            comm.all_reduce(np.ones(1000 + comm.rank))
        with pytest.raises(ringlab.NCCLError):
            comm.check()
        return "1000" in str(caught.value), "1001" in str(caught.value), caught.value.status

    assert on_ranks(2, body) == [(True, True, ringlab.bindings.Result.InvalidUsage)] * 2


def test_an_abort_frees_the_other_rank_and_later_calls_say_so(on_ranks):
    def body(comm):
        if comm.rank == 1:
            comm.abort()
            comm.close()
        with pytest.raises(ringlab.NCCLError, match=["rank 1", "was closed or aborted"][comm.rank]):
            comm.barrier()
        return repr(comm)

    assert on_ranks(2, body) == ["<ringlab.Communicator rank 0 of 2>", "<ringlab.Communicator rank 1 of 2, closed>"]


def test_a_failed_init_raises_the_librarys_error():
    with pytest.raises(ringlab.NCCLError, match="unique id"):
        ringlab.Communicator(bytes(128), 0, 1)


def test_repeated_use_leaves_no_descriptor():
    def descriptors_after(rounds):
        for _ in range(rounds):
            ringlab.init().barrier()
            ringlab.finalize()
        return len(os.listdir("/proc/self/fd"))

    # The thread that served the latest id may still hold a few.
    assert descriptors_after(1) + 10 > descriptors_after(30)
