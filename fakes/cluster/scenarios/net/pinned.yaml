version: 1
description: Without GDR, streams fill slots in pinned host memory.
gpus: 1
device: gpu
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
  NCCL_NET_GDR_LEVEL: LOC
must_log:
  - "NET path taken: pinned-slots"
steps:
  - {do: all-reduce, bytes: 64K}
