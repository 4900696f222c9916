version: 1
description: Slots in GPU memory that cannot be registered as DMA-BUFs, and are flushed by a read of the CPU.
gpus: 2
nodes: 2
device: gpu
environment: {NCCL_COLLNET_ENABLE: 1, NCCL_GDRCOPY_ENABLE: 1, NCCL_GDRCOPY_FLUSH_ENABLE: 1, RINGLAB_GPU_SLOT_BYTES: 1024}
# These must fire. The third plain registration is that of the slots that receive.
faults: ["coll_net.regMrDmaBuf=error", "coll_net.regMr@1#3=delay:1us", "coll_net.iallreduce@1#1=delay:1us"]
# With no flush the data would be wrong, and a flush by the plugin would be an error.
optional_faults: ["coll_net.iflush=error"]
steps:
  - {do: all-reduce, bytes: 20K}
  - {do: all-gather, bytes: 12K, in_place: true}
  - {do: reduce-scatter, bytes: 12K, type: float32, op: max}
