version: 1
description: Stream programs through CollNet with no GDR, so the slots lie in pinned host memory.
gpus: 2
nodes: 2
device: gpu
environment: {NCCL_COLLNET_ENABLE: 1, NCCL_NET_GDR_LEVEL: LOC, RINGLAB_GPU_SLOT_BYTES: 1024}
# These must fire. The third plain registration is that of the slots that receive.
faults: ["coll_net.regMr@1#3=delay:1us", "coll_net.iallreduce@1#1=delay:1us"]
optional_faults: ["coll_net.iflush=error"]
steps:
  - {do: all-reduce, bytes: 20K}
  - {do: all-gather, bytes: 12K, in_place: true}
  - {do: reduce-scatter, bytes: 12K, type: float32, op: max}
