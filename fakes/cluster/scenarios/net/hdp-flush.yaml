version: 1
description: Receivers flush the host data path.
gpus: 1
device: gpu
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
  RCCL_NET_HDP_FLUSH: 1
must_log:
  - "NET path taken: hdp-flush"
steps:
  - {do: all-reduce, bytes: 64K}
