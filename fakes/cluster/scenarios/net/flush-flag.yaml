version: 1
description: Streams wait for the NIC's flag, in place of a flush.
gpus: 1
device: gpu
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
  RCCL_IB_GDR_FLUSH_FLAG: 1
must_log:
  - "NET path taken: flush-flag"
steps:
  - {do: all-reduce, bytes: 64K}
