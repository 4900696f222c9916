# The GPUs' addresses, order, ids, memory and power follow a public amd-smi dump. It says nothing of NICs, bridges or the
# CPU model, so those, the firmware versions and the other sensor readings are plausible stand-ins.
version: 1
summary: Eight MI325X in a full XGMI mesh, not in address order, each sharing a PCIe switch with a 400 Gb/s NIC
cpu: {name: AMD EPYC 9654 96-Core Processor}
numa_nodes:
  - {cpus: "0-95,192-287", memory: 1536G, socket: 0}
  - {cpus: "96-191,288-383", memory: 1536G, socket: 1}
gpu_defaults:
  name: AMD Instinct MI325X
  device_id: 0x74a5
  subsystem_id: 0x74a5
  memory: 262128M
  sensors: {power_cap_w: 1000, memory_clock_mhz: 1500}
gpus:
  - {bdf: "79:00.0", numa: 0, upstream: ["70:01.1", "71:00.0", "72:01.0", "77:00.0", "78:00.0"]}
  - {bdf: "09:00.0", numa: 0, upstream: ["00:01.1", "01:00.0", "02:01.0", "07:00.0", "08:00.0"]}
  - {bdf: "6b:00.0", numa: 0, upstream: ["60:01.1", "61:00.0", "62:01.0", "69:00.0", "6a:00.0"]}
  - {bdf: "1b:00.0", numa: 0, upstream: ["10:01.1", "11:00.0", "12:01.0", "19:00.0", "1a:00.0"]}
  - {bdf: "f9:00.0", numa: 1, upstream: ["f0:01.1", "f1:00.0", "f2:01.0", "f7:00.0", "f8:00.0"]}
  - {bdf: "89:00.0", numa: 1, upstream: ["80:01.1", "81:00.0", "82:01.0", "87:00.0", "88:00.0"]}
  - {bdf: "ea:00.0", numa: 1, upstream: ["e0:01.1", "e1:00.0", "e2:01.0", "e8:00.0", "e9:00.0"]}
  - {bdf: "9a:00.0", numa: 1, upstream: ["90:01.1", "91:00.0", "92:01.0", "98:00.0", "99:00.0"]}
links:
  - {kind: xgmi, weight: 15, bandwidth_min: 50000, bandwidth_max: 50000}
nics:
  - {name: mlx5_0, bdf: "03:00.0", numa: 0, upstream: ["00:01.1", "01:00.0", "02:00.0"]}
  - {name: mlx5_1, bdf: "13:00.0", numa: 0, upstream: ["10:01.1", "11:00.0", "12:00.0"]}
  - {name: mlx5_2, bdf: "63:00.0", numa: 0, upstream: ["60:01.1", "61:00.0", "62:00.0"]}
  - {name: mlx5_3, bdf: "73:00.0", numa: 0, upstream: ["70:01.1", "71:00.0", "72:00.0"]}
  - {name: mlx5_4, bdf: "83:00.0", numa: 1, upstream: ["80:01.1", "81:00.0", "82:00.0"]}
  - {name: mlx5_5, bdf: "93:00.0", numa: 1, upstream: ["90:01.1", "91:00.0", "92:00.0"]}
  - {name: mlx5_6, bdf: "e3:00.0", numa: 1, upstream: ["e0:01.1", "e1:00.0", "e2:00.0"]}
  - {name: mlx5_7, bdf: "f3:00.0", numa: 1, upstream: ["f0:01.1", "f1:00.0", "f2:00.0"]}
