/* Just enough of NVIDIA's libraries to test `ringlab run --gpus`: -DDRIVER, -DRUNTIME, -DEXTENSION or -DNVML chooses one.
 * There are FAKE_GPUS GPUs of 1200 bytes. Each function checks that it is given only real devices and handles. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MEMORY_BYTES = 1200, FIRST_BUS = 0x10, BUS_STEP = 0x20, INVALID_DEVICE = 101 };
#define GPUS atoi(getenv("FAKE_GPUS"))
#define UUID "GPU-abababab-abab-abab-abab-ababababab%02x"

#ifdef DRIVER
typedef struct { int device; } Context;
static int has_started, count, gpus[8];
static Context primaries[8];
static __thread Context *stack[8];
static __thread int depth;
static struct { char *start; Context *context; } allocations[64];
static int allocated;
#define CURRENT (depth ? stack[depth - 1] : 0)
#define CHECK(device) if (!has_started) return 3; else if ((device) < 0 || (device) >= count) return INVALID_DEVICE

int cuInit(unsigned flags) {
  const char *mask = has_started++ ? "" : getenv("CUDA_VISIBLE_DEVICES");
  for (int gpu = 0; !mask && gpu < GPUS; gpu++) gpus[count++] = gpu;
  for (int gpu, length; mask && (sscanf(mask, UUID "%n", &gpu, &length) == 1 || sscanf(mask, "%d%n", &gpu, &length) == 1) && gpu < GPUS;)
    gpus[count++] = gpu, mask += length + (mask[length] == ',');
  return count ? 0 : 100;
}
int cuDeviceGetCount(int *out) { CHECK(0); return *out = count, 0; }
int cuDeviceGet(int *out, int device) { CHECK(device); return *out = device, 0; }
int cuDeviceGetUuid(char *out, int device) { CHECK(device); return memset(out, 0xab, 15), out[15] = gpus[device], 0; }
int cuDeviceGetName(char *out, int room, int device) { CHECK(device); return snprintf(out, room, "card %d", gpus[device]), 0; }
int cuDeviceTotalMem_v2(size_t *out, int device) { CHECK(device); return *out = MEMORY_BYTES, 0; }
int cuDeviceGetAttribute(int *out, int which, int device) {
  CHECK(device);
  return *out = which == 33 ? FIRST_BUS + BUS_STEP * gpus[device] : which == 132, 0;
}
int cuDeviceGetPCIBusId(char *out, int room, int device) { CHECK(device); return 0; }
int cuDeviceGetByPCIBusId(int *out, const char *text) { return INVALID_DEVICE; }
int cuDeviceCanAccessPeer(int *out, int device, int peer) { CHECK(device); CHECK(peer); return *out = 0, 0; }

int cuCtxGetCurrent(Context **out) { return *out = CURRENT, 0; }
int cuCtxSetCurrent(Context *context) { return stack[depth ? depth - 1 : depth++] = context, 0; }
int cuCtxPushCurrent_v2(Context *context) { return stack[depth++] = context, 0; }
int cuCtxPopCurrent_v2(Context **out) { return *out = stack[--depth], 0; }
int cuCtxGetDevice(int *out) { return CURRENT ? (*out = CURRENT->device, 0) : 201; }
int cuCtxCreate_v2(Context **out, unsigned flags, int device) {
  CHECK(device);
  *out = malloc(sizeof **out);
  return (*out)->device = device, cuCtxPushCurrent_v2(*out);
}
int cuCtxDestroy_v2(Context *context) { return depth -= CURRENT == context, 0; }
int cuCtxEnablePeerAccess(Context *peer, unsigned flags) { return 217; }
int cuDevicePrimaryCtxRetain(Context **out, int device) { CHECK(device); return *out = &primaries[device], (*out)->device = device, 0; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *active) { CHECK(device); return *flags = *active = 0; }

int cuMemAlloc_v2(char **out, size_t bytes) {
  allocations[allocated].context = CURRENT;
  return *out = allocations[allocated++].start = malloc(bytes), 0;
}
int cuMemFree_v2(char *address) { return 0; }
int cuMemAllocPitch_v2(char **out, size_t *pitch, size_t width, size_t height) { return *pitch = 512, cuMemAlloc_v2(out, 512 * height); }
int cuArrayCreate_v2(void **out, const void *descriptor) { return *out = malloc(1), 0; }
int cuArray3DCreate_v2(void **out, const void *descriptor) { return *out = malloc(1), 0; }
int cuArrayDestroy(void *array) { return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { return *free = *total = MEMORY_BYTES, 0; }
int cuMemcpyPeer(void *to, Context *its, void *from, Context *other, size_t bytes) { return memcpy(to, from, bytes), its == other; }
int cuPointerGetAttribute(void *out, int which, char *address) {
  int at = allocated - 1;
  while (at > 0 && allocations[at].start > address) at--;
  if (which == 1) return *(Context **)out = allocations[at].context, 0;
  return *(int *)out = allocations[at].context ? allocations[at].context->device : 0, 0;
}
int cuMemCreate(size_t *handle, size_t bytes, const int *properties, size_t flags) { CHECK(properties[3]); return *handle = 7, 0; }
int cuMemRelease(size_t handle) { return 0; }
int cuMemMap(size_t address, size_t bytes, size_t offset, size_t handle, size_t flags) { return 0; }
int cuMemUnmap(size_t address, size_t bytes) { return 0; }
int cuMemSetAccess(size_t address, size_t bytes, const int *accesses, size_t length) { CHECK(accesses[1]); return length != 1; }
int cuMemPoolCreate(size_t *pool, const int *properties) { CHECK(properties[3]); return *pool = 9, 0; }
int cuMemAllocFromPoolAsync(char **out, size_t bytes, size_t pool, void *stream) { return cuMemAlloc_v2(out, bytes); }
int cuStreamGetCtx(void *stream, Context **out) { return cuCtxGetCurrent(out); }
int cuMulticastCreate(void *out, const void *properties) { return 0; }

int cuGetExportTable(void **out, const void *id) { return 0; }
int cuGetProcAddress_v2(const char *name, void **out, int version, size_t flags, int *status) {
#define FIND(function, suffix) if (!strcmp(name, #function)) return *out = (void *)function##suffix, 0;
  FIND(cuInit,) FIND(cuGetExportTable,) FIND(cuDeviceGetCount,) FIND(cuDevicePrimaryCtxRetain,) FIND(cuCtxSetCurrent,)
  FIND(cuCtxGetDevice,) FIND(cuCtxGetCurrent,) FIND(cuMemAlloc, _v2) FIND(cuMemFree, _v2) FIND(cuMemGetInfo, _v2) FIND(cuPointerGetAttribute,)
  return 500;
}
#endif

#ifdef RUNTIME
/* As the real one does, it looks the driver's functions up, uses a private table, and knows only the real GPUs.
 * Each public function refers to its own name, and first calls one private function, which lies before the look-ups. */
