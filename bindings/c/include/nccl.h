/* ringlab's declarations of the NCCL 2.32 host API and of RCCL's additions. It needs no CUDA or HIP header.
 *
 * With host buffers the stream is NULL, and a call on a blocking communicator returns when its result is there.
 * With GPU buffers it returns when the work is on the stream.
 * Every function also has a twin for profilers, whose name starts with p. */
#ifndef NCCL_H_
#define NCCL_H_

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

#define NCCL_MAJOR 2
#ifdef RINGLAB_NCCL_2_28 /* The header of `ringlab libs --nccl 2.28` defines it. */
#define NCCL_MINOR 28
#define NCCL_PATCH 3
#define NCCL_VERSION_CODE 22803
#else
#define NCCL_MINOR 32
#define NCCL_PATCH 7
#define NCCL_VERSION_CODE 23207
#define RCCL_SUSPEND_RESUME 1
#endif
#define NCCL_SUFFIX "+ringlab"
#define NCCL_VERSION(major, minor, patch) \
  ((major) * ((major) <= 2 && (minor) <= 8 ? 1000 : 10000) + (minor) * 100 + (patch))

#define RCCL_BFLOAT16 1
#define RCCL_FLOAT8 1
#define RCCL_GATHER_SCATTER 1
#define RCCL_ALLTOALLV 1
#define RCCL_ALLREDUCE_WITH_BIAS 1

#define NCCL_COMM_NULL NULL
#define NCCL_UNIQUE_ID_BYTES 128
#define NCCL_SPLIT_NOCOLOR (-1)
#define NCCL_SHRINK_DEFAULT 0
#define NCCL_SHRINK_ABORT 1
#define NCCL_REVOKE_DEFAULT 0
#define NCCL_SUSPEND_MEM 1
#define NCCL_WIN_DEFAULT 0
#define NCCL_WIN_COLL_SYMMETRIC 1
#define NCCL_WIN_STRICT_ORDERING 2
#define NCCL_WIN_GIN_ONLY 4
#define NCCL_WIN_CFT_COUNTED 8
#define NCCL_WIN_REQUIRED_ALIGNMENT 4096
#define NCCL_CTA_POLICY_DEFAULT 0
#define NCCL_CTA_POLICY_EFFICIENCY 1
#define NCCL_CTA_POLICY_ZERO 2
#define NCCL_CONFIG_UNDEF_INT INT_MIN
#define NCCL_CONFIG_UNDEF_PTR NULL
#define NCCL_UNDEF_FLOAT (-1.0f)
#define NCCL_API_MAGIC 0xcafebeef

