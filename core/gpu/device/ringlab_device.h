/* ringlab's device API: peer pointers, cooperative groups and barriers for a program's own kernels.
 *
 * The entry points have the names and parameters of RCCL's device bitcode. The structures are ringlab's own, so a kernel
 * is compiled against this header and linked with the library that ringlab_device.cu gives. The host part is plain C. */
#ifndef RINGLAB_DEVICE_H_
#define RINGLAB_DEVICE_H_

typedef unsigned long long ncclDevWord;

/* Start from NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER. All ranks must ask for the same. */
typedef struct ncclDevCommRequirements {
  ncclDevWord magic, version;
  ncclDevWord windowBytes; /* Zeroed GPU memory on each rank, which the ranks of its host can reach. */
  int lsaBarrierCount, railGinBarrierCount;
} ncclDevCommRequirements;

#define NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER {0xff62616c676e6972, 1, 0, 0, 0}

/* A rank's copy lies at its entry in lsaBases or, with no such table, a multiple of 4 GiB above lsaFlatBase. */
typedef struct ncclWindow_vidmem {
  char* lsaFlatBase;
  char* const* lsaBases;
  int lsaRank;
  unsigned stride4G;
} ncclWindow_vidmem;

/* Ranks that lie `stride` apart in the communicator, and this one's place among them. */
typedef struct ncclTeam {
  int nRanks, rank, stride;
} ncclTeam;

typedef struct ncclLsaBarrierHandle {
  ncclDevWord* counters;
  ncclDevWord inboxOffset;
} ncclLsaBarrierHandle;

typedef struct ncclGinBarrierHandle {
  ncclDevWord* counters;
} ncclGinBarrierHandle;

/* What ncclDevCommCreate gives. Pass it to a kernel by value. */
typedef struct ncclDevComm {
  int rank, nRanks;
  int lsaRank, lsaSize; /* Among the neighbours that can load and store each other's windows. */
  ncclWindow_vidmem* window;
  ncclLsaBarrierHandle lsaBarrier;
  ncclGinBarrierHandle railGinBarrier;
  const ncclDevWord* abortFlag; /* Other than 0 once the communicator has failed. Barriers then stop waiting. */
} ncclDevComm;

#if defined(__CUDACC__) || defined(__CUDA__) || defined(__HIP__)

#ifdef __NVCC__
#define NCCL_DEVICE __device__
#else
#define NCCL_DEVICE __attribute__((device))
#endif
#define NCCL_ENTRY extern "C" NCCL_DEVICE __attribute__((visibility("default")))

/* Some threads of one block. */
struct ncclCoopAny {
  enum Kind { Thread, Lanes, WarpSpan, Cta } kind;
  int warp0, nWarps;
  ncclDevWord lanes;
};

struct ncclGin_C {
  const ncclDevComm* comm;
};

/* There is no multicast memory, so the barriers ignore this and their `multimem`. */
struct ncclMultimemHandle {
  void* base;
};

/* The values of std::memory_order, and of RCCL's fence levels. Every barrier gives the strongest order. */
typedef int ncclMemoryOrder;
typedef int ncclGinFenceLevel;

struct ncclLsaBarrierSession_C {
  const ncclDevComm* comm;
  ncclDevWord* counters;
  ncclDevWord inboxOffset;
  ncclTeam team;
};

struct ncclGinBarrierSession_C {
  const ncclDevComm* comm;
  ncclDevWord* counters;
  ncclTeam team;
};

struct ncclBarrierSession_C {
  ncclLsaBarrierSession_C inner;
  ncclGinBarrierSession_C outer;
};

NCCL_DEVICE inline ncclTeam ncclTeamWorld(const ncclDevComm& comm) { return {comm.nRanks, comm.rank, 1}; }
NCCL_DEVICE inline ncclTeam ncclTeamLsa(const ncclDevComm& comm) { return {comm.lsaSize, comm.lsaRank, 1}; }
/* The ranks that have this one's place in each of those teams. */
NCCL_DEVICE inline ncclTeam ncclTeamRail(const ncclDevComm& comm) {
  return {comm.nRanks / comm.lsaSize, comm.rank / comm.lsaSize, comm.lsaSize};
}

/* Where a member of a team within the LSA team has this offset of the window. */
NCCL_ENTRY void* ncclGetPeerPointerTeam(ncclWindow_vidmem* window, __SIZE_TYPE__ offset, ncclTeam team, int peer);

NCCL_ENTRY void ncclCoopAnyInitThread(ncclCoopAny* coop);
NCCL_ENTRY void ncclCoopAnyInitWarp(ncclCoopAny* coop);
/* Bits beyond the size of a warp are ignored. */
NCCL_ENTRY void ncclCoopAnyInitLanes(ncclCoopAny* coop, ncclDevWord laneMask);
/* A warp is in one span at a time. No hardware barrier is used, so any `id` will do. */
NCCL_ENTRY void ncclCoopAnyInitWarpSpan(ncclCoopAny* coop, int warp0, int nWarps, int id);
NCCL_ENTRY void ncclCoopAnyInitCta(ncclCoopAny* coop);
NCCL_ENTRY int ncclCoopThreadRank(const ncclCoopAny* coop);
NCCL_ENTRY int ncclCoopSize(const ncclCoopAny* coop);
NCCL_ENTRY int ncclCoopNumThreads(const ncclCoopAny* coop);
NCCL_ENTRY void ncclCoopSync(const ncclCoopAny* coop);

/* Every thread of `coop` has a session and makes each call. On a rank, one group at a time uses the barrier of an
 * `index`, which is below the count that was asked for. */
NCCL_ENTRY void ncclLsaBarrierSessionInit(ncclLsaBarrierSession_C* session, ncclCoopAny coop, const ncclDevComm& comm,
                                          ncclTeam team, ncclLsaBarrierHandle handle, unsigned index,
                                          bool multimem = false, ncclMultimemHandle multimemHandle = {});
NCCL_ENTRY void ncclLsaBarrierSessionArrive(ncclLsaBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder order);
NCCL_ENTRY void ncclLsaBarrierSessionWait(ncclLsaBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder order);
NCCL_ENTRY void ncclLsaBarrierSessionSync(ncclLsaBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder order);

/* A barrier among any team, whose signals the progress thread carries. */
NCCL_ENTRY void ncclGinBarrierSessionInit(ncclGinBarrierSession_C* session, ncclCoopAny coop, ncclGin_C net,
                                          ncclTeam team, ncclGinBarrierHandle handle, unsigned index);
NCCL_ENTRY void ncclGinBarrierSessionSync(ncclGinBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder order,
                                          ncclGinFenceLevel fence = 0);

/* The one and then the other. With the LSA team and the rail team, that is a barrier among all ranks. */
NCCL_ENTRY void ncclBarrierSessionInit(ncclBarrierSession_C* session, ncclCoopAny coop, ncclTeam innerTeam,
                                       ncclTeam outerTeam, ncclGin_C net, ncclLsaBarrierHandle innerHandle,
                                       ncclGinBarrierHandle outerHandle, unsigned index, bool multimem = false,
                                       ncclMultimemHandle multimemHandle = {});
NCCL_ENTRY void ncclBarrierSessionSync(ncclBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder order,
                                       ncclGinFenceLevel fence = 0);

#endif
#endif
