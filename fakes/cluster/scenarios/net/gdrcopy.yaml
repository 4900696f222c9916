version: 1
description: The CPU signals and flushes through mapped GPU memory.
gpus: 1
device: gpu
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
  NCCL_GDRCOPY_ENABLE: 1
  NCCL_GDRCOPY_FLUSH_ENABLE: 1
must_log:
  - "NET path taken: gdrcopy-sync"
  - "NET path taken: gdrcopy-flush"
steps:
  - {do: all-reduce, bytes: 64K}
