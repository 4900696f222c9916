version: 1
description: Slots are registered as DMA-BUFs from virtual memory management.
gpus: 1
device: gpu
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
  NCCL_CUMEM_ENABLE: 1
must_log:
  - "NET path taken: dmabuf-cumem"
steps:
  - {do: all-reduce, bytes: 64K}
