# Addresses and ids follow a public dump: devices differ only in their domain, and there are no bridges.
version: 1
summary: Eight MI300X virtual functions and eight 400 Gb/s NICs in a virtual machine
cpu: {name: Intel(R) Xeon(R) Platinum 8480C, vendor: GenuineIntel}
numa_nodes:
  - {cpus: "0-47", memory: 925G, socket: 0}
  - {cpus: "48-95", memory: 925G, socket: 1}
gpu_defaults: {name: AMD Instinct MI300X VF, device_id: 0x74b5}
gpus:
  - {bdf: "0011:00:00.0", numa: 0}
  - {bdf: "0021:00:00.0", numa: 0}
  - {bdf: "0031:00:00.0", numa: 0}
  - {bdf: "0041:00:00.0", numa: 0}
  - {bdf: "0051:00:00.0", numa: 1}
  - {bdf: "0061:00:00.0", numa: 1}
  - {bdf: "0071:00:00.0", numa: 1}
  - {bdf: "0081:00:00.0", numa: 1}
links:
  - {kind: xgmi, weight: 15, bandwidth_min: 50000, bandwidth_max: 50000}
nic_defaults: {device_id: 0x101e}
nics:
  - {name: mlx5_0, bdf: "0010:00:00.0", numa: 0}
  - {name: mlx5_1, bdf: "0020:00:00.0", numa: 0}
  - {name: mlx5_2, bdf: "0030:00:00.0", numa: 0}
  - {name: mlx5_3, bdf: "0040:00:00.0", numa: 0}
  - {name: mlx5_4, bdf: "0050:00:00.0", numa: 1}
  - {name: mlx5_5, bdf: "0060:00:00.0", numa: 1}
  - {name: mlx5_6, bdf: "0070:00:00.0", numa: 1}
  - {name: mlx5_7, bdf: "0080:00:00.0", numa: 1}
