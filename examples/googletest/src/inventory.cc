#include "inventory.h"

#include <unistd.h>

#include <cstdio>

#include "rocm.h"

namespace relay {
namespace {

// amd_smi gives a list in two calls: the count, and then the handles.
template <typename Query>
bool list(std::vector<void *> &handles, Query query) {
  uint32_t count = 0;
  if (query(&count, nullptr) != AMDSMI_STATUS_SUCCESS) return false;
  handles.resize(count);
  return query(&count, handles.data()) == AMDSMI_STATUS_SUCCESS;
}

std::optional<Gpu> describe(amdsmi_processor_handle handle) {
  uint64_t id = 0;
  int64_t degrees = 0;
  if (amdsmi_get_gpu_bdf_id(handle, &id) != AMDSMI_STATUS_SUCCESS) return std::nullopt;
  const auto status = amdsmi_get_temp_metric(handle, AMDSMI_TEMPERATURE_TYPE_HOTSPOT, AMDSMI_TEMP_CURRENT, &degrees);
  if (status != AMDSMI_STATUS_SUCCESS && status != AMDSMI_STATUS_BUSY) return std::nullopt;
  char busId[16];
  // This leaves out the PCI domain. inventory_test.cc pins that bug.
  std::snprintf(busId, sizeof busId, "0000:%02x:%02x.%x", unsigned(id >> 8 & 0xff), unsigned(id >> 3 & 0x1f),
                unsigned(id & 7));
  return Gpu{busId, status == AMDSMI_STATUS_SUCCESS ? std::optional<int>(degrees) : std::nullopt};
}

std::optional<std::vector<Gpu>> describeAll() {
  std::vector<void *> sockets, handles;
  std::vector<Gpu> gpus;
  if (!list(sockets, amdsmi_get_socket_handles)) return std::nullopt;
  for (amdsmi_socket_handle socket : sockets) {
    const auto query = [&](uint32_t *count, void **found) { return amdsmi_get_processor_handles(socket, count, found); };
    if (!list(handles, query)) return std::nullopt;
    for (amdsmi_processor_handle handle : handles) {
      const std::optional<Gpu> gpu = describe(handle);
      if (!gpu) return std::nullopt;
      gpus.push_back(*gpu);
    }
  }
  return gpus;
}

}  // namespace

std::optional<std::vector<Gpu>> readGpus() {
  if (access("/dev/dxg", F_OK) == 0) return std::vector<Gpu>();
  if (amdsmi_init(AMDSMI_INIT_AMD_GPUS) != AMDSMI_STATUS_SUCCESS) return std::nullopt;
  const auto gpus = describeAll();
  return amdsmi_shut_down() == AMDSMI_STATUS_SUCCESS ? gpus : std::nullopt;
}

}  // namespace relay
