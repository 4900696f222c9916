version: 1
description: Every rank receives before it sends, outside a group. The outcome is `hang`.
gpus: 2
nodes: 2
steps:
  - {do: recv, peer: previous, count: 1000}
  - {do: send, peer: next, count: 1000}
