"""Each `torch.distributed` call on the ringlab backend, against Gloo or a known result. It needs three ranks."""

import json
import os
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch.distributed import ReduceOp

import ringlab
import ringlab.torch_backend

RANK, SIZE = dist.get_rank(), dist.get_world_size()
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


@pytest.fixture
def group():
    made = dist.new_group(backend="ringlab")
    yield made
    ringlab.world().barrier()
    dist.destroy_process_group(made)


def data(*shape, dtype=torch.float32, rank=RANK):
    return torch.randint(0, 5, shape, generator=torch.Generator().manual_seed(rank)).to(dtype)


def in_place(call, tensor):
    call(tensor)
    return tensor


def blanks(*shape):
    return [torch.zeros(*shape) for _ in range(SIZE)]


CALLS = {
    "all_reduce": lambda g: in_place(lambda t: dist.all_reduce(t, group=g), data(300_001)),
    "all_reduce of a scalar": lambda g: in_place(lambda t: dist.all_reduce(t, group=g), data()),
    "all_reduce of nothing": lambda g: in_place(lambda t: dist.all_reduce(t, group=g), data(0)),
    "all_reduce of complex": lambda g: in_place(lambda t: dist.all_reduce(t, group=g), data(9) * (1 + 2j)),
    "all_reduce of sparse": lambda g: in_place(
        lambda t: dist.all_reduce(t, group=g), data(4, 3).to_sparse(1)
    ).to_dense(),
    "all_reduce's future": lambda g: dist.all_reduce(data(7), group=g, async_op=True).get_future().wait(),
    "broadcast": lambda g: in_place(lambda t: dist.broadcast(t, 1, group=g), data(3, 5)),
    "broadcast of booleans": lambda g: in_place(lambda t: dist.broadcast(t, 2, group=g), data(9, dtype=torch.bool)),
    "reduce": lambda g: in_place(lambda t: dist.reduce(t, 1, group=g), data(11)) * (RANK == 1),
    "reduce by bits": lambda g: in_place(lambda t: dist.reduce(t, 1, ReduceOp.BXOR, g), data(5).int()) * (RANK == 1),
    "all_gather": lambda g: in_place(lambda t: dist.all_gather(t, data(2, 3), group=g), blanks(2, 3)),
    "all_gather_single": lambda g: in_place(lambda t: dist.all_gather_single(t, data(2), g), data(2 * SIZE)),
    "all_gather_coalesced": lambda g: in_place(
        lambda t: dist.all_gather_coalesced(t, [data(2), data(5)], g), [[data(2), data(5)] for _ in range(SIZE)]
    ),
    "reduce_scatter": lambda g: in_place(lambda t: dist.reduce_scatter(t, list(data(SIZE, 4)), group=g), data(4)),
    "reduce_scatter_single": lambda g: in_place(lambda t: dist.reduce_scatter_single(t, data(6), group=g), data(2)),
    "gather": lambda g: in_place(lambda t: dist.gather(data(4), t if RANK == 2 else None, 2, g), blanks(4)),
    "scatter": lambda g: in_place(lambda t: dist.scatter(t, list(data(SIZE, 4)) if RANK == 2 else None, 2, g), data(4)),
    "all_to_all_single": lambda g: in_place(lambda t: dist.all_to_all_single(t, data(6, 2), group=g), data(6, 2)),
    "all_to_all_single, uneven": lambda g: in_place(
        lambda t: dist.all_to_all_single(t, data(3, 2), [RANK] * SIZE, [0, 1, 2], g), data(RANK * SIZE, 2)
    ),
}


@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_what_gloo_gives(group, name):
    torch.testing.assert_close(CALLS[name](group), CALLS[name](dist.group.WORLD), rtol=0, atol=0)


def test_every_reduction_of_every_type_gives_what_gloo_gives(group):
    arithmetic, bitwise = ["SUM", "PRODUCT", "MIN", "MAX"], ["BAND", "BOR", "BXOR"]
    floats = [(dtype, arithmetic) for dtype in (torch.float16, torch.bfloat16, torch.float32, torch.float64)]
    integers = [(dtype, arithmetic + bitwise) for dtype in (torch.int8, torch.uint8, torch.int32, torch.int64)]
    for dtype, names in floats + integers:
        for name in names:
            ours, gloos = data(33, dtype=dtype), data(33, dtype=dtype)
            dist.all_reduce(ours, getattr(ReduceOp, name), group)
            dist.all_reduce(gloos, getattr(ReduceOp, name))
            assert torch.equal(ours, gloos), (dtype, name)


