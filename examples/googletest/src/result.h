// Passing NCCL's results on.
#pragma once

#include <ringlab/net.h>

// Returns a call's result if the call fails.
#define TRY(call)                                                            \
  do {                                                                       \
    if (ncclResult_t failure = (call); failure != ncclSuccess) return failure; \
  } while (false)

namespace relay {

// Keeps the first failure of a clean-up, which must go on after one.
inline void keepFirst(ncclResult_t &first, ncclResult_t result) { first = first == ncclSuccess ? result : first; }

}  // namespace relay
