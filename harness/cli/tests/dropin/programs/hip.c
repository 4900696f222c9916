/* Uses HIP as the case that its argument names, on an mi300x-8 unless it only allocates and copies. */
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

typedef void *handle;
typedef struct { char bytes[64]; } ipc;
typedef struct { int type, device; void *on_device, *on_host; int managed; unsigned flags; } attributes;
typedef struct { int type, shareable, where, id; void *win32; int flags; } physical;

const char *hipGetErrorName(int), *hipGetErrorString(int);
int hipGetLastError(void), hipPeekAtLastError(void), hipRuntimeGetVersion(int *), hipGetDeviceCount(int *);
int hipSetDevice(int), hipDeviceSynchronize(void), hipDeviceReset(void), hipDeviceGetAttribute(int *, int, int);
int hipGetDevicePropertiesR0600(void *, int), hipGetDeviceProperties(void *, int), hipDeviceGetName(char *, int, int);
int hipExtGetLinkTypeAndHopCount(int, int, int *, int *), hipDeviceEnablePeerAccess(int, int), hipDeviceDisablePeerAccess(int);
int hipMalloc(void *, size_t), hipFree(void *), hipMemGetInfo(size_t *, size_t *), hipMallocManaged(void *, size_t, int);
int hipMallocPitch(void *, size_t *, size_t, size_t), hipMallocAsync(void *, size_t, handle), hipFreeAsync(void *, handle);
int hipHostMalloc(void *, size_t, int), hipHostFree(void *), hipHostRegister(void *, size_t, int), hipHostUnregister(void *);
int hipPointerGetAttributes(attributes *, void *), hipMemcpy(void *, const void *, size_t, int);
int hipMemcpyAsync(void *, const void *, size_t, int, handle), hipMemcpyPeer(void *, int, void *, int, size_t);
int hipMemcpy2D(void *, size_t, const void *, size_t, size_t, size_t, int), hipMemset(void *, int, size_t);
int hipMemsetD16(void *, uint16_t, size_t), hipMemsetD32(void *, int, size_t);
int hipStreamCreate(handle *), hipStreamCreateWithPriority(handle *, int, int), hipStreamGetPriority(handle, int *);
int hipStreamDestroy(handle), hipStreamQuery(handle), hipStreamSynchronize(handle), hipGetStreamDeviceId(handle);
int hipStreamWaitValue32(handle, void *, uint32_t, int, uint32_t), hipStreamWriteValue32(handle, void *, uint32_t, int);
int hipStreamWaitValue64(handle, void *, uint64_t, int, uint64_t), hipStreamWriteValue64(handle, void *, uint64_t, int);
int hipLaunchHostFunc(handle, void (*)(void *), void *), hipEventCreate(handle *), hipEventDestroy(handle);
int hipEventRecord(handle, handle), hipEventSynchronize(handle), hipEventElapsedTime(float *, handle, handle);
int hipIpcGetMemHandle(ipc *, void *), hipIpcOpenMemHandle(void *, ipc, int), hipIpcCloseMemHandle(void *);
int hipMemCreate(handle *, size_t, physical *, uint64_t), hipMemRelease(handle), hipMemUnmap(void *, size_t);
int hipMemAddressReserve(void *, size_t, size_t, void *, uint64_t), hipMemAddressFree(void *, size_t);
int hipMemMap(void *, size_t, size_t, handle, uint64_t), hipMemSetAccess(void *, size_t, int *, size_t);
int hipMemExportToShareableHandle(int *, handle, int, uint64_t), hipMemImportFromShareableHandle(handle *, intptr_t, int);
int hipMemPrefetchAsync(void *, size_t, int, handle), hipGraphCreate(handle *, int);

