"""Programs for rocshmem4py, which know nothing of ringlab. The arguments name the cases to run.

A case that takes `right` has a planted bug unless that is set. It is set when the name ends in `+`.
"""

import ctypes
import os
import sys
import time

import rocshmem4py as shmem

try:
    HIP = ctypes.CDLL("libamdhip64.so") if os.environ.get("ON_HIP") else None
    CUDA = ctypes.CDLL("libcuda.so.1") if os.environ.get("ON_CUDA") else None
except OSError as error:
    sys.exit(f"no GPU: {error}")
STREAMS = []


def copy(to, source, size):
    arguments = ctypes.c_void_p(to), ctypes.c_void_p(source), ctypes.c_size_t(size)
    if HIP:
        assert HIP.hipMemcpy(*arguments, 4) == 0
    elif CUDA:
        assert CUDA.cuMemcpy(*arguments) == CUDA.cuStreamSynchronize(None) == 0
    else:
        ctypes.memmove(to, source, size)


def new_stream():
    made = ctypes.c_void_p()
    if HIP or CUDA:
        assert (HIP.hipStreamCreateWithFlags if HIP else CUDA.cuStreamCreate)(ctypes.byref(made), 1) == 0
        STREAMS.append(made)
    return made.value or 0


def store(address, *values):
    words = (ctypes.c_int64 * len(values))(*values)
    copy(address, ctypes.addressof(words), 8 * len(values))


def load(address, count=1):
    words = (ctypes.c_int64 * count)()
    copy(ctypes.addressof(words), address, 8 * count)
    return words[0] if count == 1 else list(words)


def block(*values):
    address = shmem.rocshmem_malloc(8 * len(values))
    store(address, *values)
    shmem.rocshmem_barrier_all()
    return address


def expect(found, wanted):
    assert found == wanted, f"stale: {found} is not {wanted}"


def transfers():
    count = 40_000
    source, put, got = block(*range(ME, ME + count)), block(*[0] * count), block(*[0] * count)
    for suffix in ("", "_nbi"):
        getattr(shmem, f"rocshmem_putmem{suffix}")(put, source, 8 * count, NEXT)
        getattr(shmem, f"rocshmem_getmem{suffix}")(got, source, 8 * count, NEXT)
        shmem.rocshmem_barrier_all()
        expect((load(put, count), load(got, count)), tuple(list(range(pe, pe + count)) for pe in (PREVIOUS, NEXT)))
        store(put, *[0] * count)
        store(got, *[0] * count)
        shmem.rocshmem_barrier_all()
    local = ctypes.c_int64(ME + 7)
    shmem.rocshmem_putmem(put, ctypes.addressof(local), 8, NEXT)
    shmem.rocshmem_quiet()
    shmem.rocshmem_getmem(ctypes.addressof(local), put, 8, NEXT)
    expect(local.value, ME + 7)
    if peer := shmem.rocshmem_ptr(source, NEXT):
        expect(load(peer), NEXT)
    shmem.rocshmem_free(source)
    zeros = shmem.rocshmem_calloc(count, 8)
    expect(load(zeros, count), [0] * count)


def atomics():
    words = block(0, 0, 0, 0, 0)
    tickets = [shmem.rocshmem_long_atomic_fetch_inc(words, 0) for _ in range(20)]
    assert tickets == sorted(set(tickets))
    shmem.rocshmem_long_atomic_add(words + 8, sum(tickets), 0)
    shmem.rocshmem_uint32_atomic_or(words + 16, 1 << ME, 0)
    shmem.rocshmem_int_atomic_add(words + 20, -2, 0)
    won = shmem.rocshmem_uint64_atomic_compare_swap(words + 24, 0, ME + 1, 0) == 0
    shmem.rocshmem_double_atomic_set(words + 32, ME + 0.5, NEXT)
    shmem.rocshmem_barrier_all()
    expect([shmem.rocshmem_long_atomic_fetch(words + at, 0) for at in (0, 8)], [20 * PES, sum(range(20 * PES))])
    expect(shmem.rocshmem_uint32_atomic_fetch(words + 16, 0), (1 << PES) - 1)
    expect(shmem.rocshmem_int_atomic_fetch(words + 20, 0), -2 * PES)
    expect(shmem.rocshmem_uint64_atomic_fetch(words + 24, 0) == ME + 1, won)
    expect(shmem.rocshmem_double_atomic_swap(words + 32, 0.0, ME), PREVIOUS + 0.5)


