# The guest has /dev/dxg and no amdgpu driver, so only the runtime knows of the GPU, and amd_smi cannot start.
version: 1
extends: radeon
summary: A Radeon RX 7900 XTX seen from a WSL2 guest
wsl2: true
gpus:
  - {bdf: "09:00.0"}
nics: []
kernel:
  release: 6.6.87.2-microsoft-standard-WSL2
  config: ["# CONFIG_DMABUF_MOVE_NOTIFY is not set", "# CONFIG_PCI_P2PDMA is not set"]
  symbols: []
  command_line: initrd=\initrd.img panic=-1
software:
  hip: {virtual_memory: false, host_virtual_memory: false, ipc: false}
  rocr: {dmabuf: false}
