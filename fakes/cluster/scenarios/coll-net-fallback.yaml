version: 1
description: One head cannot join its group, so all ranks go on over NET, with no error.
gpus: 2
nodes: 3
environment: {NCCL_COLLNET_ENABLE: 1}
faults: ["coll_net.connect@3=error"]
# If any rank used CollNet all the same, this would spoil the result.
optional_faults: ["coll_net.iallreduce=corrupt"]
steps:
  - {do: all-reduce, bytes: 5000}