def test_averages_and_types_that_the_library_lacks_are_reduced(group):
    everyone = torch.stack([data(12, rank=rank) for rank in range(SIZE)])
    for dtype, op, expected in [
        (torch.float32, ReduceOp.AVG, everyone.mean(0)),
        (torch.int16, ReduceOp.SUM, everyone.sum(0)),
        (torch.bool, ReduceOp.SUM, everyone.any(0)),
        (torch.bool, ReduceOp.PRODUCT, everyone.all(0)),
    ]:
        whole, part = data(12, dtype=dtype), torch.empty(4, dtype=dtype)
        dist.reduce_scatter_single(part, whole, op, group)
        dist.all_reduce(whole, op, group)
        torch.testing.assert_close(whole, expected.to(dtype))
        torch.testing.assert_close(part, expected.to(dtype).view(SIZE, 4)[RANK])


def test_a_strided_view_is_reduced_and_its_gaps_are_left_alone(group):
    matrix = torch.full((4, 6), RANK + 1.0)
    dist.all_reduce(matrix.t()[::2], group=group)
    assert matrix.tolist() == [[6, RANK + 1] * 3] * 4


def test_tensors_of_different_lengths_are_gathered_scattered_and_exchanged(group):
    gathered = [torch.empty(rank + 1) for rank in range(SIZE)]
    dist.all_gather(gathered, torch.full((RANK + 1,), float(RANK)), group)
    assert [part.tolist() for part in gathered] == [[0], [1, 1], [2, 2, 2]]
    mine = torch.empty(RANK + 1)
    dist.reduce_scatter(mine, gathered, group=group)
    assert mine.tolist() == [SIZE * RANK] * (RANK + 1)
    dist.all_to_all(gathered, [torch.full((RANK + 1,), 10.0 * RANK + peer) for peer in range(SIZE)], group)
    assert [part.tolist() for part in gathered] == [[10 * peer + RANK] * (peer + 1) for peer in range(SIZE)]


def test_objects_are_gathered_and_broadcast(group):
    gathered, box = [None] * SIZE, [{"from": RANK}]
    dist.all_gather_object(gathered, "x" * RANK, group)
    dist.broadcast_object_list(box, 1, group)
    assert (gathered, box) == (["", "x", "xx"], [{"from": 1}])


def test_functional_collectives_reach_the_backend(group):
    from torch.distributed import _functional_collectives as functional

    assert functional.all_reduce(torch.ones(2), "sum", group).tolist() == [SIZE] * 2
    assert functional.all_gather_single(torch.tensor([RANK]), 0, group).tolist() == [0, 1, 2]


def test_a_fully_sharded_model_gets_the_gradients_that_gloo_gives(group):
    from torch.distributed.device_mesh import DeviceMesh
    from torch.distributed.fsdp import fully_shard

    def gradient(ranks):
        torch.manual_seed(0)
        model = fully_shard(torch.nn.Linear(4, 6), mesh=DeviceMesh.from_group(ranks, "cpu"))
        model(data(2, 4)).square().sum().backward()
        return model.weight.grad.full_tensor()

    torch.testing.assert_close(gradient(group), gradient(dist.group.WORLD))


