# Addresses, their order and the links follow a public KFD dump, which says nothing of NICs. The memory, bridges, CPU
# model, firmware versions and sensor readings are plausible stand-ins.
version: 1
summary: Eight MI210 in two XGMI hives of four, joined by PCIe
cpu: {name: AMD EPYC 7763 64-Core Processor}
numa_nodes:
  - {cpus: "0-63", memory: 512G, socket: 0}
  - {cpus: "64-127", memory: 512G, socket: 1}
gpu_defaults:
  name: AMD Instinct MI210
  architecture: gfx90a
  device_id: 0x740f
  subsystem_id: 0x0c34
  class: 0x038000
  pcie_generation: 4
  compute_units: 104
  dies: 1
  memory: 67092480K
  compute_partition: ""
  memory_partition: ""
  firmware: {mec: 78, rlc: 17, sdma: 8, smc: 0x443f00, vbios: 113-D65201-046}
  sensors: {power_w: 90, power_cap_w: 300, clock_mhz: 1700, memory_clock_mhz: 1600}
gpus:
  - {bdf: "63:00.0", numa: 0, upstream: ["60:01.0", "61:00.0", "62:00.0"]}
  - {bdf: "43:00.0", numa: 0, upstream: ["40:01.0", "41:00.0", "42:00.0"]}
  - {bdf: "03:00.0", numa: 0, upstream: ["00:01.0", "01:00.0", "02:00.0"]}
  - {bdf: "26:00.0", numa: 0, upstream: ["20:01.0", "24:00.0", "25:00.0"]}
  - {bdf: "e3:00.0", numa: 1, upstream: ["e0:01.0", "e1:00.0", "e2:00.0"]}
  - {bdf: "c3:00.0", numa: 1, upstream: ["c0:01.0", "c1:00.0", "c2:00.0"]}
  - {bdf: "83:00.0", numa: 1, upstream: ["80:01.0", "81:00.0", "82:00.0"]}
  - {bdf: "a3:00.0", numa: 1, upstream: ["a0:01.0", "a1:00.0", "a2:00.0"]}
links:
  - {among: [0, 1, 2, 3]}
  - {among: [4, 5, 6, 7]}
