/* RCCL's name for the header. */
#include "../nccl.h"

#if defined(__cplusplus) && !defined(RINGLAB_NCCL_2_28) && !defined(NCCL_COMM_DUMP)
#define NCCL_COMM_DUMP
#include <string>
#include <unordered_map>
/* It leaves the map as it is. */
ncclResult_t ncclCommDump(ncclComm_t comm, std::unordered_map<std::string, std::string>& map);
#endif
