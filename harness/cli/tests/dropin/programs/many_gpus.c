/* Uses the libraries of fake_cuda.c, whose functions it leaves undeclared. `list` prints what each of them says of the
 * devices, `use` checks how three devices of one GPU behave, and the name of a library checks its runtime of CUDA 12.
 * `private` and `deep` do what takes a file past the hooks. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) ((condition) ? (void)0 : (printf("line %d: not so: %s\n", __LINE__, #condition), exit(1)))
#define OK(call) EXPECT((call) == 0)

static int list(void) {
  int count = 0, seen, found, status = cudaGetDeviceCount(&count);
  if (status) return printf("error %d\n", status), 0;
  /* As Python's bindings do. */
  int (*looked_up)(int *) = dlsym(dlopen("libcudart.so.13", RTLD_NOW), "cudaGetDeviceCount");
  OK(cuDeviceGetCount(&seen) || seen != count || looked_up(&seen) || seen != count);
  for (int device = 0; device < count; device++) {
    char name[16], its_name[16], bus_id[16], uuid[16], properties[1008], text[48];
    size_t bytes, memory[3];
    void *handle, *again;
    OK(cuDeviceGetName(name, 16, device) || cuDeviceGetPCIBusId(bus_id, 16, device) || cuDeviceTotalMem_v2(&bytes, device));
    OK(cuDeviceGetByPCIBusId(&found, bus_id) || found != device);
    OK(cuDeviceGetUuid(uuid, device) || cudaGetDeviceProperties(properties, device) || memcmp(properties + 256, uuid, 16));
    OK(cuDeviceGetAttribute(&found, 33, device) || memcmp(properties + 568, &found, 4) || memcmp(properties + 288, &bytes, 8));
    OK(nvmlDeviceGetHandleByPciBusId_v2(bus_id, &handle) || nvmlDeviceGetUUID(handle, text, sizeof text));
    OK(nvmlDeviceGetHandleByUUID(text, &again) || again != handle);
    OK(nvmlDeviceGetHandleByIndex_v2(uuid[3], &again) || again != handle);
    OK(nvmlDeviceGetName(handle, its_name, 16) || strcmp(name, its_name));
    OK(nvmlDeviceGetMemoryInfo(handle, memory) || memory[0] != bytes);
    printf("%s %s %.12s %zu; ", name, bus_id, text, bytes);
  }
  OK(nvmlDeviceGetCount_v2(&count));
  return printf("%d in all\n", count), 0;
}

/* The numbers of devices that a program gets by loading the driver and NVML itself, as three digits. */
static int looked_up_counts(void) {
  void *driver = dlopen("libcuda.so.1", RTLD_NOW);
  int (*direct)(int *) = dlsym(driver, "cuDeviceGetCount"), (*indirect)(int *), counts[3];
  int (*find)(const char *, void *, int, size_t, void *) = dlsym(driver, "cuGetProcAddress_v2");
  int (*of_nvml)(int *) = dlsym(dlopen("libnvidia-ml.so.1", RTLD_NOW), "nvmlDeviceGetCount_v2");
  OK(direct(counts) || find("cuDeviceGetCount", &indirect, 13000, 0, 0) || indirect(counts + 1) || of_nvml(counts + 2));
  return counts[0] * 100 + counts[1] * 10 + counts[2];
}

static void *reset_device_1(void *unused) {
  void *context;
  OK(cudaSetDevice(1) || cudaDeviceReset() || cuCtxGetCurrent(&context));
  return context;
}

