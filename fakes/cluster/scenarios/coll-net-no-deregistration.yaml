version: 1
description: Deregistration is left out, so the run must end in a leak.
gpus: 1
device: gpu
environment: {NCCL_COLLNET_ENABLE: 1, RINGLAB_GPU_SLOT_BYTES: 1024, FAKE_NET_IGNORE: coll_net.deregMr}
steps:
  - {do: all-reduce, bytes: 20K}
