"""Memory that hip-python allocates shows in amdsmi and in rocm-smi, on an mi210-8."""

import json
import os
import subprocess
from typing import Any

import amdsmi as smi
import numpy as np
from hip import hip
from rocm.bindings import roctx

GIB = 1 << 30


def ok(result: tuple[Any, ...]) -> Any:
    status, *values = result
    assert status == hip.hipError_t.hipSuccess, status
    return values[0] if len(values) == 1 else values


def used() -> list[int]:
    report = subprocess.run(["rocm-smi", "--showbus", "--showmeminfo", "vram", "--json"], stdout=subprocess.PIPE)
    card = next(card for card in json.loads(report.stdout).values() if card["PCI Bus"] == "0000:03:00.0")
    free, total = ok(hip.hipMemGetInfo())
    in_smi = smi.amdsmi_get_gpu_memory_usage(gpu, smi.AmdSmiMemoryType.VRAM)
    return [
        total - free,
        in_smi,
        smi.amdsmi_get_gpu_vram_usage(gpu)["vram_used"] << 20,
        int(card["VRAM Total Used Memory (B)"]),
    ]


smi.amdsmi_init()
# HIP's third device is amd_smi's first.
gpu, other = smi.amdsmi_get_processor_handles()[:2]
ok(hip.hipSetDevice(2))
roctx.roctxRangePushA(b"allocate")
memory = ok(hip.hipMalloc(60 * GIB))
roctx.roctxRangePop()
assert used() == [60 * GIB] * 4, used()
assert hip.hipMalloc(5 * GIB)[0] == hip.hipError_t.hipErrorOutOfMemory

[process] = smi.amdsmi_get_gpu_process_list(gpu)
assert (process["pid"], process["memory_usage"]["vram_mem"]) == (os.getpid(), 60 * GIB)
assert smi.amdsmi_get_gpu_process_list(other) == []
assert [each["vram_usage"] for each in smi.amdsmi_get_gpu_compute_process_info()] == [60 * GIB]
listed = subprocess.run(["rocm-smi", "--showpids", "--json"], stdout=subprocess.PIPE, text=True).stdout
assert str(60 * GIB) in json.loads(listed)["system"][f"PID{os.getpid()}"], listed

sent, back = np.arange(1000), np.zeros(1000, int)
ok(hip.hipMemcpy(memory, sent, sent.nbytes, hip.hipMemcpyKind.hipMemcpyHostToDevice))
ok(hip.hipMemcpy(back, memory, sent.nbytes, hip.hipMemcpyKind.hipMemcpyDeviceToHost))
assert (back == sent).all()

ok(hip.hipFree(memory))
assert used() == [0] * 4, used()
smi.amdsmi_shut_down()
print("rank 0 of 1 is right")
