# Addresses, NUMA nodes and links follow public dumps. The NICs' addresses, the bridges, firmware versions and sensor
# readings are plausible stand-ins.
version: 1
summary: Four MI250X cards, which make eight dies with one, two or four XGMI links between neighbours
cpu: {name: AMD EPYC 7A53 64-Core Processor}
numa_nodes:
  - {cpus: "0-15,64-79", memory: 128G}
  - {cpus: "16-31,80-95", memory: 128G}
  - {cpus: "32-47,96-111", memory: 128G}
  - {cpus: "48-63,112-127", memory: 128G}
gpu_defaults:
  name: AMD Instinct MI250X
  architecture: gfx90a
  device_id: 0x7408
  subsystem_id: 0x0b0c
  class: 0x038000
  pcie_generation: 4
  compute_units: 110
  dies: 1
  memory: 67092480K
  compute_partition: ""
  memory_partition: ""
  firmware: {mec: 78, rlc: 17, sdma: 8, smc: 0x443f00, vbios: 113-D65201-046}
  sensors: {power_w: 90, power_cap_w: 560, clock_mhz: 1700, memory_clock_mhz: 1600}
gpus:
  - {bdf: "c1:00.0", numa: 3, upstream: ["c0:01.0"]}
  - {bdf: "c6:00.0", numa: 3, upstream: ["c5:01.0"]}
  - {bdf: "c9:00.0", numa: 1, upstream: ["c8:01.0"]}
  - {bdf: "ce:00.0", numa: 1, upstream: ["cd:01.0"]}
  - {bdf: "d1:00.0", numa: 0, upstream: ["d0:01.0"]}
  - {bdf: "d6:00.0", numa: 0, upstream: ["d5:01.0"]}
  - {bdf: "d9:00.0", numa: 0, upstream: ["d8:01.0"]}
  - {bdf: "de:00.0", numa: 0, upstream: ["dd:01.0"]}
links:
  - {weight: 30, bandwidth_min: 0, bandwidth_max: 0}
  - {among: [0, 1], bandwidth_max: 200000}
  - {among: [2, 3], bandwidth_max: 200000}
  - {among: [4, 5], bandwidth_max: 200000}
  - {among: [6, 7], bandwidth_max: 200000}
  - {among: [0, 6], bandwidth_max: 100000}
  - {among: [2, 4], bandwidth_max: 100000}
  - {among: [0, 2], bandwidth_max: 50000}
  - {among: [1, 3], bandwidth_max: 50000}
  - {among: [1, 5], bandwidth_max: 50000}
  - {among: [3, 7], bandwidth_max: 50000}
  - {among: [4, 6], bandwidth_max: 50000}
  - {among: [5, 7], bandwidth_max: 50000}
nic_defaults: {kind: ethernet, speed_mbps: 200000, vendor_id: 0x17db, device_id: 0x0501, pcie_generation: 4}
nics:
  - {name: hsn0, bdf: "c3:00.0", numa: 3, upstream: ["c0:02.0"]}
  - {name: hsn1, bdf: "cb:00.0", numa: 1, upstream: ["c8:02.0"]}
  - {name: hsn2, bdf: "d3:00.0", numa: 0, upstream: ["d0:02.0"]}
  - {name: hsn3, bdf: "db:00.0", numa: 0, upstream: ["d8:02.0"]}
