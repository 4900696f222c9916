version: 1
description: The flush is left out, so the run must end in wrong data.
gpus: 1
device: gpu
environment:
  RINGLAB_GPU_SLOT_BYTES: 4096
  FAKE_NET_IGNORE: net.iflush
steps:
  - {do: all-reduce, bytes: 64K}
