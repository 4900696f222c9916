version: 1
summary: A laptop with no GPU and no ROCm
software:
  amd_smi: {installed: false}
  hip: {installed: false}
  rocr: {installed: false}
  roctx: false
  peer_memory: false
  gdrcopy: false
