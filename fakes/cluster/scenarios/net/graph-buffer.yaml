version: 1
description: Buffers that are registered for a graph are sent and received in place.
gpus: 1
device: gpu-graph-registered
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
must_log:
  - "NET path taken: graph-buffer"
steps:
  - do: group
    steps:
      - {do: recv, peer: previous, bytes: 64K}
      - {do: send, peer: next, bytes: 64K}
