version: 1
description: Rank 2 never unmaps a page. The outcome is `leak`.
gpus: 2
nodes: 2
steps:
  - {do: all-reduce, bytes: 4K}
  - {do: leak, ranks: 2}
