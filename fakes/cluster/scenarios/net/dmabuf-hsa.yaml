version: 1
description: Slots are registered as DMA-BUFs from HSA.
gpus: 1
device: gpu
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
  RCCL_FORCE_ENABLE_DMABUF: 1
must_log:
  - "NET path taken: dmabuf-hsa"
steps:
  - {do: all-reduce, bytes: 64K}
