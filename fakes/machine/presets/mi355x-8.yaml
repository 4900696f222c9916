# The GPUs' id, memory and power follow a public amd-smi dump. Addresses, switches, NICs and links follow RCCL's model
# of a node with eight gfx950. The ports' addresses, the CPU model, firmware versions and the other sensor readings are
# plausible stand-ins.
version: 1
summary: Eight MI355X in a full XGMI mesh, each sharing a PCIe switch with a 400 Gb/s RoCE NIC
cpu: {name: AMD EPYC 9655 96-Core Processor}
numa_nodes:
  - {cpus: "0-95,192-287", memory: 1536G, socket: 0}
  - {cpus: "96-191,288-383", memory: 1536G, socket: 1}
gpu_defaults:
  name: AMD Instinct MI355X
  architecture: gfx950
  device_id: 0x75a3
  subsystem_id: 0x75a3
  compute_units: 256
  memory: 294896M
  sensors: {power_w: 240, power_cap_w: 1400, clock_mhz: 2400, memory_clock_mhz: 2000}
gpus:
  - {bdf: "08:00.0", numa: 0, upstream: ["00:01.1", "01:00.0", "02:01.0", "06:00.0", "07:00.0"]}
  - {bdf: "18:00.0", numa: 0, upstream: ["10:01.1", "11:00.0", "12:01.0", "16:00.0", "17:00.0"]}
  - {bdf: "68:00.0", numa: 0, upstream: ["60:01.1", "61:00.0", "62:01.0", "66:00.0", "67:00.0"]}
  - {bdf: "78:00.0", numa: 0, upstream: ["70:01.1", "71:00.0", "72:01.0", "76:00.0", "77:00.0"]}
  - {bdf: "88:00.0", numa: 1, upstream: ["80:01.1", "81:00.0", "82:01.0", "86:00.0", "87:00.0"]}
  - {bdf: "98:00.0", numa: 1, upstream: ["90:01.1", "91:00.0", "92:01.0", "96:00.0", "97:00.0"]}
  - {bdf: "e8:00.0", numa: 1, upstream: ["e0:01.1", "e1:00.0", "e2:01.0", "e6:00.0", "e7:00.0"]}
  - {bdf: "f9:00.0", numa: 1, upstream: ["f0:01.1", "f1:00.0", "f2:01.0", "f7:00.0", "f8:00.0"]}
links:
  - {kind: xgmi, weight: 15, bandwidth_min: 50000, bandwidth_max: 50000}
nic_defaults: {kind: roce, vendor_id: 0x14e4, device_id: 0x1760}
nics:
  - {name: bnxt_re0, bdf: "03:00.0", numa: 0, upstream: ["00:01.1", "01:00.0", "02:00.0"]}
  - {name: bnxt_re1, bdf: "13:00.0", numa: 0, upstream: ["10:01.1", "11:00.0", "12:00.0"]}
  - {name: bnxt_re2, bdf: "63:00.0", numa: 0, upstream: ["60:01.1", "61:00.0", "62:00.0"]}
  - {name: bnxt_re3, bdf: "73:00.0", numa: 0, upstream: ["70:01.1", "71:00.0", "72:00.0"]}
  - {name: bnxt_re4, bdf: "83:00.0", numa: 1, upstream: ["80:01.1", "81:00.0", "82:00.0"]}
  - {name: bnxt_re5, bdf: "93:00.0", numa: 1, upstream: ["90:01.1", "91:00.0", "92:00.0"]}
  - {name: bnxt_re6, bdf: "e3:00.0", numa: 1, upstream: ["e0:01.1", "e1:00.0", "e2:00.0"]}
  - {name: bnxt_re7, bdf: "f3:00.0", numa: 1, upstream: ["f0:01.1", "f1:00.0", "f2:00.0"]}
switches:
  - vendor_id: 0x1000
    device_id: 0xc030
    ports: [
      "01:00.0", "11:00.0", "61:00.0", "71:00.0", "81:00.0", "91:00.0", "e1:00.0", "f1:00.0",
      "02:00.0", "12:00.0", "62:00.0", "72:00.0", "82:00.0", "92:00.0", "e2:00.0", "f2:00.0",
      "02:01.0", "12:01.0", "62:01.0", "72:01.0", "82:01.0", "92:01.0", "e2:01.0", "f2:01.0"]
  - vendor_id: 0x1022
    device_id: 0x1500
    ports: ["06:00.0", "16:00.0", "66:00.0", "76:00.0", "86:00.0", "96:00.0", "e6:00.0", "f7:00.0"]
  - vendor_id: 0x1022
    device_id: 0x1501
    ports: ["07:00.0", "17:00.0", "67:00.0", "77:00.0", "87:00.0", "97:00.0", "e7:00.0", "f8:00.0"]
