# No public dump of such a machine exists. It is here to reach the code for fabrics, and for gfx1250.
version: 1
summary: Invented - four gfx1250 GPUs in a UALink pod of 72, each beside an 800 Gb/s RoCE NIC
invented: true
numa_nodes:
  - {cpus: "0-63", memory: 1T, socket: 0}
  - {cpus: "64-127", memory: 1T, socket: 1}
gpu_defaults:
  name: Invented fabric GPU
  architecture: gfx1250
  features: ""
  device_id: 0x7fff
  subsystem_id: 0x7fff
  pcie_generation: 6
  compute_units: 256
  wavefront: 32
  memory: 256G
  fabric:
    bandwidth: 800000
    latency_ns: 500
    pod_id: 01234567-89ab-cdef-a5a5-0123456789ab
    pod_size: 72
    virtual_pod_id: 1
    virtual_pod_size: 8
gpus:
  - {bdf: "13:00.0", numa: 0, upstream: ["10:01.0", "11:00.0", "12:00.0"], fabric: {accelerator_id: 0}}
  - {bdf: "53:00.0", numa: 0, upstream: ["50:01.0", "51:00.0", "52:00.0"], fabric: {accelerator_id: 1}}
  - {bdf: "93:00.0", numa: 1, upstream: ["90:01.0", "91:00.0", "92:00.0"], fabric: {accelerator_id: 2}}
  - {bdf: "d3:00.0", numa: 1, upstream: ["d0:01.0", "d1:00.0", "d2:00.0"], fabric: {accelerator_id: 3}}
links:
  - {kind: xgmi}
nic_defaults: {kind: roce, speed_mbps: 800000, pcie_generation: 6}
nics:
  - {name: mlx5_0, bdf: "14:00.0", numa: 0, upstream: ["10:01.0", "11:00.0", "12:01.0"]}
  - {name: mlx5_1, bdf: "54:00.0", numa: 0, upstream: ["50:01.0", "51:00.0", "52:01.0"]}
  - {name: mlx5_2, bdf: "94:00.0", numa: 1, upstream: ["90:01.0", "91:00.0", "92:01.0"]}
  - {name: mlx5_3, bdf: "d4:00.0", numa: 1, upstream: ["d0:01.0", "d1:00.0", "d2:01.0"]}
software:
  amd_smi: {version: [26, 4, 0], fabric_layout: 16-gpu}
  hip: {runtime_version: 71260540, driver_version: 71260540}
