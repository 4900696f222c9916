version: 1
description: One rank on each node, whose registered GPU buffers the network reads and writes in place.
gpus: 1
nodes: 3
device: gpu-registered
environment: {NCCL_COLLNET_ENABLE: 1, RINGLAB_GPU_SLOT_BYTES: 1024}
# These must fire. The pool takes two registrations of GPU memory, so the third is of a user's buffer.
faults: ["coll_net.regMrDmaBuf@1#3=delay:1us", "coll_net.iflush@1#1=delay:1us"]
steps:
  - {do: all-reduce, bytes: 20K}
  - {do: all-gather, bytes: 12K, in_place: true}
  - {do: reduce-scatter, bytes: 12K, type: float32, op: max}
