version: 1
description: A plugin with UNPACK gets its device handle, and receives into host memory.
gpus: 1
device: gpu
plugin: {unpack: true}
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
must_log:
  - "NET path taken: offload"
  - "NET path taken: pinned-slots"
steps:
  - {do: all-reduce, bytes: 64K}
