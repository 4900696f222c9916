/* The host's side of NCCL's own device API, which ringlab lacks. Kernels use ringlab_device.h in place of this header. */
#ifndef NCCL_DEVICE_H_
#define NCCL_DEVICE_H_

#include <stdbool.h>

#include "nccl.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct ncclTeam {
  int nRanks, rank, stride;
} ncclTeam_t;

typedef struct ncclMultimemHandle {
  void* mcBasePtr;
} ncclMultimemHandle_t;

typedef struct ncclCommProperties {
  size_t size;
  unsigned int magic, version;
  int rank, nRanks, cudaDev, nvmlDev;
  bool deviceApiSupport, multimemSupport;
  int ginType, nLsaTeams;
  bool hostRmaSupport;
  int railedGinType;
  uint64_t commHash;
  int ginMinStride, ginConnectionType;
  bool ginSupport[64];
  size_t devCommRuntimeVersionSize;
  bool cftSupport, cftMulticastSupport, cftCountedSupport;
} ncclCommProperties_t;

#define NCCL_COMM_PROPERTIES_INITIALIZER \
  {sizeof(ncclCommProperties_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, {0}, 0, 0, 0, 0}

/* It reports one-sided calls, and every other feature as absent. */
RINGLAB_API(ncclResult_t, ncclCommQueryProperties, (ncclComm_t comm, ncclCommProperties_t* properties))

/* An LSA team is a run of ranks of one host, which reach each other's windows. */
RINGLAB_API(ncclTeam_t, ncclTeamWorld, (ncclComm_t comm))
RINGLAB_API(ncclTeam_t, ncclTeamLsa, (ncclComm_t comm))
RINGLAB_API(ncclTeam_t, ncclTeamRail, (ncclComm_t comm))
RINGLAB_API(ncclTeam_t, ncclTeamCft, (ncclComm_t comm, int mode))
RINGLAB_API(ncclTeam_t, ncclTeamCftMultimem, (ncclComm_t comm))
RINGLAB_API(int, ncclTeamRankToWorld, (ncclComm_t comm, ncclTeam_t team, int rank))
RINGLAB_API(int, ncclTeamRankToLsa, (ncclComm_t comm, ncclTeam_t team, int rank))
RINGLAB_API(int, ncclLLA2ACalcSlots, (int elements, int elementBytes))

/* Each gives null for memory that is not mapped here. There is no multicast memory. */
RINGLAB_API(ncclResult_t, ncclGetLsaDevicePointer, (ncclWindow_t window, size_t offset, int lsaRank, void** pointer))
RINGLAB_API(ncclResult_t, ncclGetPeerDevicePointer, (ncclWindow_t window, size_t offset, int peer, void** pointer))
RINGLAB_API(ncclResult_t, ncclGetLsaMultimemDevicePointer, (ncclWindow_t window, size_t offset, void** pointer))

/* Each fails, saying that it is not supported. */
RINGLAB_API(ncclResult_t, ncclGetMultimemDevicePointer,
            (ncclWindow_t window, size_t offset, ncclMultimemHandle_t multimem, void** pointer))
RINGLAB_API(ncclResult_t, ncclGetMultimemDeviceLeInfo,
            (ncclWindow_t window, size_t offset, uint32_t* id, size_t* idOffset))
RINGLAB_API(ncclResult_t, ncclGetPeerDeviceLeInfo,
            (ncclWindow_t window, size_t offset, int peer, uint32_t* id, size_t* idOffset))
RINGLAB_API(ncclResult_t, ncclGetCftDeviceLeInfo,
            (ncclWindow_t window, size_t offset, int peer, ncclTeam_t team, uint32_t* id, size_t* idOffset))
RINGLAB_API(ncclResult_t, ncclLsaBarrierCreateRequirement, (ncclTeam_t team, int barriers, void* handle, void* needs))
RINGLAB_API(ncclResult_t, ncclGinBarrierCreateRequirement,
            (ncclComm_t comm, ncclTeam_t team, int barriers, void* handle, void* needs))
RINGLAB_API(ncclResult_t, ncclGinInboxA2ACreateRequirement,
            (ncclTeam_t team, int blocks, int sizeLog2, void* handle, void* needs))
RINGLAB_API(ncclResult_t, ncclGinOutboxCreateRequirement, (int blocks, int sizeLog2, void* handle, void* needs))
RINGLAB_API(ncclResult_t, ncclLLA2ACreateRequirement, (int blocks, int slots, void* handle, void* needs))

#ifdef __cplusplus
}
#endif

#endif
