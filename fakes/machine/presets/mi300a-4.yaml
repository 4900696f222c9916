# Addresses, ids and memory follow public dumps. The XGMI figures, bridges and sensors are plausible stand-ins.
version: 1
summary: Four MI300A APUs, each a NUMA node with its own 200 Gb/s Slingshot NIC
cpu: {name: AMD Instinct MI300A Accelerator}
numa_nodes:
  - {cpus: "0-23,96-119", memory: 131809200K, socket: 0}
  - {cpus: "24-47,120-143", memory: 131809200K, socket: 1}
  - {cpus: "48-71,144-167", memory: 131809200K, socket: 2}
  - {cpus: "72-95,168-191", memory: 131809200K, socket: 3}
gpu_defaults:
  name: AMD Instinct MI300A
  device_id: 0x74a0
  subsystem_id: 0x74a0
  compute_units: 228
  dies: 6
  memory: 131809200K
  integrated: true
  needs_flush: false
  firmware: {vbios: 113-MI3SRIOV-001}
  sensors: {power_cap_w: 550}
gpus:
  - {bdf: "02:00.0", numa: 0, upstream: ["00:04.0"]}
  - {bdf: "42:00.0", numa: 1, upstream: ["40:04.0"]}
  - {bdf: "82:00.0", numa: 2, upstream: ["80:04.0"]}
  - {bdf: "c2:00.0", numa: 3, upstream: ["c0:04.0"]}
links:
  - {kind: xgmi, weight: 15, bandwidth_min: 50000, bandwidth_max: 100000}
nic_defaults: {kind: ethernet, speed_mbps: 200000, vendor_id: 0x17db, device_id: 0x0501, pcie_generation: 4}
nics:
  - {name: cxi0, bdf: "01:00.0", numa: 0, upstream: ["00:01.0"]}
  - {name: cxi1, bdf: "41:00.0", numa: 1, upstream: ["40:01.0"]}
  - {name: cxi2, bdf: "81:00.0", numa: 2, upstream: ["80:01.0"]}
  - {name: cxi3, bdf: "c1:00.0", numa: 3, upstream: ["c0:01.0"]}
software:
  amd_smi: {lists_cpus: true}
