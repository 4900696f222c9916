"""All-reduces in a loop, in which rank 2 is killed or gives another type. It handles no error itself.

Usage: fault.py kill|mismatch, as a rank under torchrun or `ringlab run -n N`.
"""

import os
import signal
import sys
import time

import torch
import torch.distributed as dist

torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
dist.init_process_group(backend="nccl")
for step in range(10):
    fault = sys.argv[1] if step == 5 and dist.get_rank() == 2 else None
    if fault:
        print(f"the fault comes at {time.time():.2f}", flush=True)
    if fault == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    data = torch.ones(1 << 20, device="cuda", dtype=torch.int32 if fault else torch.float32)
    dist.all_reduce(data)
    torch.cuda.synchronize()
print("the loop came to its end")
