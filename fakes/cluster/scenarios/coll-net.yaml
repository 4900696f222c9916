version: 1
description: The three collectives that the network computes, with two heads on each node, and again after a split.
gpus: 2
nodes: 3
environment: {NCCL_COLLNET_ENABLE: 1, NCCL_BUFFSIZE: 1024}
# A fault must fire, so these harmless ones prove that each call was made, and by the second head too.
faults:
  - coll_net.iallreduce@1#1=delay:1us
  - coll_net.iallgather@1#1=delay:1us
  - coll_net.ireducescatter@1#1=delay:1us
  - coll_net.connect@1#2=delay:1us
steps:
  - {do: all-reduce, bytes: 5000}
  - {do: all-gather, bytes: 2400, in_place: true}
  - {do: reduce-scatter, bytes: 2400, type: bfloat16, op: avg}
  - do: split
    colors: 2
    steps:
      - {do: all-reduce, bytes: 600, type: float32, op: premulsum, in_place: true}