#ifdef __cplusplus
extern "C" {
#endif

/* The vendors' own definitions, so that their headers may come before or after this one. Functions take either. */
typedef struct CUstream_st* cudaStream_t;
#ifndef __HIP_PLATFORM_NVIDIA__
typedef struct ihipStream_t* hipStream_t;
#endif

/* Handles are numbers, not addresses. One that has been destroyed is refused for ever. */
typedef struct ncclComm* ncclComm_t;
typedef struct ncclWindow_vidmem* ncclWindow_t;
struct ncclDevComm;
struct ncclDevCommRequirements;

typedef struct {
  char internal[NCCL_UNIQUE_ID_BYTES];
} ncclUniqueId;

typedef enum {
  ncclSuccess = 0,
  ncclUnhandledCudaError = 1,
  ncclSystemError = 2,
  ncclInternalError = 3,
  ncclInvalidArgument = 4, /* This call was refused. The communicator is as it was. */
  ncclInvalidUsage = 5,    /* Calls or settings do not fit together, within a rank or between ranks. */
  ncclRemoteError = 6,     /* Another rank died, froze, failed or never came. */
  ncclInProgress = 7,      /* Poll ncclCommGetAsyncError. */
  ncclTimeout = 8,         /* ringlab never gives it. */
  ncclNumResults = 9
} ncclResult_t;

typedef enum {
  ncclInt8 = 0,
  ncclChar = 0,
  ncclUint8 = 1,
  ncclInt32 = 2,
  ncclInt = 2,
  ncclUint32 = 3,
  ncclInt64 = 4,
  ncclUint64 = 5,
  ncclFloat16 = 6,
  ncclHalf = 6,
  ncclFloat32 = 7,
  ncclFloat = 7,
  ncclFloat64 = 8,
  ncclDouble = 8,
  ncclBfloat16 = 9,
  ncclFloat8e4m3 = 10, /* Both are FNUZ where the communicator is on a gfx94x GPU, and otherwise OCP. */
  ncclFloat8e5m2 = 11,
  ncclNumTypes = 12
} ncclDataType_t;

typedef enum {
  ncclSum = 0,
  ncclProd = 1,
  ncclMax = 2,
  ncclMin = 3,
  ncclAvg = 4,
  ncclNumOps = 5, /* Operators that a program creates start here. */
  ncclMaxRedOp = INT_MAX
} ncclRedOp_t;

typedef enum {
  ncclScalarDevice = 0,       /* Read for each collective. */
  ncclScalarHostImmediate = 1 /* Read when the operator is created. */
} ncclScalarResidence_t;

/* Start from NCCL_CONFIG_INITIALIZER. ringlab acts on blocking, netName, trafficClass, collnetEnable, numRmaCtx
 * and numRmaSig only. */
typedef struct ncclConfig_v23100 {
  size_t size;
  unsigned int magic, version;
  int blocking, cgaClusterSize, minCTAs, maxCTAs;
  const char* netName;
  int splitShare, trafficClass;
  const char* commName;
  int collnetEnable, CTAPolicy, shrinkShare, nvlsCTAs, nChannelsPerNetPeer, nvlinkCentricSched;
  int graphUsageMode, numRmaCtx, maxP2pPeers, graphStreamOrdering, launchOrderImplicit, numRmaSig, rmaEagerInit;
  int hostCftMode, nvlsHostMode;
} ncclConfig_t;

#define NCCL_CONFIG_INITIALIZER                                                                          \
  {sizeof(ncclConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, INT_MIN, INT_MIN, INT_MIN, INT_MIN, NULL,    \
   INT_MIN, INT_MIN, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, \
   INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN, INT_MIN}

typedef enum {
  ncclHostCftDefault = INT_MIN,
  ncclHostCftEnable = 1,
  ncclHostCftDisable = 2,
  ncclHostCftFallback = 3
} ncclHostCftMode_t;

typedef enum {
  ncclNvlsHostModeDefault = INT_MIN,
  ncclNvlsHostModeEnable = 0,
  ncclNvlsHostModeDisableTransport = 1,
  ncclNvlsHostModeDisableSymmetricMultimem = 2,
  ncclNvlsHostModeDisable = INT_MAX
} ncclNvlsHostMode_t;

typedef struct ncclConfigExt {
  struct ncclConfigExt* next;
  struct {
    int vendorId, optionId;
  } key;
  union {
    int i;
    const char* s;
    void* raw;
  } val;
} ncclConfigExt_t;

/* The settings of one call. ringlab acts on algSelection, forceAlgSelection and launchCompletionEvent only. */
typedef struct ncclCollConfig_v23200 {
  size_t size;
  unsigned int magic, version;
  ncclConfigExt_t* ext;
  int minCTAs, maxCTAs, nvlsCTAs, cgaClusterSize;
  const char* algSelection;
  int forceAlgSelection, CTAPolicy;
  uint64_t userProfilerTag;
  void* launchCompletionEvent;
} ncclCollConfig_t;

#define NCCL_COLLCONFIG_INITIALIZER                                                                     \
  {sizeof(ncclCollConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NULL, INT_MIN, INT_MIN, INT_MIN, INT_MIN, \
   NULL, 1, INT_MIN, 0, NULL}

typedef enum { NCCL_ENCRYPTION_MODE_NONE = 0, NCCL_ENCRYPTION_MODE_PSK = 1 } ncclEncryptionMode_t;

typedef struct ncclEncryptionConfig_v23200 {
  size_t size;
  unsigned int magic, version;
  int mode;
  const char* psk;
} ncclEncryptionConfig_t;

#define NCCL_ENCRYPTION_CONFIG_INITIALIZER \
  {sizeof(ncclEncryptionConfig_t), NCCL_API_MAGIC, NCCL_VERSION_CODE, NCCL_ENCRYPTION_MODE_NONE, NULL}

typedef enum {
  ncclStatGpuMemSuspend = 0,   /* The bytes that suspending would free. */
  ncclStatGpuMemSuspended = 1, /* 1 while it is suspended. */
  ncclStatGpuMemPersist = 2,
  ncclStatGpuMemTotal = 3
} ncclCommMemStat_t;

typedef struct {
  int opCnt, peer, sigIdx, ctx;
} ncclWaitSignalDesc_t;

typedef struct ncclParamHandle* ncclParamHandle_t;
typedef int mscclAlgoHandle_t;

typedef struct ncclSimInfo_v22200 {
  size_t size;
  unsigned int magic, version;
  float estimatedTime;
} ncclSimInfo_t;

#define NCCL_SIM_INFO_INITIALIZER {sizeof(ncclSimInfo_t), 0x74685283, NCCL_VERSION_CODE, NCCL_UNDEF_FLOAT}

/* Declares a function and its twin. librccl.so.1 is built by defining this otherwise. */
#ifndef RINGLAB_API
#define RINGLAB_API(result, name, parameters) \
  result name parameters;                     \
  result p##name parameters;
#endif

/* The library. */
RINGLAB_API(ncclResult_t, ncclGetVersion, (int* version))
RINGLAB_API(const char*, ncclGetErrorString, (ncclResult_t result))
/* The full message. comm may be NULL. The text lasts until this thread asks again. */
RINGLAB_API(const char*, ncclGetLastError, (ncclComm_t comm))

/* Making communicators. The process that makes an id must live until all ranks have finished init. */
RINGLAB_API(ncclResult_t, ncclGetUniqueId, (ncclUniqueId* id))
RINGLAB_API(ncclResult_t, ncclCommInitRank, (ncclComm_t* comm, int ranks, ncclUniqueId id, int rank))
RINGLAB_API(ncclResult_t, ncclCommInitRankConfig,
            (ncclComm_t* comm, int ranks, ncclUniqueId id, int rank, ncclConfig_t* config))
RINGLAB_API(ncclResult_t, ncclCommInitRankScalable,
            (ncclComm_t* comm, int ranks, int rank, int idCount, ncclUniqueId* ids, ncclConfig_t* config))
RINGLAB_API(ncclResult_t, ncclCommInitAll, (ncclComm_t* comms, int ranks, const int* devices))
RINGLAB_API(ncclResult_t, ncclCommSplit, (ncclComm_t comm, int color, int key, ncclComm_t* child, ncclConfig_t* config))
RINGLAB_API(ncclResult_t, ncclCommShrink,
            (ncclComm_t comm, int* excluded, int excludedCount, ncclComm_t* child, ncclConfig_t* config, int flags))

/* Asking about them. */
RINGLAB_API(ncclResult_t, ncclCommCount, (const ncclComm_t comm, int* ranks))
RINGLAB_API(ncclResult_t, ncclCommUserRank, (const ncclComm_t comm, int* rank))
RINGLAB_API(ncclResult_t, ncclCommCuDevice, (const ncclComm_t comm, int* device))
RINGLAB_API(ncclResult_t, ncclCommGetAsyncError, (ncclComm_t comm, ncclResult_t* state))

/* Ending them. None of these waits for another rank to do the same. Any thread may abort. */
RINGLAB_API(ncclResult_t, ncclCommFinalize, (ncclComm_t comm))
RINGLAB_API(ncclResult_t, ncclCommDestroy, (ncclComm_t comm))
RINGLAB_API(ncclResult_t, ncclCommAbort, (ncclComm_t comm))

/* Groups belong to a thread and may nest. The outermost end runs everything at once. */
RINGLAB_API(ncclResult_t, ncclGroupStart, (void))
RINGLAB_API(ncclResult_t, ncclGroupEnd, (void))

/* Collectives. Where a buffer has a block for each rank, count is the elements of one block. */
RINGLAB_API(ncclResult_t, ncclAllReduce,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
             void* stream))
RINGLAB_API(ncclResult_t, ncclReduce,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
             ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclReduceScatter,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
             void* stream))
RINGLAB_API(ncclResult_t, ncclBroadcast,
            (const void* input, void* output, size_t count, ncclDataType_t type, int root, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclBcast,
            (void* buffer, size_t count, ncclDataType_t type, int root, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclAllGather,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclAlltoAll,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclGather,
            (const void* input, void* output, size_t count, ncclDataType_t type, int root, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclScatter,
            (const void* input, void* output, size_t count, ncclDataType_t type, int root, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclSend,
            (const void* input, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclRecv,
            (void* output, size_t count, ncclDataType_t type, int peer, ncclComm_t comm, void* stream))

/* RCCL's additions. Counts and offsets are in elements, one of each for every rank. */
RINGLAB_API(ncclResult_t, ncclAllToAll,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclAlltoAllv,
            (const void* input, const size_t inputCounts[], const size_t inputOffsets[], void* output,
             const size_t outputCounts[], const size_t outputOffsets[], ncclDataType_t type, ncclComm_t comm,
             void* stream))
RINGLAB_API(ncclResult_t, ncclAllToAllv,
            (const void* input, const size_t inputCounts[], const size_t inputOffsets[], void* output,
             const size_t outputCounts[], const size_t outputOffsets[], ncclDataType_t type, ncclComm_t comm,
             void* stream))
RINGLAB_API(ncclResult_t, ncclAllReduceWithBias,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
             void* stream, const void* bias))

/* A sum in which each rank first multiplies its input by a scalar of its own. */
RINGLAB_API(ncclResult_t, ncclRedOpCreatePreMulSum,
            (ncclRedOp_t* op, void* scalar, ncclDataType_t type, ncclScalarResidence_t residence, ncclComm_t comm))
RINGLAB_API(ncclResult_t, ncclRedOpDestroy, (ncclRedOp_t op, ncclComm_t comm))

/* Memory of the thread's GPU, or of the host if there is none. Registering never changes a result. */
RINGLAB_API(ncclResult_t, ncclMemAlloc, (void** memory, size_t bytes))
RINGLAB_API(ncclResult_t, ncclMemFree, (void* memory))
RINGLAB_API(ncclResult_t, ncclCommRegister, (const ncclComm_t comm, void* memory, size_t bytes, void** handle))
RINGLAB_API(ncclResult_t, ncclCommDeregister, (const ncclComm_t comm, void* handle))
/* Every rank calls it. In a group, `window` is filled in at the end. */
RINGLAB_API(ncclResult_t, ncclCommWindowRegister,
            (ncclComm_t comm, void* memory, size_t bytes, ncclWindow_t* window, int flags))
RINGLAB_API(ncclResult_t, ncclCommWindowDeregister, (ncclComm_t comm, ncclWindow_t window))

/* For a program's own kernels, with the structures of ringlab_device.h. Every rank calls each, and they wait for all. */
RINGLAB_API(ncclResult_t, ncclDevCommCreate,
            (ncclComm_t comm, const struct ncclDevCommRequirements* needs, struct ncclDevComm* deviceComm))
RINGLAB_API(ncclResult_t, ncclDevCommDestroy, (ncclComm_t comm, const struct ncclDevComm* deviceComm))

/* Reads the log's variables again. */
RINGLAB_API(void, ncclResetDebugInit, (void))

/* It fails, saying that it is not supported. */
RINGLAB_API(ncclResult_t, ncclGroupSimulateEnd, (ncclSimInfo_t* info))

#ifndef RINGLAB_NCCL_2_28

/* Collectives with settings of their own, which all ranks give alike. NULL is the plain call. */
RINGLAB_API(ncclResult_t, ncclAllReduceConfig,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
             void* stream, const ncclCollConfig_t* config))
RINGLAB_API(ncclResult_t, ncclReduceConfig,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op, int root,
             ncclComm_t comm, void* stream, const ncclCollConfig_t* config))
RINGLAB_API(ncclResult_t, ncclReduceScatterConfig,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclRedOp_t op, ncclComm_t comm,
             void* stream, const ncclCollConfig_t* config))
RINGLAB_API(ncclResult_t, ncclBroadcastConfig,
            (const void* input, void* output, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
             void* stream, const ncclCollConfig_t* config))
RINGLAB_API(ncclResult_t, ncclAllGatherConfig,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm, void* stream,
             const ncclCollConfig_t* config))
RINGLAB_API(ncclResult_t, ncclAlltoAllConfig,
            (const void* input, void* output, size_t count, ncclDataType_t type, ncclComm_t comm, void* stream,
             const ncclCollConfig_t* config))
RINGLAB_API(ncclResult_t, ncclGatherConfig,
            (const void* input, void* output, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
             void* stream, const ncclCollConfig_t* config))
RINGLAB_API(ncclResult_t, ncclScatterConfig,
            (const void* input, void* output, size_t count, ncclDataType_t type, int root, ncclComm_t comm,
             void* stream, const ncclCollConfig_t* config))

/* Ends the work that is under way, and leaves a communicator that can only be split, shrunk, destroyed or aborted. */
RINGLAB_API(ncclResult_t, ncclCommRevoke, (ncclComm_t comm, int flags))

/* Freeing its GPU memory for a while. Every rank suspends and resumes, and each call waits for all. */
RINGLAB_API(ncclResult_t, ncclCommSuspend, (ncclComm_t comm, int flags))
RINGLAB_API(ncclResult_t, ncclCommResume, (ncclComm_t comm))
RINGLAB_API(ncclResult_t, ncclCommMemStats, (ncclComm_t comm, ncclCommMemStat_t stat, uint64_t* value))

RINGLAB_API(ncclResult_t, ncclWinGetUserPtr, (ncclComm_t comm, ncclWindow_t window, void** memory))
RINGLAB_API(void, ncclResetDebugInitInternal, (void))

/* Parameters. A typed call takes only a parameter of its type. Text lasts until this thread makes the same call. */
RINGLAB_API(ncclResult_t, ncclParamBind, (ncclParamHandle_t* handle, const char* name))
RINGLAB_API(ncclResult_t, ncclParamGetI8, (ncclParamHandle_t handle, int8_t* value))
RINGLAB_API(ncclResult_t, ncclParamGetI16, (ncclParamHandle_t handle, int16_t* value))
RINGLAB_API(ncclResult_t, ncclParamGetI32, (ncclParamHandle_t handle, int32_t* value))
RINGLAB_API(ncclResult_t, ncclParamGetI64, (ncclParamHandle_t handle, int64_t* value))
RINGLAB_API(ncclResult_t, ncclParamGetU8, (ncclParamHandle_t handle, uint8_t* value))
RINGLAB_API(ncclResult_t, ncclParamGetU16, (ncclParamHandle_t handle, uint16_t* value))
RINGLAB_API(ncclResult_t, ncclParamGetU32, (ncclParamHandle_t handle, uint32_t* value))
RINGLAB_API(ncclResult_t, ncclParamGetU64, (ncclParamHandle_t handle, uint64_t* value))
RINGLAB_API(ncclResult_t, ncclParamGetStr, (ncclParamHandle_t handle, const char** value))
RINGLAB_API(ncclResult_t, ncclParamGet, (ncclParamHandle_t handle, void* value, int room, int* length))
RINGLAB_API(ncclResult_t, ncclParamGetParameter, (const char* name, const char** value, int* length))
RINGLAB_API(ncclResult_t, ncclParamGetAllParameterKeys, (const char*** table, int* length))
RINGLAB_API(void, ncclParamDumpAll, (void))

/* It accepts NCCL_ENCRYPTION_MODE_NONE only. */
RINGLAB_API(ncclResult_t, ncclSetEncryption, (const ncclEncryptionConfig_t* config))

/* One rank makes the id. Ranks of `comm` give the rank -1, and those that join give a null `comm` and the id. */
RINGLAB_API(ncclResult_t, ncclCommGetUniqueId, (ncclComm_t comm, ncclUniqueId* id))
RINGLAB_API(ncclResult_t, ncclCommGrow,
            (ncclComm_t comm, int ranks, const ncclUniqueId* id, int rank, ncclComm_t* made, ncclConfig_t* config))

/* A signal arrives after all earlier puts to its peer, and a wait uses signals up. A put's source lies in a window too. */
RINGLAB_API(ncclResult_t, ncclPutSignal,
            (const void* input, size_t count, ncclDataType_t type, int peer, ncclWindow_t window, size_t offset,
             int signal, int context, unsigned int flags, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclSignal,
            (int peer, int signal, int context, unsigned int flags, ncclComm_t comm, void* stream))
RINGLAB_API(ncclResult_t, ncclWaitSignal, (int count, ncclWaitSignalDesc_t* signals, ncclComm_t comm, void* stream))

/* It fails, saying that it is not supported. */
RINGLAB_API(ncclResult_t, mscclRunAlgo,
            (const void* input, const size_t inputCounts[], const size_t inputOffsets[], void* output,
             const size_t outputCounts[], const size_t outputOffsets[], size_t count, ncclDataType_t type, int root,
             int peer, ncclRedOp_t op, mscclAlgoHandle_t algorithm, ncclComm_t comm, void* stream))

/* These do nothing, as in RCCL. */
RINGLAB_API(ncclResult_t, mscclLoadAlgo, (const char* path, mscclAlgoHandle_t* algorithm, int rank))
RINGLAB_API(ncclResult_t, mscclUnloadAlgo, (mscclAlgoHandle_t algorithm))

#endif

#ifdef __cplusplus
}
#endif

#endif
