// The few functions of HIP and amd_smi that this example calls, so that it builds without AMD's headers. A real project
// includes <hip/hip_runtime_api.h> and <amd_smi/amdsmi.h> instead.
#pragma once

#include <cstddef>
#include <cstdint>

extern "C" {

enum hipError_t : int { hipSuccess = 0 };
enum hipMemcpyKind { hipMemcpyDefault = 4 };

hipError_t hipMalloc(void **pointer, size_t bytes);
hipError_t hipFree(void *pointer);
hipError_t hipMemcpy(void *to, const void *from, size_t bytes, hipMemcpyKind kind);

enum amdsmi_status_t : int { AMDSMI_STATUS_SUCCESS = 0, AMDSMI_STATUS_BUSY = 30 };
enum amdsmi_temperature_type_t { AMDSMI_TEMPERATURE_TYPE_HOTSPOT = 1 };
enum amdsmi_temperature_metric_t { AMDSMI_TEMP_CURRENT = 0 };
constexpr uint64_t AMDSMI_INIT_AMD_GPUS = 2;
using amdsmi_socket_handle = void *;
using amdsmi_processor_handle = void *;

amdsmi_status_t amdsmi_init(uint64_t flags);
amdsmi_status_t amdsmi_shut_down();
amdsmi_status_t amdsmi_get_socket_handles(uint32_t *count, amdsmi_socket_handle *sockets);
amdsmi_status_t amdsmi_get_processor_handles(amdsmi_socket_handle socket, uint32_t *count, amdsmi_processor_handle *gpus);
amdsmi_status_t amdsmi_get_gpu_bdf_id(amdsmi_processor_handle gpu, uint64_t *id);
amdsmi_status_t amdsmi_get_temp_metric(amdsmi_processor_handle gpu, amdsmi_temperature_type_t sensor,
                                       amdsmi_temperature_metric_t metric, int64_t *degrees);
}
