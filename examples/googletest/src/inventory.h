// An SMI wrapper: the GPUs of this host, and how they are.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace relay {

struct Gpu {
  std::string busId;
  // It is empty while the GPU does not answer.
  std::optional<int> degrees;
};

// The GPUs, or nothing if amd_smi fails. A WSL2 guest has no driver to ask, and so lists none.
std::optional<std::vector<Gpu>> readGpus();

}  // namespace relay
