import ctypes
import pickle
import subprocess
import sys

import numpy as np
import pytest

from ringlab import bindings as b

FLOAT, SUM = b.DataType.Float32, b.RedOp.Sum


@pytest.fixture
def comm():
    made = b.comm_init_rank(1, b.get_unique_id(), 0)
    yield made
    b.comm_destroy(made)


@pytest.mark.parametrize(
    ("function", "arguments", "symbol"),
    [
        (b.comm_grow, 5, "ncclCommGrow"),
        (b.comm_revoke, 2, "ncclCommRevoke"),
        (b.put_signal, 11, "ncclPutSignal"),
        (b.wait_signal, 4, "ncclWaitSignal"),
    ],
)
def test_a_function_that_the_older_library_lacks_is_not_implemented(function, arguments, symbol):
    script = f"from ringlab.bindings import *\ntry: {function.__name__}(*[0] * {arguments})\n"
    script += "except NotImplementedError as error: print(error)"
    command = ["ringlab", "run", "--nccl", "2.28", "--", sys.executable, "-c", script]
    assert f"function {symbol} is not found" in subprocess.check_output(command, text=True)


def test_a_revoked_communicator_takes_no_call_and_growing_needs_an_id(comm):
    with pytest.raises(b.NCCLError, match="no rank has given the id"):
        b.comm_grow(comm, 2, None, -1, None)
    b.comm_revoke(comm, 0)
    with pytest.raises(b.NCCLError, match="revoked"):
        b.all_reduce(0, 0, 0, 0, SUM, comm, 0)


def test_a_failure_has_the_code_and_the_librarys_message_and_can_cross_processes(comm):
    with pytest.raises(b.NCCLError, match=r"^ncclInvalidArgument: .*99") as caught:
        b.all_reduce(0, 0, 0, 99, SUM, comm, 0)
    copy = pickle.loads(pickle.dumps(caught.value))
    assert (copy.status, str(copy)) == (b.Result.InvalidArgument, str(caught.value))
    assert b.get_last_error(comm) in str(copy)


def test_only_success_and_in_progress_are_no_errors():
    b.check_status(0)
    b.check_status(7)
    with pytest.raises(b.NCCLError, match=r"^result 42"):
        b.check_status(42)
    assert b.get_error_string(0) == "no error"


@pytest.mark.parametrize(
    "init",
    [
        lambda made: b.comm_init_rank(1, bytes(made), 0),
        lambda made: b.comm_init_rank(1, made.ptr, 0),
        lambda made: b.comm_init_rank_config(1, made, 0, b.Config(blocking=1, comm_name="named")),
        lambda made: b.comm_init_rank_config(1, made, 0, 0),
        lambda made: b.comm_init_rank_scalable(1, 0, 1, [made], None),
        lambda made: b.comm_init_rank_scalable(1, 0, 1, made, None),
        lambda made: b.comm_init_rank_scalable(1, 0, 1, made.ptr, None),
    ],
)
def test_ids_and_settings_are_taken_as_objects_bytes_or_addresses(init):
    made = init(b.get_unique_id())
    assert (b.comm_count(made.handle), b.comm_user_rank(made), b.comm_get_async_error(made)) == (1, 0, 0)
    b.comm_finalize(made)
    b.comm_destroy(made)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: b.comm_init_rank(1, b"short", 0), "128 bytes, not 5"),
        (lambda: b.comm_init_rank(1, 0, 0), "null pointer"),
        (lambda: b.comm_init_rank_scalable(2, 0, 2, [b.UniqueId()], None), "the count is 2, but the list holds 1"),
        (lambda: b.comm_init_all(2, [0]), "the count is 2, but the list holds 1"),
    ],
)
def test_arguments_that_c_would_read_past_are_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_a_misspelt_setting_is_refused():
    with pytest.raises(AttributeError, match="Config has no field 'blockng'"):
        b.Config(blockng=0)


def test_one_thread_drives_all_ranks_of_a_communicator():
    comms, data = b.comm_init_all(2, None), np.array([[1, 2], [10, 20]], np.float32)
    counts, offsets, swapped = (ctypes.c_size_t * 2)(1, 1), (ctypes.c_size_t * 2)(0, 1), np.zeros_like(data)
    b.group_start()
    for comm, row, out in zip(comms, data, swapped, strict=True):
        b.all_to_all_v(row.ctypes.data, counts, offsets, out.ctypes.data, counts, offsets, FLOAT, comm, 0)
    b.group_end()
    assert swapped.tolist() == [[1, 10], [2, 20]]
    for comm in comms:
        b.comm_abort(comm)


def test_memory_registrations_and_reductions_are_made_and_released(comm):
    address, factor = b.mem_alloc(4096), ctypes.c_float(3)
    handle, window = b.comm_register(comm, address, 4096), b.comm_window_register(comm, address, 4096, 0)
    op = b.red_op_create_pre_mul_sum(ctypes.addressof(factor), FLOAT, b.ScalarResidence.HostImmediate, comm)
    value = ctypes.c_float.from_address(address)
    value.value = 5
    b.all_reduce(address, address, 1, FLOAT, op, comm, 0)
    assert value.value == 15
    b.red_op_destroy(op, comm)
    b.comm_window_deregister(comm, window)
    b.comm_deregister(comm, handle)
    b.mem_free(address)
    assert not b.comm_split(comm, -1, 0, None)
