version: 1
description: Two ranks are left out by a shrink, and join again in a grow.
gpus: 2
steps:
  - do: grow
    joiners: 2
    steps:
      - {do: all-reduce}
