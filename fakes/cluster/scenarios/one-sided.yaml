version: 1
description: Every one-sided access, within a host and between two, with a mapped window and a private one, at once and late.
gpus: 2
steps:
  - {do: put, bytes: 300K}
  - {do: get, peer: 0, private: true}
  - {do: put-signal, peer: previous, on_stream: true}
  - {do: atomic, peer: last}
  - {do: put-signal, late: true, on_stream: true}