void *(*volatile imported)(void *, const char *, const char *) = dlvsym;
static int last_error;

static void enter(const char *name) {}
static int look_up(const char *name, void *out) {
  int (*find)(const char *, void *, int, size_t, void *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetProcAddress_v2");
  return find(name, out, 13000, 0, 0);
}
static int driver(const char *name, const void *first, size_t second, const void *third) {
  int (*function)(const void *, size_t, const void *);
  int status = look_up(name, &function) ?: function(first, second, third);
  return status ? last_error = status : 0;
}
static int start(int device) {
  int count, status = driver("cuInit", 0, 0, 0) ?: driver("cuGetExportTable", 0, 0, 0) ?: driver("cuDeviceGetCount", &count, 0, 0);
  return status ?: device < count ? 0 : (last_error = INVALID_DEVICE);
}
#define FUNCTION(declaration, device, body) int declaration { enter(__func__); int status = start(device); return status ?: (body); }
static int choose(int device) {
  void *context;
  return driver("cuDevicePrimaryCtxRetain", &context, device, 0) ?: driver("cuCtxSetCurrent", context, 0, 0);
}
FUNCTION(cudaGetDeviceCount(int *out), 0, driver("cuDeviceGetCount", out, 0, 0))
FUNCTION(cudaSetDevice(int device), device, choose(device))
FUNCTION(cudaGetDevice(int *out), 0, *out = 0)
FUNCTION(cudaGetDeviceProperties(char *out, int device), device, (memset(out, 0, 1008), 0))
FUNCTION(cudaMalloc(void *out, size_t bytes), 0, driver("cuMemAlloc", out, bytes, 0))
FUNCTION(cudaFree(void *address), 0, driver("cuMemFree", address, 0, 0))
FUNCTION(cudaMemGetInfo(size_t *free, size_t *total), 0, driver("cuMemGetInfo", free, (size_t)total, 0))
FUNCTION(cudaPointerGetAttributes(int *out, void *address), 0, driver("cuPointerGetAttribute", out + 1, 9, address))
FUNCTION(cudaMemAdvise(void *address, size_t bytes, int advice, size_t location), location >> 32, 0)
FUNCTION(cudaMemGetDefaultMemPool(void), 0, 0)
FUNCTION(cudaDeviceEnablePeerAccess(int peer, unsigned flags), peer, INVALID_DEVICE)
FUNCTION(cudaMemcpyPeer(void *to, int its, void *from, int other, size_t bytes), its, INVALID_DEVICE)
FUNCTION(cudaSetValidDevices(int *list, int length), 0, 0)
FUNCTION(cudaDeviceReset(void), 0, 0)
FUNCTION(cudaMemcpy3DPeer_ptds(void), 0, 0)
FUNCTION(cudaLaunchKernel(void), 0, last_error = 9)
FUNCTION(cudaGetDriverEntryPoint(const char *name, void **out), 0, look_up(name, out))
int cudaGetLastError(void) {
  enter(__func__);
  int error = last_error;
  return last_error = 0, error;
}
#endif

#ifdef EXTENSION
/* A library of the program's, with a runtime of its own. */
static void note(const char *name) {}
int choose_device(int device) { return note("cudaSetDevice"), cudaSetDevice(device); }
int launch(void) { return cudaLaunchKernel(); }
int take_error(void) { return cudaGetLastError(); }
int bus_at(int device, int offset) {
  int properties[252];
  return cudaGetDeviceProperties((char *)properties, device), properties[offset / 4];
}
#endif

#ifdef NVML
static int handles[8];
#define CHECK(handle) if ((handle) < handles || (handle) >= handles + GPUS) return 2
int nvmlDeviceGetCount_v2(unsigned *out) { return *out = GPUS, 0; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, int **out) { return *out = &handles[index], 0; }
int nvmlDeviceGetHandleByUUID(const char *text, int **out) { int gpu; return sscanf(text, UUID, &gpu) == 1 ? (*out = &handles[gpu], 0) : 6; }
int nvmlDeviceGetHandleByPciBusId_v2(const char *text, int **out) { return 6; }
int nvmlDeviceGetName(int *handle, char *out, unsigned room) { CHECK(handle); return snprintf(out, room, "card %d", (int)(handle - handles)), 0; }
int nvmlDeviceGetUUID(int *handle, char *out, unsigned room) { CHECK(handle); return 0; }
int nvmlDeviceGetMemoryInfo(int *handle, size_t *out) { CHECK(handle); return out[0] = out[1] = MEMORY_BYTES, 0; }
int nvmlDeviceGetPciInfo_v3(int *handle, unsigned *out) {
  CHECK(handle);
  return memset(out, 0, 68), out[5] = FIRST_BUS + BUS_STEP * (handle - handles), 0;
}
int nvmlDeviceSetComputeMode(int *handle, int mode) { return 0; }
#endif
