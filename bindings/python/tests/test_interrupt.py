import signal
import time

import pytest


def press_ctrl_c(process, times=1):
    assert process.stdout.readline() == "waiting\n"
    for _ in range(times):
        time.sleep(0.3)
        process.send_signal(signal.SIGINT)


def interrupted(wait, prelude=""):
    return f"""
        import signal, sys, ringlab
        signal.signal(signal.SIGINT, signal.default_int_handler)
        comm = ringlab.init()
        {prelude}
        if comm.rank == 1:
            sys.stdin.readline()
            comm.barrier()
            sys.exit()
        def in_group():
            with comm.group():
                comm.recv(bytearray(1), 1)
        try:
            print("waiting")
            {wait}
            print("finished")
        except KeyboardInterrupt:
            print("interrupted", comm.closed)
        except ringlab.NCCLError:
            print("aborted")
    """


def start_both(start, code):
    return [start(code=code, RANK=rank, WORLD_SIZE=2) for rank in range(2)]


@pytest.mark.parametrize("wait", ["comm.barrier()", "comm.split(0)", "in_group()"])
def test_ctrl_c_ends_a_wait_and_the_other_rank_is_told(start, wait):
    waiter, idler = start_both(start, interrupted(wait))
    press_ctrl_c(waiter)
    assert "interrupted True" in waiter.communicate(timeout=20)[0]
    assert "ncclRemoteError" in idler.communicate("\n", timeout=20)[0]


@pytest.mark.parametrize("rank", [0, 1])
def test_ctrl_c_ends_an_init(start, rank):
    code = """
        import signal, ringlab
        signal.signal(signal.SIGINT, signal.default_int_handler)
        print("waiting")
        ringlab.init()
    """
    alone = start(code=code, RANK=rank, WORLD_SIZE=2)
    press_ctrl_c(alone)
    assert alone.communicate(timeout=20)[0].endswith("KeyboardInterrupt\n")


@pytest.mark.parametrize(("times", "ending"), [(1, "finished"), (2, "aborted")])
def test_under_the_programs_own_handler_only_a_second_ctrl_c_aborts(start, times, ending):
    waiter, idler = start_both(start, interrupted("comm.barrier()", "signal.signal(signal.SIGINT, lambda *_: None)"))
    press_ctrl_c(waiter, times)
    if times == 1:
        time.sleep(0.2)
        idler.communicate("\n", timeout=20)
    assert waiter.communicate(timeout=20)[0].endswith(f"{ending}\n")


def test_an_event_loop_still_learns_of_a_signal_that_came_during_a_wait(python):
    code = """
        import asyncio, os, signal, threading, time, ringlab
        meeting = ringlab.unique_id()
        def late():
            with ringlab.Communicator(meeting, 1, 2) as comm:
                time.sleep(0.2)
                os.kill(os.getpid(), signal.SIGUSR1)
                time.sleep(0.1)
                comm.barrier()
        async def main():
            seen = asyncio.Event()
            asyncio.get_running_loop().add_signal_handler(signal.SIGUSR1, seen.set)
            threading.Thread(target=late).start()
            ringlab.Communicator(meeting, 0, 2).barrier()
            print(await asyncio.wait_for(seen.wait(), 10))
        asyncio.run(main())
    """
    assert python(code) == "True"
