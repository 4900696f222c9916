# Addresses and links follow a public KFD dump, which lacks the last partition; this machine has all 64. The dump says
# nothing of NICs, bridges or the CPU model, so there are no NICs and the rest are plausible stand-ins.
version: 1
summary: Eight MI300X in CPX mode, which makes 64 devices of 38 compute units
cpu: {name: AMD EPYC 9654 96-Core Processor}
numa_nodes:
  - {cpus: "0-95", memory: 768G, socket: 0}
  - {cpus: "96-191", memory: 768G, socket: 1}
gpu_defaults: {partitions: 8, compute_partition: CPX, compute_units: 38, dies: 1, memory: 24G}
gpus:
  - {bdf: "05:00.0", numa: 0, upstream: ["00:01.0", "03:00.0", "04:00.0"]}
  - {bdf: "27:00.0", numa: 0, upstream: ["20:01.0", "25:00.0", "26:00.0"]}
  - {bdf: "47:00.0", numa: 0, upstream: ["40:01.0", "45:00.0", "46:00.0"]}
  - {bdf: "65:00.0", numa: 0, upstream: ["60:01.0", "63:00.0", "64:00.0"]}
  - {bdf: "85:00.0", numa: 1, upstream: ["80:01.0", "83:00.0", "84:00.0"]}
  - {bdf: "a7:00.0", numa: 1, upstream: ["a0:01.0", "a5:00.0", "a6:00.0"]}
  - {bdf: "c7:00.0", numa: 1, upstream: ["c0:01.0", "c5:00.0", "c6:00.0"]}
  - {bdf: "e5:00.0", numa: 1, upstream: ["e0:01.0", "e3:00.0", "e4:00.0"]}
links:
  - {kind: xgmi, weight: 41, bandwidth_min: 0, bandwidth_max: 0}
  - {kind: xgmi, within_package: true, weight: 13, bandwidth_min: 819200, bandwidth_max: 819200}
