# The card's address and both GPUs' ids follow public reports. The rest are plausible stand-ins.
version: 1
summary: A workstation with a Radeon RX 7900 XTX, the processor's own small GPU and one Ethernet port
cpu: {name: AMD Ryzen 9 7950X 16-Core Processor}
numa_nodes:
  - {cpus: "0-31", memory: 64G}
gpu_defaults:
  name: Radeon RX 7900 XTX
  architecture: gfx1100
  features: ""
  device_id: 0x744c
  subsystem_id: 0x0e3b
  class: 0x030000
  pcie_generation: 4
  compute_units: 96
  dies: 1
  wavefront: 32
  memory: 24G
  compute_partition: ""
  memory_partition: ""
  firmware: {mec: 2550, rlc: 128, sdma: 24, smc: 0x4e8000, vbios: 113-D7020100-102}
  sensors: {power_w: 20, power_cap_w: 303, clock_mhz: 2371, memory_clock_mhz: 1249}
gpus:
  - {bdf: "09:00.0", upstream: ["00:01.1", "07:00.0", "08:00.0"]}
  - bdf: "13:00.0"
    upstream: ["00:08.1"]
    name: AMD Radeon Graphics
    architecture: gfx1036
    device_id: 0x164e
    unique_id: 0
    compute_units: 2
    memory: 512M
    integrated: true
    firmware: {mec: 22, rlc: 31, sdma: 9, vbios: 102-RAPHAEL-008}
nics:
  - {name: enp11s0, bdf: "0b:00.0", upstream: ["00:02.1"], kind: ethernet, speed_mbps: 2500, vendor_id: 0x8086,
     device_id: 0x125c, pcie_generation: 2, pcie_width: 1}
kernel:
  release: 6.16.1-arch1-1
  config_path: /proc/config.gz
  command_line: root=/dev/nvme0n1p2 rw iommu=pt
software: {peer_memory: false, gdrcopy: false}
