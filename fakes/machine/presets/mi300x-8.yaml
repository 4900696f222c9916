# Addresses, ids and links of the GPUs and NICs follow public dumps. The bridges' bus numbers, the CPU model, firmware
# versions and sensor readings are plausible stand-ins.
version: 1
summary: Eight MI300X in a full XGMI mesh, each sharing a PCIe switch with a 400 Gb/s NIC
cpu: {name: Intel(R) Xeon(R) Platinum 8468, vendor: GenuineIntel}
numa_nodes:
  - {cpus: "0-47,96-143", memory: 1T, socket: 0}
  - {cpus: "48-95,144-191", memory: 1T, socket: 1}
gpus:
  - {bdf: "0c:00.0", numa: 0, upstream: ["04:01.0", "05:00.0", "06:01.0", "0a:00.0", "0b:00.0"]}
  - {bdf: "15:00.0", numa: 0, upstream: ["0d:01.0", "0e:00.0", "0f:01.0", "13:00.0", "14:00.0"]}
  - {bdf: "1e:00.0", numa: 0, upstream: ["16:01.0", "17:00.0", "18:01.0", "1c:00.0", "1d:00.0"]}
  - {bdf: "69:00.0", numa: 0, upstream: ["61:01.0", "62:00.0", "63:01.0", "67:00.0", "68:00.0"]}
  - {bdf: "9f:00.0", numa: 1, upstream: ["97:01.0", "98:00.0", "99:01.0", "9d:00.0", "9e:00.0"]}
  - {bdf: "af:00.0", numa: 1, upstream: ["a7:01.0", "a8:00.0", "a9:01.0", "ad:00.0", "ae:00.0"]}
  - {bdf: "bf:00.0", numa: 1, upstream: ["b7:01.0", "b8:00.0", "b9:01.0", "bd:00.0", "be:00.0"]}
  - {bdf: "df:00.0", numa: 1, upstream: ["d7:01.0", "d8:00.0", "d9:01.0", "dd:00.0", "de:00.0"]}
links:
  - {kind: xgmi, weight: 15, bandwidth_min: 50000, bandwidth_max: 50000}
nics:
  - {name: mlx5_0, bdf: "07:00.0", numa: 0, upstream: ["04:01.0", "05:00.0", "06:00.0"]}
  - {name: mlx5_1, bdf: "10:00.0", numa: 0, upstream: ["0d:01.0", "0e:00.0", "0f:00.0"]}
  - {name: mlx5_2, bdf: "19:00.0", numa: 0, upstream: ["16:01.0", "17:00.0", "18:00.0"]}
  - {name: mlx5_3, bdf: "64:00.0", numa: 0, upstream: ["61:01.0", "62:00.0", "63:00.0"]}
  - {name: mlx5_4, bdf: "9a:00.0", numa: 1, upstream: ["97:01.0", "98:00.0", "99:00.0"]}
  - {name: mlx5_5, bdf: "aa:00.0", numa: 1, upstream: ["a7:01.0", "a8:00.0", "a9:00.0"]}
  - {name: mlx5_6, bdf: "ba:00.0", numa: 1, upstream: ["b7:01.0", "b8:00.0", "b9:00.0"]}
  - {name: mlx5_7, bdf: "da:00.0", numa: 1, upstream: ["d7:01.0", "d8:00.0", "d9:00.0"]}
switches:
  - vendor_id: 0x15b3
    device_id: 0x1979
    ports: [
      "05:00.0", "0e:00.0", "17:00.0", "62:00.0", "98:00.0", "a8:00.0", "b8:00.0", "d8:00.0",
      "06:00.0", "0f:00.0", "18:00.0", "63:00.0", "99:00.0", "a9:00.0", "b9:00.0", "d9:00.0",
      "06:01.0", "0f:01.0", "18:01.0", "63:01.0", "99:01.0", "a9:01.0", "b9:01.0", "d9:01.0"]
  - vendor_id: 0x1022
    device_id: 0x1500
    ports: ["0a:00.0", "13:00.0", "1c:00.0", "67:00.0", "9d:00.0", "ad:00.0", "bd:00.0", "dd:00.0"]
  - vendor_id: 0x1022
    device_id: 0x1501
    ports: ["0b:00.0", "14:00.0", "1d:00.0", "68:00.0", "9e:00.0", "ae:00.0", "be:00.0", "de:00.0"]
