/* ringlab's declarations of the net and CollNet plugin interfaces, versions 6 to 12, under NCCL's names.
 *
 * Include either this header or NCCL's nccl_net.h. The names without a version are those of version 12. */
#ifndef RINGLAB_NET_H_
#define RINGLAB_NET_H_

#include <nccl.h>
#include <stddef.h>
#include <stdint.h>

#define NCCL_NET_HANDLE_MAXSIZE 128
#define NCCL_NET_MAX_REQUESTS 32
#define NCCL_NET_OPTIONAL_RECV_COMPLETION 1
#define NCCL_NET_TRAFFIC_CLASS_UNDEF (-1)
#define NCCL_PTR_HOST 1
#define NCCL_PTR_CUDA 2
#define NCCL_PTR_DMABUF 4

#ifdef __cplusplus
extern "C" {
#endif

typedef enum {
  NCCL_LOG_NONE, NCCL_LOG_VERSION, NCCL_LOG_WARN, NCCL_LOG_INFO, NCCL_LOG_ABORT, NCCL_LOG_TRACE
} ncclDebugLogLevel;
typedef void (*ncclDebugLogger_t)(ncclDebugLogLevel level, unsigned long subsystems, const char *file, int line,
                                  const char *format, ...);
typedef ncclResult_t (*ncclProfilerCallback_t)(void **event, int type, void *parent, int64_t pluginId, void *data);

typedef enum { NCCL_NET_DEVICE_HOST, NCCL_NET_DEVICE_UNPACK } ncclNetDeviceType;
typedef struct {
  ncclNetDeviceType netDeviceType;
  int netDeviceVersion;
  void *handle;
  size_t size;
  int needsProxyProgress;
} ncclNetDeviceHandle_t, ncclNetDeviceHandle_v7_t, ncclNetDeviceHandle_v8_t, ncclNetDeviceHandle_v9_t,
    ncclNetDeviceHandle_v10_t, ncclNetDeviceHandle_v11_t, ncclNetDeviceHandle_v12_t;

typedef struct {
  int trafficClass;
} ncclNetCommConfig_t, ncclNetCommConfig_v10_t, ncclNetCommConfig_v11_t, ncclNetCommConfig_v12_t;

typedef struct {
  int32_t maxConcurrentPeers, minConcurrentPeers, maxFlowsPerPeer, minFlowsPerPeer;
} ncclNetCommAttr_v11_t, ncclNetCommAttr_v12_t;
typedef struct {
  ncclNetCommAttr_v11_t sendCommAttr, recvCommAttr;
  uint32_t op, algo, proto;
} ncclNetAttr_t, ncclNetAttr_v11_t, ncclNetAttr_v12_t;

typedef struct {
  int ndevs, devs[4];
} ncclNetVDeviceProps_v9_t, ncclNetVDeviceProps_v10_t, ncclNetVDeviceProps_v11_t;
typedef struct {
  int ndevs, devs[8];
} ncclNetVDeviceProps_t, ncclNetVDeviceProps_v12_t;

/* A part of a collective's buffer. */
typedef struct {
  void *mhandle, *address;
  uint32_t size;
} ncclNetSGE_v8_t;
typedef struct {
  void *mhandle, *address;
  size_t size;
} ncclNetSGE_t, ncclNetSGE_v9_t, ncclNetSGE_v10_t, ncclNetSGE_v11_t, ncclNetSGE_v12_t;

/* RINGLAB_FROM(n, v, ...) is its last arguments if version v is at least n. RINGLAB_BEFORE is the opposite. Each
 * structure is written once with them, and then declared for every version. */
#define RINGLAB_FROM(n, v, ...) RINGLAB_V##v(n)(RINGLAB_KEEP, RINGLAB_DROP)(__VA_ARGS__)
#define RINGLAB_BEFORE(n, v, ...) RINGLAB_V##v(n)(RINGLAB_DROP, RINGLAB_KEEP)(__VA_ARGS__)
#define RINGLAB_KEEP(...) __VA_ARGS__
#define RINGLAB_DROP(...)
#define RINGLAB_Y(yes, no) yes
#define RINGLAB_N(yes, no) no
#define RINGLAB_AT7(a, b, c, d, e, f) RINGLAB_##a
#define RINGLAB_AT8(a, b, c, d, e, f) RINGLAB_##b
#define RINGLAB_AT9(a, b, c, d, e, f) RINGLAB_##c
#define RINGLAB_AT10(a, b, c, d, e, f) RINGLAB_##d
#define RINGLAB_AT11(a, b, c, d, e, f) RINGLAB_##e
#define RINGLAB_AT12(a, b, c, d, e, f) RINGLAB_##f
#define RINGLAB_V6(n) RINGLAB_AT##n(N, N, N, N, N, N)
#define RINGLAB_V7(n) RINGLAB_AT##n(Y, N, N, N, N, N)
#define RINGLAB_V8(n) RINGLAB_AT##n(Y, Y, N, N, N, N)
#define RINGLAB_V9(n) RINGLAB_AT##n(Y, Y, Y, N, N, N)
#define RINGLAB_V10(n) RINGLAB_AT##n(Y, Y, Y, Y, N, N)
#define RINGLAB_V11(n) RINGLAB_AT##n(Y, Y, Y, Y, Y, N)
#define RINGLAB_V12(n) RINGLAB_AT##n(Y, Y, Y, Y, Y, Y)
/* A size that is an int before version n. */
#define RINGLAB_SIZE(n, v) RINGLAB_BEFORE(n, v, int) RINGLAB_FROM(n, v, size_t)

#define RINGLAB_PROPERTIES(v)                                                                         \
  typedef struct {                                                                                    \
    char *name, *pciPath;                                                                             \
    uint64_t guid;                                                                                    \
    int ptrSupport;                                                                                   \
    RINGLAB_FROM(8, v, int regIsGlobal;)                                                              \
    RINGLAB_FROM(9, v, int forceFlush;)                                                               \
    int speed, port;                                                                                  \
    float latency;                                                                                    \
    int maxComms, maxRecvs;                                                                           \
    RINGLAB_FROM(7, v, ncclNetDeviceType netDeviceType; int netDeviceVersion;)                        \
    RINGLAB_FROM(9, v, ncclNetVDeviceProps_v##v##_t vProps; size_t maxP2pBytes, maxCollBytes;)        \
    RINGLAB_FROM(11, v, int maxMultiRequestSize;)                                                     \
    RINGLAB_FROM(12, v, int16_t railId, planeId;)                                                     \
  } ncclNetProperties_v##v##_t;

#define RINGLAB_DEVICES(v)                                                                            \
  ncclResult_t (*devices)(int *ndev);                                                                 \
  ncclResult_t (*getProperties)(int dev, ncclNetProperties_v##v##_t *props);                          \
  ncclResult_t (*listen)(RINGLAB_FROM(11, v, void *ctx, ) int dev, void *handle, void **listenComm);

#define RINGLAB_REGISTRATION(v)                                                                       \
  ncclResult_t (*regMr)(void *comm, void *data, RINGLAB_SIZE(8, v) size, int type, void **mhandle);   \
  ncclResult_t (*regMrDmaBuf)(void *comm, void *data, size_t size, int type, uint64_t offset, int fd, \
                              void **mhandle);                                                        \
  ncclResult_t (*deregMr)(void *comm, void *mhandle);

#define RINGLAB_NET(v)                                                                                \
  typedef struct {                                                                                    \
    const char *name;                                                                                 \
    ncclResult_t (*init)(RINGLAB_FROM(11, v, void **ctx, uint64_t commId, ncclNetCommConfig_t *config, ) \
                         ncclDebugLogger_t logger RINGLAB_FROM(10, v, , ncclProfilerCallback_t profiler)); \
    RINGLAB_DEVICES(v)                                                                                \
    ncclResult_t (*connect)(RINGLAB_FROM(11, v, void *ctx, ) int dev,                                 \
                            RINGLAB_BEFORE(11, v, RINGLAB_FROM(10, v, ncclNetCommConfig_t *config, )) \
                            void *handle, void **sendComm RINGLAB_FROM(7, v, , ncclNetDeviceHandle_t **device)); \
    ncclResult_t (*accept)(void *listenComm, void **recvComm RINGLAB_FROM(7, v, , ncclNetDeviceHandle_t **device)); \
    RINGLAB_REGISTRATION(v)                                                                           \
    ncclResult_t (*isend)(void *sendComm, void *data, RINGLAB_SIZE(9, v) size, int tag, void *mhandle, \
                          RINGLAB_FROM(10, v, void *phandle, ) void **request);                       \
    ncclResult_t (*irecv)(void *recvComm, int n, void **data, RINGLAB_SIZE(9, v) *sizes, int *tags,   \
                          void **mhandles, RINGLAB_FROM(10, v, void **phandles, ) void **request);    \
    ncclResult_t (*iflush)(void *recvComm, int n, void **data, int *sizes, void **mhandles, void **request); \
    ncclResult_t (*test)(void *request, int *done, int *sizes);                                       \
    ncclResult_t (*closeSend)(void *sendComm);                                                        \
    ncclResult_t (*closeRecv)(void *recvComm);                                                        \
    ncclResult_t (*closeListen)(void *listenComm);                                                    \
    RINGLAB_FROM(7, v, ncclResult_t (*getDeviceMr)(void *comm, void *mhandle, void **deviceMhandle);) \
    RINGLAB_FROM(7, v, ncclResult_t (*irecvConsumed)(void *recvComm, int n, void *request);)          \
    RINGLAB_FROM(9, v, ncclResult_t (*makeVDevice)(int *dev, ncclNetVDeviceProps_v##v##_t *props);)   \
    RINGLAB_FROM(11, v, ncclResult_t (*finalize)(void *ctx);)                                         \
    RINGLAB_FROM(11, v, ncclResult_t (*setNetAttr)(void *ctx, ncclNetAttr_t *attributes);)            \
  } ncclNet_v##v##_t;

#define RINGLAB_COLL_NET(v)                                                                           \
  typedef struct {                                                                                    \
    const char *name;                                                                                 \
    ncclResult_t (*init)(RINGLAB_FROM(11, v, void **ctx, uint64_t commId, ) ncclDebugLogger_t logger); \
    RINGLAB_DEVICES(v)                                                                                \
    ncclResult_t (*connect)(void *handles[], int nranks, int rank, void *listenComm, void **collComm); \
    ncclResult_t (*reduceSupport)(ncclDataType_t type, ncclRedOp_t op, int *supported);               \
    RINGLAB_REGISTRATION(v)                                                                           \
    ncclResult_t (*iallreduce)(void *collComm, void *sendData, void *recvData, RINGLAB_SIZE(9, v) count, \
                               ncclDataType_t type, ncclRedOp_t op, void *sendMhandle, void *recvMhandle, \
                               void **request);                                                       \
    RINGLAB_FROM(8, v, ncclResult_t (*iallgather)(                                                    \
        void *collComm, void *sendData, int nRecvParts, ncclNetSGE_v##v##_t *recvParts, size_t bytesPerRank, \
        size_t windowOffset, size_t windowBytes, void *sendMhandle, void **request);)                 \
    RINGLAB_FROM(8, v, ncclResult_t (*ireducescatter)(                                                \
        void *collComm, int nSendParts, ncclNetSGE_v##v##_t *sendParts, void *recvData, size_t bytesPerRank, \
        size_t windowOffset, size_t windowBytes, ncclDataType_t type, ncclRedOp_t op, void *recvMhandle, \
        void **request);)                                                                             \
    ncclResult_t (*iflush)(void *collComm, void *data, int size, void *mhandle, void **request);      \
    ncclResult_t (*test)(void *request, int *done, int *size);                                        \
    ncclResult_t (*closeColl)(void *collComm);                                                        \
    ncclResult_t (*closeListen)(void *listenComm);                                                    \
    RINGLAB_FROM(9, v, ncclResult_t (*makeVDevice)(int *dev, ncclNetVDeviceProps_v##v##_t *props);)   \
    RINGLAB_FROM(11, v, ncclResult_t (*finalize)(void *ctx);)                                         \
  } ncclCollNet_v##v##_t;

#define RINGLAB_VERSION(v) RINGLAB_PROPERTIES(v) RINGLAB_NET(v) RINGLAB_COLL_NET(v)

RINGLAB_VERSION(6)
RINGLAB_VERSION(7)
RINGLAB_VERSION(8)
RINGLAB_VERSION(9)
RINGLAB_VERSION(10)
RINGLAB_VERSION(11)
RINGLAB_VERSION(12)

typedef ncclNetProperties_v12_t ncclNetProperties_t;
typedef ncclNet_v12_t ncclNet_t;
typedef ncclCollNet_v12_t ncclCollNet_t;

#ifdef __cplusplus
}
#endif

#endif
