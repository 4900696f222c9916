version: 1
description: GPU buffers go straight through the NIC, and each receive is flushed.
gpus: 1
device: gpu
environment:
  NCCL_DEBUG: INFO
  NCCL_DEBUG_SUBSYS: NET
  RINGLAB_GPU_SLOT_BYTES: 4096
must_log:
  - "NET path taken: gdr"
  - "NET path taken: dedicated-slots"
  - "NET path taken: peer-memory"
  - "NET path taken: grouped-receive"
  - "NET path taken: provider-flush"
  - "NET path taken: hints"
steps:
  - {do: all-reduce, bytes: 64K}
