"""Runs the `nccl` tests of PyTorch's own distributed_test, which ships in its wheel, on two GPUs.

With no argument it runs them all, several at a time, and prints how each one ended. With arguments it
is one test's process.
"""

import collections
import concurrent.futures
import os
import re
import subprocess
import sys
import tempfile

os.environ.update(BACKEND="nccl", WORLD_SIZE="2")

import torch
from torch.testing._internal.common_utils import run_tests
from torch.testing._internal.distributed.distributed_test import DistributedTest, TestDistBackend

TEST_SECONDS = 450
LONGEST = "test_ddp_uneven_inputs"
#: A bug of PyTorch's fails this test on any device, so it runs a second time with that bug mended.
BUGGY = "test_DistributedDataParallel"


class Suite(TestDistBackend, DistributedTest._DistTestBase):
    def setUp(self):
        super().setUp()
        self._spawn_processes()


def mend_pytorch():
    """A loaded model has a new reducer, whose first all-reduce has yet to be enqueued."""
    model = torch.nn.parallel.DistributedDataParallel
    restore = model.__setstate__
    model.__setstate__ = lambda self, state: restore(self, state | {"_static_graph_delay_allreduce_enqueued": False})


def run(name, mend=""):
    with tempfile.TemporaryDirectory() as folder, open(f"{name}{mend}.log", "w+") as log:
        command = ["timeout", str(TEST_SECONDS), sys.executable, __file__, f"Suite.{name}"]
        status = subprocess.call(command, env=os.environ | {"TEMP_DIR": folder, "MEND": mend}, stdout=log, stderr=log)
        log.seek(0)
        outcome = "failed" if status else "skipped" if re.search(r"^OK \(skipped", log.read(), re.M) else "passed"
    print(f"{outcome}{mend}: {name}", flush=True)
    return outcome


def run_all():
    tests = {name: getattr(Suite, name) for name in dir(Suite) if name.startswith("test_")}
    names = [name for name, test in tests.items() if not getattr(test, "__unittest_skip__", False)]
    names.sort(key=lambda name: name != LONGEST)
    print(f"there are {len(names)} tests", flush=True)
    with concurrent.futures.ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) * 3 // 4)) as pool:
        pool.submit(run, BUGGY, " once mended")
        print(dict(collections.Counter(pool.map(run, names))))


# The suite compares results more exactly than TF32 allows.
torch.backends.cuda.matmul.allow_tf32 = False
if os.environ.get("MEND"):
    mend_pytorch()

if __name__ == "__main__":
    run_tests() if sys.argv[1:] else run_all()