enum { OUT_OF_MEMORY = 2, INVALID_HANDLE = 400, NOT_READY = 600, NOT_SUPPORTED = 801, ANY_DIRECTION = 4 };
#define MIB ((size_t)1 << 20)
#define CARD ((size_t)201310208 << 10)
#define CHECK(holds) ((holds) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #holds), exit(3)))
#define OK(call) succeed(call, #call)
#define AT(type, bytes, offset) (*(type *)((bytes) + (offset)))

static void succeed(int status, const char *call) {
  if (status == 0) return;
  fprintf(stderr, "%.*s gave %s\n", (int)strcspn(call, "("), call, hipGetErrorName(status));
  exit(1);
}

static size_t used_in_sysfs(void) {
  size_t used;
  FILE *file = fopen("/sys/class/drm/renderD128/device/mem_info_vram_used", "r");
  CHECK(file && fscanf(file, "%zu", &used) == 1 && fclose(file) == 0);
  return used;
}

static int byte_at(char *device) {
  unsigned char byte;
  OK(hipMemcpy(&byte, device, 1, ANY_DIRECTION));
  return byte;
}

static void wait_for(pid_t child) {
  int status;
  CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void properties(void) {
  _Alignas(8) char new[1473] = {[1472] = 1}, old[793] = {[792] = 1}, name[4];
  int value, hops;
  OK(hipGetDevicePropertiesR0600(new, 1));
  OK(hipGetDeviceProperties(old, 1));
  CHECK(new[1472] == 1 && old[792] == 1 && !strcmp(new, "AMD Instinct MI300X") && !strcmp(old, new));
  CHECK(!strcmp(new + 1160, "gfx942:sramecc+:xnack-") && !strcmp(old + 396, new + 1160));
  CHECK(AT(size_t, new, 288) == CARD && AT(size_t, old, 256) == CARD && AT(int, new, 584) == 0x15 && AT(int, old, 368) == 0x15);
  OK(hipDeviceGetAttribute(&value, 63, 1));
  CHECK(value == 304 && AT(int, new, 388) == 304 && AT(int, old, 336) == 304);
  OK(hipDeviceGetName(name, sizeof name, 0));
  CHECK(!strcmp(name, "AMD"));
  OK(hipExtGetLinkTypeAndHopCount(0, 7, &value, &hops));
  CHECK(value == 4 && hops == 1);
}

static void errors(void) {
  CHECK(hipSetDevice(8) == 101 && hipSetDevice(7) == 0 && hipPeekAtLastError() == 101);
  CHECK(hipGetLastError() == 101 && hipGetLastError() == 0);
  CHECK(!strcmp(hipGetErrorString(OUT_OF_MEMORY), "out of memory") && !strcmp(hipGetErrorName(12345), "hipErrorUnknown"));
  CHECK(hipDeviceDisablePeerAccess(0) == 705 && hipDeviceEnablePeerAccess(0, 0) == 0 && hipDeviceDisablePeerAccess(0) == 0);
}

static void whole_card(void) {
  char *all, *more;
  size_t free, total;
  OK(hipMalloc(&all, CARD));
  OK(hipMemGetInfo(&free, &total));
  CHECK(free == 0 && total == CARD && used_in_sysfs() == CARD && hipMalloc(&more, 1) == OUT_OF_MEMORY);
  OK(hipMemset(all + CARD - 8 * MIB, 7, 8 * MIB));
  OK(hipMemset(all + 1, 0, CARD - 2));
  CHECK(byte_at(all) != 0 && byte_at(all + 1) == 0 && byte_at(all + CARD - 5 * MIB) == 0);
  CHECK(byte_at(all + CARD - 2) == 0 && byte_at(all + CARD - 1) == 7);
  OK(hipFree(all));
  CHECK(used_in_sysfs() == 0 && hipMalloc(&all, CARD + 1) == OUT_OF_MEMORY && hipMalloc(&all, SIZE_MAX) == OUT_OF_MEMORY);
}

static void copies(void) {
  char *rows, *peer, back[12] = "";
  size_t pitch;
  OK(hipMallocPitch(&rows, &pitch, 3, 2));
  OK(hipMemcpy2D(rows, pitch, "abc-def", 4, 3, 2, 1));
  OK(hipMemcpy2D(back, 3, rows, pitch, 3, 2, 2));
  CHECK(pitch == 256 && !strcmp(back, "abcdef") && hipMemcpy2D(back, 2, rows, pitch, 3, 2, 2) == 12);
  OK(hipMemsetD32(rows, 0x34333231, 2));
  OK(hipMemsetD16(rows + 6, 0x7978, 2));
  OK(hipSetDevice(5));
  OK(hipMallocAsync(&peer, 10, NULL));
  OK(hipMemcpyPeer(peer, 5, rows, 0, 10));
  OK(hipMemcpy(back, peer, 10, 2));
  CHECK(!strcmp(back, "123412xyxy") && hipMemcpy(back, peer, 1, 9) == 21);
  OK(hipFreeAsync(peer, NULL));
  OK(hipFree(rows));
}

static void host_memory(void) {
  char own[100] = "mine", *managed;
  attributes found;
  OK(hipPointerGetAttributes(&found, own));
  CHECK(found.type == 0);
  OK(hipHostRegister(own, sizeof own, 0));
  OK(hipPointerGetAttributes(&found, own + 99));
  CHECK(found.type == 1 && found.on_host == own + 99 && hipHostRegister(own + 50, 1, 0) == 712);
  OK(hipMallocManaged(&managed, 5, 1));
  OK(hipPointerGetAttributes(&found, managed));
  OK(hipMemcpy(managed, own, 5, ANY_DIRECTION));
  CHECK(found.type == 3 && found.managed && !strcmp(managed, "mine"));
  CHECK(hipMemPrefetchAsync(managed + 1, 4, -1, NULL) == 0 && hipMemPrefetchAsync(managed + 1, 5, 0, NULL) == 1);
  OK(hipHostUnregister(own));
  OK(hipFree(managed));
}

/* The stream must run with no further call of HIP, and only once its word is right. */
static void words(void) {
  const uint32_t cases[][5] = {/* comparison, value, mask, a word that holds it, a word that frees it */
                               {0, 5, 0xf, 0x14, 0x16}, {1, 5, 0xff, 6, 0x105}, {2, 6, 0xfb, 5, 2}, {3, 1, 3, 2, 5}};
  volatile uint64_t *word;
  handle stream;
  OK(hipHostMalloc(&word, 16, 0));
  OK(hipStreamCreate(&stream));
  for (int index = 0; index < 8; index++) {
    const uint32_t *it = cases[index / 2];
    word[0] = it[3], word[1] = 0;
    OK(index % 2 ? hipStreamWaitValue64(stream, (void *)word, it[1], it[0], it[2])
                 : hipStreamWaitValue32(stream, (void *)word, it[1], it[0], it[2]));
    OK(index % 2 ? hipStreamWriteValue64(stream, (void *)(word + 1), 9, 0) : hipStreamWriteValue32(stream, (void *)(word + 1), 9, 0));
    CHECK(hipStreamQuery(stream) == NOT_READY && word[1] == 0);
    word[0] = it[4];
    while (word[1] != 9) usleep(100);
  }
  OK(hipStreamDestroy(stream));
  OK(hipHostFree((void *)word));
}

static void hold_stream(void *gate) {
  while (*(volatile int *)gate == 0) usleep(100);
  usleep(20000);
  *(volatile int *)gate = 2;
}

static void events_and_callbacks(void) {
  handle stream, start, stop;
  volatile int gate = 0;
  int priority;
  float elapsed;
  OK(hipSetDevice(2));
  OK(hipStreamCreateWithPriority(&stream, 1, -5));
  OK(hipStreamGetPriority(stream, &priority));
  CHECK(priority == -1 && hipGetStreamDeviceId(stream) == 2);
  OK(hipEventCreate(&start));
  OK(hipEventCreate(&stop));
  OK(hipEventRecord(start, stream));
  CHECK(hipEventElapsedTime(&elapsed, start, stop) == INVALID_HANDLE);
  OK(hipLaunchHostFunc(stream, hold_stream, (void *)&gate));
  OK(hipEventRecord(stop, stream));
  CHECK(hipEventElapsedTime(&elapsed, start, stop) == NOT_READY);
  gate = 1;
  OK(hipEventSynchronize(stop));
  OK(hipEventElapsedTime(&elapsed, start, stop));
  CHECK(gate == 2 && elapsed >= 20);
  OK(hipEventDestroy(start));
  OK(hipEventDestroy(stop));
  OK(hipStreamDestroy(stream));
}

static char *map(handle *parts, int count) {
  char *start;
  OK(hipMemAddressReserve(&start, count * 2 * MIB, 0, NULL, 0));
  for (int part = 0; part < count; part++) OK(hipMemMap(start + part * 2 * MIB, 2 * MIB, 0, parts[part], 0));
  OK(hipMemSetAccess(start, count * 2 * MIB, (int[]){1, 0, 3}, 1));
  return start;
}

static void unmap(char *start, handle *parts, int count) {
  OK(hipMemUnmap(start, count * 2 * MIB));
  OK(hipMemAddressFree(start, count * 2 * MIB));
  for (int part = 0; part < count; part++) OK(hipMemRelease(parts[part]));
}

static void virtual_memory(void) {
  handle parts[2], theirs;
  int descriptor;
  for (int part = 0; part < 2; part++) OK(hipMemCreate(&parts[part], 2 * MIB, &(physical){1, 1, 1, 0, NULL, 0}, 0));
  char *start = map(parts, 2);
  OK(hipMemcpy(start + 2 * MIB - 2, "abcd", 4, 1));
  OK(hipMemExportToShareableHandle(&descriptor, parts[1], 1, 0));
  pid_t child = fork();
  if (child == 0) {
    OK(hipMemImportFromShareableHandle(&theirs, descriptor, 1));
    char *second = map(&theirs, 1);
    CHECK(byte_at(second) == 'c' && hipMemImportFromShareableHandle(parts, 2, 1) != 0);
    OK(hipMemset(second, 'C', 1));
    unmap(second, &theirs, 1);
    exit(0);
  }
  wait_for(child);
  CHECK(byte_at(start + 2 * MIB - 1) == 'b' && byte_at(start + 2 * MIB) == 'C' && used_in_sysfs() == 4 * MIB);
  unmap(start, parts, 2);
  CHECK(used_in_sysfs() == 0);
}

static void reset(void) {
  void *memory, *other;
  handle stream, event;
  OK(hipSetDevice(1));
  OK(hipMalloc(&other, MIB));
  OK(hipSetDevice(0));
  OK(hipMalloc(&memory, MIB));
  OK(hipStreamCreate(&stream));
  OK(hipEventCreate(&event));
  OK(hipDeviceReset());
  CHECK(used_in_sysfs() == 0);
  OK(hipFree(other));
}

static void processes(void) {
  char *lent, *borrowed, *more;
  ipc ticket;
  OK(hipMalloc(&lent, CARD - MIB));
  OK(hipMemset(lent + 100 * MIB, 1, 1));
  OK(hipIpcGetMemHandle(&ticket, lent));
  CHECK(hipIpcOpenMemHandle(&borrowed, ticket, 1) != 0);
  pid_t child = fork();
  if (child == 0) {
    CHECK(hipMalloc(&more, MIB + 1) == OUT_OF_MEMORY && hipMalloc(&more, MIB) == 0 && used_in_sysfs() == CARD);
    OK(hipIpcOpenMemHandle(&borrowed, ticket, 1));
    OK(hipMemset(borrowed + 100 * MIB, byte_at(borrowed + 100 * MIB) + 1, 1));
    OK(hipIpcCloseMemHandle(borrowed));
    OK(hipFree(more));
    exit(0);
  }
  wait_for(child);
  CHECK(byte_at(lent + 100 * MIB) == 2 && used_in_sysfs() == CARD - MIB);
  OK(hipFree(lent));
}

static void fork_while_busy(void) {
  int hipMemsetAsync(void *, int, size_t, void *);
  char *memory;
  OK(hipMalloc(&memory, 32 * MIB));
  for (int turn = 1; turn <= 10; turn++) {
    OK(hipMemsetAsync(memory, turn, 32 * MIB, NULL));
    usleep(200);
    pid_t child = fork();
    if (child == 0) alarm(30), _exit(hipDeviceSynchronize());
    wait_for(child);
    CHECK(byte_at(memory + 31 * MIB) == turn);
  }
  OK(hipFree(memory));
}

static void killed(void) {
  void *memory;
  pid_t child = fork();
  if (child == 0) {
    OK(hipMalloc(&memory, CARD));
    raise(SIGKILL);
  }
  CHECK(waitpid(child, NULL, 0) == child);
  while (used_in_sysfs() != 0) usleep(1000);
  OK(hipMalloc(&memory, CARD));
  OK(hipFree(memory));
}

static void careful(void) {
  char *first, *second, back[4];
  OK(hipMalloc(&first, 4));
  OK(hipMalloc(&second, 4));
  OK(hipMemcpy(first, "abc", 4, 1));
  OK(hipMemcpy(back, first, 4, 2));
  if (strcmp(back, "abc")) fputs("the data came back damaged\n", stderr), exit(1);
  OK(hipFree(first));
  OK(hipFree(second));
}

static void *work(void *device) {
  OK(hipSetDevice((intptr_t)device / 2));
  for (int turn = 0; turn < 20; turn++) careful();
  return NULL;
}

static void threads(void) {
  pthread_t all[6];
  for (intptr_t index = 0; index < 6; index++) CHECK(pthread_create(&all[index], NULL, work, (void *)index) == 0);
  for (int index = 0; index < 6; index++) CHECK(pthread_join(all[index], NULL) == 0);
  CHECK(used_in_sysfs() == 0);
}

static void touch(void) {
  volatile char *memory;
  OK(hipMalloc(&memory, 1));
  *memory = 1;
}

static void sloppy(void) {
  void *memory;
  handle made;
  int value;
  OK(hipMalloc(&memory, 1));
  OK(hipFree(memory));
  OK(hipMalloc(&memory, 1));
  OK(hipMalloc(&memory, 1));
  OK(hipStreamCreate(&made));
  OK(hipEventCreate(&made));
  CHECK(hipEventDestroy(made) == 0 && hipEventDestroy(made) == INVALID_HANDLE && hipEventDestroy(made) == INVALID_HANDLE);
  CHECK(hipGraphCreate(&made, 0) == OUT_OF_MEMORY && hipGraphCreate(&made, 0) == NOT_SUPPORTED);
  CHECK(hipGetLastError() == NOT_SUPPORTED && hipDeviceGetAttribute(&value, 39, 0) == NOT_SUPPORTED);
}

static void brittle(void) {
  volatile char *memory = NULL;
  int value;
  hipRuntimeGetVersion(&value);
  OK(hipGetDeviceCount(&value));
  hipHostMalloc(&memory, 1, 0);
  *memory = 1;
  if (hipDeviceSynchronize()) pause();
  hipHostFree((void *)memory);
}

int main(int count, char **arguments) {
#define CASE(name) \
  if (count == 2 && !strcmp(arguments[1], #name)) return name(), puts("done") < 0;
  CASE(properties) CASE(errors) CASE(whole_card) CASE(copies) CASE(host_memory) CASE(words) CASE(events_and_callbacks)
  CASE(virtual_memory) CASE(reset) CASE(processes) CASE(killed) CASE(careful) CASE(threads) CASE(touch) CASE(sloppy)
  CASE(brittle) CASE(fork_while_busy)
  return 2;
}
