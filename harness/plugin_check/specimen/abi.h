/* The plugin interface of one version, chosen with -DABI=6 to 12. It is written from the contract, not from the Rust. */
#include <stddef.h>
#include <stdint.h>

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define KEEP(...) __VA_ARGS__
#define DROP(...)
#if ABI >= 7
#define FROM7 KEEP
#else
#define FROM7 DROP
#endif
#if ABI >= 8
#define FROM8 KEEP
typedef size_t reg_size;
#else
#define FROM8 DROP
typedef int reg_size;
#endif
#if ABI >= 9
#define FROM9 KEEP
typedef size_t io_size;
#else
#define FROM9 DROP
typedef int io_size;
#endif
#if ABI >= 10
#define FROM10 KEEP
#else
#define FROM10 DROP
#endif
#if ABI == 10
#define ONLY10 KEEP
#else
#define ONLY10 DROP
#endif
#if ABI >= 11
#define FROM11 KEEP
#else
#define FROM11 DROP
#endif
#if ABI >= 12
#define FROM12 KEEP
#else
#define FROM12 DROP
#endif

enum { SUCCESS = 0, SYSTEM_ERROR = 2, INTERNAL_ERROR = 3, INVALID_USAGE = 5, REMOTE_ERROR = 6 };
typedef void (*logger)(int level, unsigned long subsystems, const char *file, int line, const char *format, ...);
typedef struct { int traffic_class; } config;
typedef struct { int type, version; void *handle; size_t size; int needs_proxy; } device_handle;
typedef struct { int count, devices[ABI >= 12 ? 8 : 4]; } members;
typedef struct { void *mr, *address; io_size size; } part;

typedef struct {
  const char *name, *pci_path;
  uint64_t guid;
  int memory FROM8(, is_global) FROM9(, force_flush), speed, port;
  float latency;
  int max_comms, max_recvs FROM7(, offload, offload_version);
  FROM9(members members; size_t max_p2p_bytes, max_coll_bytes;)
  FROM11(int max_multi_request;)
  FROM12(int16_t rail, plane;)
} properties;

typedef struct {
  const char *name;
  int (*init)(FROM11(void **, uint64_t, config *,) logger FROM10(, void *));
  int (*devices)(int *);
  int (*get_properties)(int, properties *);
  int (*listen)(FROM11(void *,) int, void *, void **);
  int (*connect)(FROM11(void *,) int, ONLY10(config *,) void *, void ** FROM7(, device_handle **));
  int (*accept)(void *, void ** FROM7(, device_handle **));
  int (*reg_mr)(void *, void *, reg_size, int, void **);
  int (*reg_mr_dma_buf)(void *, void *, size_t, int, uint64_t, int, void **);
  int (*dereg_mr)(void *, void *);
  int (*isend)(void *, void *, io_size, int, void *, FROM10(void *,) void **);
  int (*irecv)(void *, int, void **, io_size *, int *, void **, FROM10(void **,) void **);
  int (*iflush)(void *, int, void **, int *, void **, void **);
  int (*test)(void *, int *, int *);
  int (*close_send)(void *), (*close_recv)(void *), (*close_listen)(void *);
  FROM7(int (*get_device_mr)(void *, void *, void **); int (*irecv_consumed)(void *, int, void *);)
  FROM9(int (*make_device)(int *, members *);)
  FROM11(int (*finalize)(void *); int (*set_attributes)(void *, int32_t *);)
} net_table;

typedef struct {
  const char *name;
  int (*init)(FROM11(void **, uint64_t,) logger);
  int (*devices)(int *);
  int (*get_properties)(int, properties *);
  int (*listen)(FROM11(void *,) int, void *, void **);
  int (*connect)(void **, int, int, void *, void **);
  int (*reduce_support)(int, int, int *);
  int (*reg_mr)(void *, void *, reg_size, int, void **);
  int (*reg_mr_dma_buf)(void *, void *, size_t, int, uint64_t, int, void **);
  int (*dereg_mr)(void *, void *);
  int (*iallreduce)(void *, void *, void *, io_size, int, int, void *, void *, void **);
  FROM8(int (*iallgather)(void *, void *, int, part *, size_t, size_t, size_t, void *, void **);
        int (*ireducescatter)(void *, int, part *, void *, size_t, size_t, size_t, int, int, void *, void **);)
  int (*iflush)(void *, void *, int, void *, void **);
  int (*test)(void *, int *, int *);
  int (*close_coll)(void *), (*close_listen)(void *);
  FROM9(int (*make_device)(int *, members *);)
  FROM11(int (*finalize)(void *);)
} coll_table;