def lock():
    mutex, counter, local = block(0), block(0), block(0)
    for _ in range(5):
        while shmem.rocshmem_long_atomic_compare_swap(mutex, 0, 1, 0):
            pass
        shmem.rocshmem_getmem(local, counter, 8, 0)
        store(local, load(local) + 1)
        shmem.rocshmem_putmem(counter, local, 8, 0)
        shmem.rocshmem_quiet()
        shmem.rocshmem_long_atomic_swap(mutex, 0, 0)
    shmem.rocshmem_barrier_all()
    expect(load(counter), 5 * PES * (ME == 0))


def streams():
    source, inbox, signal, stream = block(*range(10 * ME, 10 * ME + PES)), block(*[-1] * PES), block(0), new_stream()
    for count in (1, 2):
        shmem.rocshmem_putmem_signal_on_stream(inbox, source, 8, signal, 1, shmem.ROCSHMEM_SIGNAL_ADD, NEXT, stream)
        shmem.rocshmem_signal_wait_until_on_stream(signal, shmem.ROCSHMEM_CMP_GE, count, stream)
    shmem.hip_device_synchronize()
    expect(load(inbox), 10 * PREVIOUS)
    shmem.rocshmem_alltoallmem_on_stream(shmem.ROCSHMEM_TEAM_WORLD, inbox, source, 8, stream)
    shmem.hip_device_synchronize()
    expect(load(inbox, PES), [10 * pe + ME for pe in range(PES)])
    status, team = shmem.rocshmem_team_split_strided(shmem.ROCSHMEM_TEAM_WORLD, PES - 1, -1, 2)
    assert status == 0
    assert (team != shmem.ROCSHMEM_TEAM_INVALID) == (ME >= PES - 2)
    if ME >= PES - 2:
        expect((shmem.rocshmem_team_my_pe(team), shmem.rocshmem_team_n_pes(team)), (PES - 1 - ME, 2))
        shmem.rocshmem_broadcastmem_on_stream(team, inbox, source, 8, 0, stream)
        shmem.hip_device_synchronize()
        expect(load(inbox), ME if ME == PES - 1 else 10 * (PES - 1))
    shmem.rocshmem_team_destroy(team)


def wait_on_one_stream_for_a_put_on_another():
    source, inbox, signal, all_streams = block(ME), block(-1), block(0), [new_stream() for _ in range(40)]
    for stream in all_streams[1:]:
        shmem.rocshmem_signal_wait_until_on_stream(signal, shmem.ROCSHMEM_CMP_EQ, 1, stream)
    shmem.rocshmem_putmem_signal_on_stream(inbox, source, 8, signal, 1, shmem.ROCSHMEM_SIGNAL_SET, NEXT, all_streams[0])
    shmem.hip_device_synchronize()
    expect(load(inbox), PREVIOUS)


def waits_on_many_streams():
    source, inbox, signal = block(ME), block(-1), block(0)
    if ME == 0:
        time.sleep(0.3)
        for pe in range(1, PES):
            shmem.rocshmem_putmem_signal_on_stream(inbox, source, 8, signal, 1, shmem.ROCSHMEM_SIGNAL_SET, pe, 0)
    for stream in [new_stream() for _ in range(40 * bool(ME))]:
        shmem.rocshmem_signal_wait_until_on_stream(signal, shmem.ROCSHMEM_CMP_EQ, 1, stream)
    shmem.hip_device_synchronize()
    expect(load(inbox), 0 if ME else -1)


def polled_flags():
    source, data, flag = block(0), block(0), block(0)
    for turn in range(1, 13):
        if turn % 2 == ME:
            store(source, turn)
            shmem.rocshmem_putmem(data, source, 8, 1 - ME)
            shmem.rocshmem_fence()
            shmem.rocshmem_putmem(flag, source, 8, 1 - ME)
        elif ME < 2:
            while load(flag) != turn:
                time.sleep(0.0005)
            expect(load(data), turn)


def refusals():
    def raises(kind, text, function, *arguments):
        try:
            function(*arguments)
        except kind as error:
            assert text in str(error), error  # noqa: PT017
        else:
            raise AssertionError(f"{function} took {arguments}")

    word = block(0)
    raises(RuntimeError, "initialised already", shmem.rocshmem_init)
    raises(RuntimeError, "ROCSHMEM_HEAP_SIZE", shmem.rocshmem_malloc, 1 << 40)
    raises(RuntimeError, "aligned to 24", shmem.rocshmem_align, 24, 8)
    raises(TypeError, "out of range", shmem.rocshmem_malloc, -1)
    raises(TypeError, "does not fit", shmem.rocshmem_int_atomic_set, word, 1 << 31, 0)
    raises(RuntimeError, "9 is no comparison", shmem.rocshmem_signal_wait_until_on_stream, word, 9, 0, 0)
    expect(shmem.rocshmem_team_split_strided(0, 1, 1, PES), (1, shmem.ROCSHMEM_TEAM_INVALID))
    expect(shmem.rocshmem_align(1 << 21, 8) % (1 << 21), 0)
    expect([shmem.rocshmem_buffer_register(4096, size) for size in (0, 8, 8)], [1, 0, 1])
    expect([shmem.rocshmem_buffer_unregister(4096) for _ in range(2)], [0, 1])


