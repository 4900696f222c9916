version: 1
extends: mi300x-8
summary: The default machine, with a net plugin that has UNPACK offload
network:
  net: {unpack: true}