static int use(void) {
  int device, can, active, attributes[2], *memory[3];
  void *contexts[3], *current, *more, *handle;
  size_t free, total, physical;
  unsigned flags;
  OK(cudaGetDevice(&device) || device);
  EXPECT(cudaSetDevice(3) == 101 && cudaSetDevice(-1) == 101 && cudaGetLastError() == 101 && cudaGetLastError() == 0);
  OK(cuDevicePrimaryCtxGetState(2, &flags, &active) || active);
  for (int own = 0; own < 3; own++) {
    OK(cudaSetDevice(own) || cudaGetDevice(&device) || device != own || cuCtxGetDevice(&device) || device != own);
    OK(cuCtxGetCurrent(&contexts[own]) || cudaMalloc(&memory[own], 100));
    *memory[own] = own;
  }
  EXPECT(contexts[0] != contexts[1] && contexts[1] != contexts[2] && contexts[0] != contexts[2]);
  OK(cuDevicePrimaryCtxGetState(2, &flags, &active) || !active);
  for (int own = 0; own < 3; own++) {
    OK(cudaPointerGetAttributes(attributes, memory[own] + 24) || attributes[1] != own);
    OK(cuPointerGetAttribute(&device, 9, memory[own]) || device != own);
  }

  /* The share is a third of 1200 bytes. */
  OK(cudaMemGetInfo(&free, &total) || free != 300 || total != 400);
  EXPECT(cudaMalloc(&more, 301) == 2 && cudaGetLastError() == 2);
  OK(cudaMalloc(&more, 300) || cudaFree(more) || cudaMemGetInfo(&free, &total) || free != 300);
  int properties[8] = {1, 0, 1, 2}, accesses[] = {1, 1, 3, 1, 2, 3};
  OK(cuMemCreate(&physical, 200ul, properties, 0ul) || cuMemMap(4096ul, 200ul, 0ul, physical, 0ul) || cuMemRelease(physical));
  OK(cuMemSetAccess(4096ul, 200ul, accesses, 2ul) || cuPointerGetAttribute(&device, 9, 4100ul) || device != 2);
  OK(cudaMemGetInfo(&free, &total) || free != 100 || cuMemUnmap(4096ul, 200ul) || cudaMemGetInfo(&free, &total) || free != 300);
  OK(cudaMemAdvise(memory[0], 4ul, 3, 2ul << 32 | 1));

  /* Arrays count, unless they have no memory of their own, and so does the padding of rows. */
  struct { size_t extents[2]; int format, channels; } plane = {{10, 0}, 0x20, 4};
  struct { size_t extents[3]; int format, channels, flags; } cube = {{5, 5, 6}, 0x10, 1, 0};
  OK(cuArrayCreate_v2(&handle, &plane) || cudaMemGetInfo(&free, &total) || free != 140);
  EXPECT(cuArray3DCreate_v2(&more, &cube) == 2 && cuMemAllocPitch_v2(&more, &free, 1ul, 1ul, 4) == 2);
  OK(cuArrayDestroy(handle) || cuArray3DCreate_v2(&handle, &cube) || cudaMemGetInfo(&free, &total) || free != 0);
  cube.flags = 0x40;
  OK(cuArray3DCreate_v2(&more, &cube) || cuArrayDestroy(handle) || cuArrayCreate_v2(&handle, &plane));

  size_t pool, pool_properties[11] = {1, 1ul << 32 | 1};
  OK(cuMemPoolCreate(&pool, pool_properties) || cuMemAllocFromPoolAsync(&more, 8ul, pool, 0ul));
  OK(cuPointerGetAttribute(&device, 9, more) || device != 1);

  int (*found)(int *);
  OK(cudaGetDriverEntryPoint("cuCtxGetDevice", &found) || found(&device) || device != 2);
  OK(cuGetProcAddress_v2("cuDeviceGetCount", &found, 13000, 0ul, 0ul) || found(&device) || device != 3);
  EXPECT(looked_up_counts() == 333);

  OK(cuDeviceCanAccessPeer(&can, 2, 1) || !can || cuDeviceCanAccessPeer(&can, 2, 2) || can);
  EXPECT(!cudaDeviceEnablePeerAccess(1, 0) && cudaDeviceEnablePeerAccess(1, 0) == 704 && cudaDeviceEnablePeerAccess(2, 0) == 101);
  OK(cudaMemcpyPeer(memory[0], 0, memory[2], 2, sizeof(int)) || *memory[0] != 2);

  /* A library with a runtime of its own sees the real GPU, and choosing that leaves the thread where it is. */
  void *library = dlopen("libcublas.so", RTLD_NOW);
  int (*its_count)(int *) = dlsym(library, "count"), (*its_choice)(int) = dlsym(library, "choice");
  OK(its_count(&device) || device != 1 || its_choice(0) || cuCtxGetCurrent(&current) || current != contexts[2]);

  OK(cudaDeviceReset() || cudaGetDevice(&device) || device != 2 || cudaMemGetInfo(&free, &total) || free != 400);
  /* A handle that is held over a reset stays that of the device's primary context. */
  OK(cuDevicePrimaryCtxRetain(&handle, 2) || cudaMalloc(&more, 100) || cudaDeviceReset() || cuCtxGetCurrent(&contexts[2]));
  OK(cudaSetDevice(0) || cuCtxPushCurrent_v2(handle) || cuCtxGetCurrent(&current) || current != contexts[2]);
  OK(cudaMemGetInfo(&free, &total) || free != 400);
  /* A thread stays on a device that another thread resets. */
  pthread_t other;
  OK(cudaSetDevice(1) || pthread_create(&other, 0, reset_device_1, 0) || pthread_join(other, &contexts[1]));
  OK(cudaGetDevice(&device) || device != 1 || cuCtxGetCurrent(&current) || current != contexts[1]);

  OK(cuDeviceGetAttribute(&can, 132, 0) || can || nvmlDeviceGetHandleByIndex_v2(1, &handle));
  EXPECT(cuMulticastCreate(0, 0) == 801 && cudaSetValidDevices(0, 0) == 801);
  EXPECT(nvmlDeviceSetComputeMode(handle, 0) == 3);
  return puts("all is well"), 0;
}

static int beside(const char *name) {
  int device;
  OK(cudaSetDevice(2));
  void *library = dlopen(name, RTLD_NOW);
  int (*choose)(int) = dlsym(library, "choose_device"), (*launch)(void) = dlsym(library, "launch");
  int (*take_error)(void) = dlsym(library, "take_error"), (*bus_at)(int, int) = dlsym(library, "bus_at");
  for (int own = 0; own < 3; own++) OK(choose(own) || cudaGetDevice(&device) || device != own || bus_at(own, 584) != 0x10 + own);
  EXPECT(launch() == 9 && cudaGetLastError() == 0 && take_error() == 9 && take_error() == 0);
  EXPECT(choose(3) == 101 && cudaGetLastError() == 0 && take_error() == 101);
  int (*looked_up)(void) = dlsym(library, "cudaGetLastError");
  EXPECT(!looked_up || (launch() == 9 && looked_up() == 9 && take_error() == 0));
  return puts("all is well"), 0;
}

static int with_private_table(void) {
  int (*get_table)(void *, void *) = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetExportTable"), count;
  OK(cudaGetDeviceCount(&count) || get_table(0, 0) || looked_up_counts() != 111 || cudaGetDeviceCount(&count) || count != 3);
  return 0;
}

int main(int count, char **words) {
  if (!strcmp(words[1], "private")) return with_private_table();
  if (!strcmp(words[1], "deep")) return !dlopen("libextension.so", RTLD_NOW | RTLD_DEEPBIND);
  return !strcmp(words[1], "list") ? list() : !strcmp(words[1], "use") ? use() : beside(words[1]);
}