def unequal_allocations(right):
    shmem.rocshmem_malloc(64 if right else 64 + 64 * ME)


def past_the_block(right):
    source, small = block(1, 2), block(0, 0) if right else block(0)
    shmem.rocshmem_putmem(small, source, 16, NEXT)


def freed_block(right):
    source, gone = block(1), block(0)
    if not right:
        shmem.rocshmem_free(gone)
        shmem.rocshmem_malloc(8)
    shmem.rocshmem_putmem(gone, source, 8, NEXT)


def two_writers(right):
    source, inbox = block(ME), block(*[0] * PES)
    shmem.rocshmem_putmem(inbox + 8 * ME * right, source, 8, 0)
    shmem.rocshmem_barrier_all()


def two_writers_that_each_quiet(right):
    source, inbox = block(ME), block(0)
    for pe in range(PES):
        if pe == ME:
            shmem.rocshmem_putmem(inbox, source, 8, 0)
            shmem.rocshmem_quiet()
        if right:
            shmem.rocshmem_sync_all()


def sync_for_a_barrier(right):
    source, inbox, local = block(ME + 1), block(0), block(0)
    shmem.rocshmem_putmem(inbox, source, 8, NEXT)
    shmem.rocshmem_barrier_all() if right else shmem.rocshmem_sync_all()
    shmem.rocshmem_getmem(local, inbox, 8, ME)


def source_changed_early(right):
    source, inbox = block(1), block(0)
    shmem.rocshmem_putmem_nbi(inbox, source, 8, NEXT)
    if right:
        shmem.rocshmem_quiet()
    store(source, 2)
    shmem.rocshmem_barrier_all()


def signal_that_never_comes(right):
    source, inbox, signal, stream = block(1), block(0), block(0), new_stream()
    shmem.rocshmem_putmem_signal_on_stream(inbox, source, 8, signal, 1, shmem.ROCSHMEM_SIGNAL_SET, NEXT, stream)
    shmem.rocshmem_signal_wait_until_on_stream(signal, shmem.ROCSHMEM_CMP_EQ, 1 if right or ME else 2, stream)
    shmem.hip_device_synchronize()


def slow_sender():
    source, inbox, signal, stream = block(1), block(0), block(0), new_stream()
    time.sleep(1.5 * (ME == 0))
    shmem.rocshmem_putmem_signal_on_stream(inbox, source, 8, signal, 1, shmem.ROCSHMEM_SIGNAL_SET, NEXT, stream)
    shmem.rocshmem_signal_wait_until_on_stream(signal, shmem.ROCSHMEM_CMP_EQ, 1, stream)
    shmem.hip_device_synchronize()


def missing_quiet(right):
    source, inbox = block(7), block(0)
    shmem.rocshmem_putmem(inbox, source, 8, NEXT)
    if right:
        shmem.rocshmem_quiet()
    shmem.rocshmem_sync_all()
    expect(load(inbox), 7)


def missing_fence(right):
    source, data, flag = block(7), block(0), block(0)
    if ME == 0:
        shmem.rocshmem_putmem(data, source, 8, 1)
        if right:
            shmem.rocshmem_fence()
        shmem.rocshmem_long_atomic_set(flag, 1, 1)
        shmem.rocshmem_long_atomic_fetch(flag, 1)
    while ME == 1 and not shmem.rocshmem_long_atomic_fetch(flag, 1):
        pass
    seen = load(data)
    shmem.rocshmem_sync_all()
    expect(seen, 7 * (ME == 1))


def early_read_of_a_get(right):
    source, local = block(7), block(0)
    shmem.rocshmem_getmem_nbi(local, source, 8, NEXT)
    if right:
        shmem.rocshmem_quiet()
    expect(load(local), 7)


def lost_pe():
    if ME == 1:
        os._exit(0)
    shmem.rocshmem_barrier_all()


shmem.set_hip_device_from_env()
shmem.rocshmem_init()
ME, PES = shmem.rocshmem_my_pe(), shmem.rocshmem_n_pes()
NEXT, PREVIOUS = (ME + 1) % PES, (ME - 1) % PES
for name in sys.argv[1:]:
    case = globals()[name.rstrip("+")]
    case(*[name.endswith("+")] * case.__code__.co_argcount)
    shmem.rocshmem_barrier_all()
shmem.rocshmem_finalize()
for made in STREAMS:
    (HIP.hipStreamDestroy if HIP else CUDA.cuStreamDestroy_v2)(made)
print(f"rank {ME} of {PES} is right")
