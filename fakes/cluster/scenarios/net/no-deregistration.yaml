version: 1
description: Deregistration is left out, so the run must end in a leak.
gpus: 1
device: gpu
environment:
  RINGLAB_GPU_SLOT_BYTES: 4096
  FAKE_NET_IGNORE: net.deregMr
steps:
  - {do: all-reduce, bytes: 64K}