def test_a_group_of_some_ranks_has_its_own_numbers():
    ends = dist.new_group([0, 2], backend="ringlab")
    if RANK != 1:
        tensor = torch.tensor([RANK])
        dist.broadcast(tensor, 2, ends)
        assert (tensor.item(), dist.get_rank(ends), dist.get_backend(ends)) == (2, RANK // 2, "ringlab")
        dist.destroy_process_group(ends)


def test_every_rank_can_start_a_large_send_before_its_receive(group):
    received = torch.empty(1 << 20)
    operations = [dist.P2POp(dist.isend, data(1 << 20), NEXT, group), dist.P2POp(dist.irecv, received, PREVIOUS, group)]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    assert torch.equal(received, data(1 << 20, rank=PREVIOUS))


def test_messages_match_by_tag_and_then_by_order(group):
    sends = [dist.isend(torch.tensor(value), NEXT, group, tag) for value, tag in [(10, 1), (11, 1), (20, 2), (30, 3)]]
    received = torch.zeros(4, dtype=torch.int64)
    last = dist.irecv(received[3], PREVIOUS, group, 3)
    for index, tag in enumerate([2, 1, 1]):
        dist.recv(received[index], PREVIOUS, group, tag)
    for work in [last, *sends]:
        work.wait()
    assert received.tolist() == [20, 10, 11, 30]


def test_a_receive_of_another_length_is_an_error(group):
    if RANK < 2:
        with pytest.raises(dist.DistBackendError, match="12 bytes were sent, but the receiving tensor holds 16"):
            dist.recv(torch.ones(4), 0, group) if RANK else dist.send(torch.ones(3), 1, group)


def test_a_receive_that_nobody_answers_times_out_and_does_not_block_the_end(group):
    with pytest.raises(dist.DistBackendError, match=f"rank {PREVIOUS} did not do its part"):
        dist.irecv(torch.ones(1), PREVIOUS, group).wait(timedelta(milliseconds=50))


def test_a_receive_that_nobody_answers_is_no_finding_if_its_peer_ends_first():
    made = dist.new_group(backend="ringlab")
    if RANK == 0:
        dist.irecv(torch.ones(1), 1, made)
    else:
        dist.destroy_process_group(made)
    ringlab.world().barrier()
    if RANK == 0:
        time.sleep(0.3)
        dist.destroy_process_group(made)


def test_ranks_that_disagree_about_a_type_all_get_an_error(group):
    with pytest.raises(ringlab.NCCLError, match=r"(?i)int32"):
        dist.all_reduce(torch.ones(8, dtype=torch.int32 if RANK == 1 else torch.float32), group=group)


def test_the_groups_timeout_bounds_a_wait_and_the_absent_rank_is_named(monkeypatch):
    monkeypatch.delenv("RINGLAB_TIMEOUT")
    dist.barrier()
    brief = dist.new_group(backend="ringlab", timeout=timedelta(seconds=3))
    assert "RINGLAB_TIMEOUT" not in os.environ
    start = time.monotonic()
    if RANK != 2:
        with pytest.raises(ringlab.NCCLError, match="rank 2"):
            dist.barrier(brief)
        assert time.monotonic() - start < 30
    dist.barrier()
    dist.destroy_process_group(brief)


def test_a_receive_from_any_rank_says_who_sent(group):
    if RANK != 0:
        dist.send(torch.tensor(RANK), 0, group)
        return
    received = torch.tensor(0)
    assert sorted((dist.recv(received, group=group), received.item()) for _ in range(2)) == [(1, 1), (2, 2)]


def test_a_sum_can_scale_its_terms(group):
    dist.all_reduce(tensor := torch.full((3,), RANK + 1.0), dist._make_nccl_premul_sum(0.5), group)
    assert tensor.tolist() == [3.0] * 3


def test_a_monitored_barrier_names_the_rank_that_does_not_come(group):
    dist.monitored_barrier(group, timedelta(seconds=60))
    if RANK != 1:
        with pytest.raises(dist.DistBackendError, match="rank 0" if RANK else "Rank 1 failed to pass monitoredBarrier"):
            dist.monitored_barrier(group, timedelta(seconds=0.5))


def test_an_output_holds_poison_until_the_wait(group):
    output = torch.zeros(SIZE)
    view = output.numpy()
    work = dist.all_gather_into_tensor(output, torch.ones(1), group, async_op=True)
    ringlab.world().barrier()
    assert all(value != value for value in view)
    work.wait()
    assert view.tolist() == [1.0] * SIZE


def test_a_wait_for_a_later_call_delivers_the_earlier_ones(group):
    dist.all_reduce(first := torch.ones(1), group=group, async_op=True)
    dist.all_reduce(torch.ones(1), group=group, async_op=True).wait()
    assert first.item() == SIZE


def test_the_profiler_and_the_flight_recorder_see_a_call(group):
    with torch.profiler.profile() as profile:
        dist.all_reduce(torch.ones(17, 3), group=group, async_op=True).wait()
    assert [event.name for event in profile.events() if event.name.startswith("ringlab:")] == ["ringlab:all_reduce"]
    entries = json.loads(torch._C._distributed_c10d._dump_fr_trace_json(backend="ringlab"))["entries"]
    assert [entry["state"] for entry in entries if entry["input_sizes"] == [[17, 3]]] == ["completed"]


def test_the_backend_serves_cpu_tensors_beside_another():
    mixed = dist.new_group(backend="cpu:ringlab,cuda:gloo")
    dist.all_reduce(tensor := torch.ones(1), group=mixed)
    assert (tensor.item(), mixed._get_backend(torch.device("cpu")).name()) == (SIZE, "ringlab")
    ringlab.world().barrier()
    dist.destroy_process_group(mixed)


def test_detailed_debugging_refuses_shapes_that_differ():
    level = dist.get_debug_level()
    dist.set_debug_level(dist.DebugLevel.DETAIL)
    try:
        checked = dist.new_group(backend="ringlab")
    finally:
        dist.set_debug_level(level)
    dist.all_reduce(tensor := torch.ones(2, 3), group=checked)
    assert tensor.sum() == 6 * SIZE
    with pytest.raises(RuntimeError, match="mismatch between collectives"):
        dist.all_reduce(torch.ones((2, 3) if RANK else (3, 2)), group=checked)
    ringlab.world().barrier()
    dist.destroy_process_group(checked)
