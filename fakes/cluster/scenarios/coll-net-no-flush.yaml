version: 1
description: The flush is left out, so the run must end in wrong data.
gpus: 1
device: gpu
environment: {NCCL_COLLNET_ENABLE: 1, RINGLAB_GPU_SLOT_BYTES: 1024, FAKE_NET_IGNORE: coll_net.iflush}
steps:
  - {do: all-reduce, bytes: 20K}
