version: 1
description: An all-reduce up a chain of ranks to one head, through the network, and down again.
gpus: 4
nodes: 2
environment: {NCCL_COLLNET_ENABLE: 1, NCCL_ALGO: CollNetChain, NCCL_BUFFSIZE: 1024}
# A fault must fire. Only in the chain does one head carry all 40 chunks.
faults: ["coll_net.iallreduce@0#40=delay:1us"]
steps:
  - {do: all-reduce, bytes: 5K, op: avg}
