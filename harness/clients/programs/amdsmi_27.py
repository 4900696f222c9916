"""AMD's bindings for release 27 of amd_smi read the structures that differ from release 26, on an mi300x-8."""

import ctypes
from typing import Any

from rocm.bindings import amdsmi as smi


def ok(result: tuple[Any, ...]) -> Any:
    assert result[0] == smi.amdsmi_status_t.AMDSMI_STATUS_SUCCESS, result
    return result[-1]


ok(smi.amdsmi_init(2))
assert ok(smi.amdsmi_get_lib_version()).major == 27
one, handle = (ctypes.c_uint32 * 1)(1), (ctypes.c_void_p * 1)()
ok(smi.amdsmi_get_socket_handles(ctypes.addressof(one), ctypes.addressof(handle)))
ok(smi.amdsmi_get_processor_handles(handle[0], ctypes.addressof(one), ctypes.addressof(handle)))
gpu = handle[0]

metrics = smi.amdsmi_gpu_metrics_t()
ok(smi.amdsmi_get_gpu_metrics_info(gpu, metrics))
assert metrics.common_header.structure_size == metrics.c_sizeof()
assert (metrics.temperature_hotspot, metrics.current_socket_power, metrics.pcie_link_width) == (40, 140, 16)
numbers = ok(smi.amdsmi_get_gpu_enumeration_info(gpu))
assert (numbers.drm_render, numbers.oam_id) == (128, 0xFFFFFFFF)
nearest = smi.amdsmi_topology_nearest_t()
ok(smi.amdsmi_get_link_topology_nearest(gpu, smi.amdsmi_link_type_t.AMDSMI_LINK_TYPE_XGMI, nearest))
assert nearest.count == 7
ok(smi.amdsmi_shut_down())
print("rank 0 of 1 is right")
