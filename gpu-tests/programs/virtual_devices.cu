// What a program expects of four GPUs, through the runtime and the driver. It knows nothing of ringlab.
#include <cuda.h>
#include <cuda_runtime.h>
#include <dlfcn.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <set>
#include <string>
#include <thread>

#define EXPECT(condition) \
  ((condition) ? (void)0 : (printf("line %d: not so: %s\n", __LINE__, #condition), fflush(stdout), _Exit(1)))
#define OK(call) EXPECT((call) == 0)

enum { DEVICES = 4 };
__device__ int own_to_each_device;

__global__ void add(int* to, const int* from) { *to = *from + ++own_to_each_device; }

int main() {
  int count, *memory[DEVICES];
  OK(cudaGetDeviceCount(&count));
  EXPECT(count == DEVICES);
  OK(cuDeviceGetCount(&count));
  EXPECT(count == DEVICES);
  EXPECT(cudaSetDevice(DEVICES) == cudaErrorInvalidDevice && cudaGetLastError() == cudaErrorInvalidDevice);
  OK(cudaGetLastError());

  std::set<std::string> names;
  for (int device = 0; device < DEVICES; device++) {
    cudaDeviceProp properties;
    cudaPointerAttributes attributes;
    char bus_id[32];
    int found, bus;
    size_t free, total;
    void* too_much;
    OK(cudaSetDevice(device));
    OK(cudaGetDevice(&found) || found != device || cuCtxGetDevice(&found) || found != device);
    OK(cudaGetDeviceProperties(&properties, device) || cudaDeviceGetPCIBusId(bus_id, sizeof bus_id, device));
    OK(cudaDeviceGetAttribute(&bus, cudaDevAttrPciBusId, device) || bus != properties.pciBusID);
    OK(cuDeviceGetByPCIBusId(&found, bus_id) || found != device);
    EXPECT(names.insert(bus_id).second && names.insert(std::string(properties.uuid.bytes, 16)).second);
    OK(cudaMalloc(&memory[device], sizeof(int)) || cudaMemset(memory[device], 0, sizeof(int)));
    OK(cudaPointerGetAttributes(&attributes, memory[device]) || attributes.device != device);
    OK(cudaMemGetInfo(&free, &total) || total != properties.totalGlobalMem || free >= total);
    EXPECT(cudaMalloc(&too_much, total + 1) == cudaErrorMemoryAllocation && cudaGetLastError());
    cudaArray_t array;
    auto of_16_bytes = cudaCreateChannelDesc<float4>();
    EXPECT(cudaMallocArray(&array, &of_16_bytes, 65536, (total >> 20) + 1) == cudaErrorMemoryAllocation && cudaGetLastError());
    OK(cudaMallocAsync(&too_much, 64, 0) || cudaPointerGetAttributes(&attributes, too_much));
    OK(attributes.device != device || cudaFreeAsync(too_much, 0) || cudaDeviceSynchronize());
  }

  // Each device adds 1 to what its neighbour holds, through peer access.
  for (int device = 1; device < DEVICES; device++) {
    int can;
    OK(cudaSetDevice(device) || cudaDeviceCanAccessPeer(&can, device, device - 1) || !can);
    OK(cudaDeviceEnablePeerAccess(device - 1, 0));
    EXPECT(cudaDeviceEnablePeerAccess(device - 1, 0) == cudaErrorPeerAccessAlreadyEnabled && cudaGetLastError());
    add<<<1, 1>>>(memory[device], memory[device - 1]);
    OK(cudaGetLastError() || cudaDeviceSynchronize());
  }
  int sum;
  OK(cudaMemcpyPeer(memory[0], 0, memory[3], 3, sizeof sum) || cudaSetDevice(0));
  OK(cudaMemcpy(&sum, memory[0], sizeof sum, cudaMemcpyDefault) || sum != DEVICES - 1);

  // Memory belongs to the device of its pool, and the functions that the runtime looks up know the devices.
  cudaMemPool_t pool;
  cudaMemPoolProps of_one = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice, 1}};
  cudaPointerAttributes attributes;
  void* pooled;
  OK(cudaMemPoolCreate(&pool, &of_one) || cudaMallocFromPoolAsync(&pooled, 64, pool, 0));
  OK(cudaPointerGetAttributes(&attributes, pooled) || attributes.device != 1 || cudaFreeAsync(pooled, 0));
  decltype(&cuDeviceGetCount) looked_up;
  OK(cudaGetDriverEntryPointByVersion("cuDeviceGetCount", (void**)&looked_up, 12000, cudaEnableDefault));
  OK(looked_up(&count) || count != DEVICES);
  looked_up = (decltype(looked_up))dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuDeviceGetCount");
  OK(looked_up(&count) || count != DEVICES);

  // While the default stream of device 1 is held, the others run, synchronise and free.
  volatile unsigned* word;
  OK(cudaHostAlloc((void**)&word, sizeof *word, cudaHostAllocPortable | cudaHostAllocMapped));
  *word = 0;
  OK(cudaSetDevice(1) || cuStreamWaitValue32(0, (CUdeviceptr)word, 1, CU_STREAM_WAIT_VALUE_GEQ));
  for (int device : {0, 2}) {
    OK(cudaSetDevice(device));
    add<<<1, 1>>>(memory[device], memory[device]);
    OK(cudaDeviceSynchronize() || cudaFree(memory[device]));
  }
  OK(cudaSetDevice(1));
  EXPECT(cudaStreamQuery(0) == cudaErrorNotReady);
  *word = 1;
  OK(cudaDeviceSynchronize());

  // A reset ends one device's memory and variables, and no other's.
  OK(cudaSetDevice(3) || cudaDeviceReset() || cudaGetDevice(&count) || count != 3);
  OK(cudaMemcpyFromSymbol(&sum, own_to_each_device, sizeof sum) || sum != 0);
  CUcontext held;
  OK(cudaSetDevice(2) || cuDevicePrimaryCtxRetain(&held, 2) || cudaDeviceReset() || cuCtxSetCurrent(held));
  OK(cudaGetDevice(&count) || count != 2 || cudaMemcpyFromSymbol(&sum, own_to_each_device, sizeof sum) || sum != 0);
  OK(cudaSetDevice(1) || cudaMemcpy(&sum, memory[1], sizeof sum, cudaMemcpyDefault) || sum != 1);
  std::thread([] { OK(cudaSetDevice(1) || cudaDeviceReset()); }).join();
  OK(cudaGetDevice(&count) || count != 1);
  OK(cudaMalloc(&pooled, 64) || cudaPointerGetAttributes(&attributes, pooled) || attributes.device != 1);
  puts("four devices behave as four");
}
