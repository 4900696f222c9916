version: 1
description: Stream programs through CollNet, with slots in GPU memory that are registered as DMA-BUFs and flushed.
gpus: 2
nodes: 2
device: gpu
environment: {NCCL_COLLNET_ENABLE: 1, NCCL_CUMEM_ENABLE: 1, RINGLAB_GPU_SLOT_BYTES: 1024}
# A fault must fire, so these harmless ones prove that each call was made.
faults: ["coll_net.regMrDmaBuf@1#2=delay:1us", "coll_net.iflush@1#1=delay:1us"]
steps:
  - {do: all-reduce, bytes: 20K}
  - {do: all-gather, bytes: 12K, in_place: true}
  - {do: reduce-scatter, bytes: 12K, type: float32, op: max}
  - {do: all-reduce, bytes: 6K, type: bfloat16, op: avg, in_place: true}
  - {do: all-reduce, bytes: 64}
