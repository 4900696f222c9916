version: 1
description: One step of a model that is parallel in its tensors, experts and data, with a slow rank.
machine: mi300x-8
gpus: 4
nodes: 2
environment:
  NCCL_BUFFSIZE: 65536
steps:
  - {do: broadcast, bytes: 256K, type: bfloat16, in_place: true}
  - do: split
    colors: 2
    steps:
      - {do: all-gather, bytes: 64K, type: bfloat16, repeat: 2}
      - {do: all-to-all-v, bytes: 96K, type: float8e4m3}
      - {do: reduce-scatter, bytes: 64K, type: bfloat16, inexact: true}
  - do: group
    steps:
      - {do: recv, peer: previous, bytes: 32K, type: float16}
      - {do: send, peer: next, bytes: 32K, type: float16}
  - {do: idle, ranks: 5, time: 20ms}
  - {do: all-reduce, bytes: 1M, type: float32, op: avg, in_place: true}
