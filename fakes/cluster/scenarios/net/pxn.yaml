version: 1
description: A rank sends through the GPU beside the receiver's rail.
gpus: 2
device: gpu
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
  NCCL_PXN_DISABLE: 0
must_log:
  - "NET path taken: pxn"
steps:
  - do: group
    steps:
      - {do: recv, peer: previous, bytes: 64K}
      - {do: send, peer: next, bytes: 64K}
