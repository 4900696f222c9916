version: 1
description: Sends and receives borrow their slots from a pool, whose slots have a size of their own.
gpus: 1
device: gpu
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
  NCCL_P2P_NET_CHUNKSIZE: 2048
must_log:
  - "NET path taken: shared-pool"
steps:
  - do: group
    steps:
      - {do: recv, peer: previous, bytes: 64K}
      - {do: send, peer: next, bytes: 64K}
