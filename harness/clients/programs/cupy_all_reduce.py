"""CuPy's ROCm build uploads an array, all-reduces it, and downloads the sum. All ranks get one id from the launcher."""

import os

import cupy
import numpy as np
from cupy.cuda import nccl

rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
cupy.cuda.Device(int(os.environ["LOCAL_RANK"])).use()
communicator = nccl.NcclCommunicator(ranks, nccl.get_unique_id(), rank)
# The larger count is past what a stream program leaves to the host.
for count in 1000, 1_000_003:
    values = np.arange(count, dtype=np.float32)
    with cupy.cuda.Stream() as stream:
        own = cupy.asarray(values * (rank + 1))
        total = cupy.empty_like(own)
        communicator.allReduce(own.data.ptr, total.data.ptr, count, nccl.NCCL_FLOAT32, nccl.NCCL_SUM, stream.ptr)
        assert np.array_equal(total.get(), values * sum(range(1, ranks + 1)))
communicator.destroy()
print(f"rank {rank} of {ranks} is right")
