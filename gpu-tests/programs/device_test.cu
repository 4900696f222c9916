// Calls the device library from kernels, for nvcc and hipcc. Usage: device_test CASE, as a rank of a job.
#include <signal.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <string>

#ifdef __HIP__
#include <hip/hip_runtime.h>
#define GPU(name) hip##name
#define ALLOCATE_PINNED(place, bytes) hipHostMalloc(place, bytes, hipHostMallocCoherent)
#else
#define GPU(name) cuda##name
#define ALLOCATE_PINNED cudaMallocHost
#endif

#include "nccl.h"
#include "ringlab_device.h"

#define CHECK(condition) \
  if (!(condition)) printf("line %d: %s; last error: %s\n", __LINE__, #condition, ncclGetLastError(NULL)), exit(1)

typedef unsigned long long u64;
enum { SEQ_CST = 5, ROUNDS = 16 };

// Zeroed memory that both the host and kernels use.
template <class T>
static T* pinned(size_t count) {
  void* memory;
  CHECK(!ALLOCATE_PINNED(&memory, count * sizeof(T)));
  return (T*)memset(memory, 0, count * sizeof(T));
}

static void finish() { CHECK(!GPU(GetLastError)() && !GPU(DeviceSynchronize)()); }

// Peer pointers

struct Pointer {
  ncclWindow_vidmem window;
  ncclTeam team;
  int peer;
  u64 offset, got;
};

__global__ void find_pointer(Pointer* it) { it->got = (u64)ncclGetPeerPointerTeam(&it->window, it->offset, it->team, it->peer); }

static void peer_pointers() {
  Pointer* it = pinned<Pointer>(1);
  auto find = [&](int lsaRank, unsigned stride4G, ncclTeam team, int peer, u64 offset) {
    *it = {{(char*)0x100000000, nullptr, lsaRank, stride4G}, team, peer, offset, 0};
    find_pointer<<<1, 1>>>(it);
    finish();
    return it->got;
  };
  CHECK(find(0, 1, {4, 0, 1}, 0, 0) == 0x100000000);
  CHECK(find(1, 2, {4, 1, 1}, 3, 0x40) == 0x700000040);
  CHECK(find(5, 1, {2, 1, 4}, 0, 8) == 0x200000008);
  CHECK(find(0, 0xffff, {4, 0, 1}, 2, 0xffffffff) == 0x1ffffffffffff);
  // The upper half wraps round, both ways.
  CHECK(find(0, 1, {4, 3, 1}, 0, 1) == 0xfffffffe00000001);
  CHECK(find(0x10001, 0xffff, {1, 0, 1}, 0, 0) == 0);
  for (int rank : {-2, 0, 3})
    for (unsigned stride4G : {0u, 7u, 0xffffu})
      for (int peer : {0, 1, 6}) {
        unsigned upper = 1 + (2 + (peer - rank) * 3) * stride4G;
        CHECK(find(2, stride4G, {8, rank, 3}, peer, 0x1234) == ((u64)upper << 32 | 0x1234));
      }
}

// Cooperative groups

enum Kind { THREAD, WARP, LANES, SPAN, BLOCK };
struct Shape {
  Kind kind;
  u64 lanes;
  int warp0, warps;
};
struct Seen {
  int rank, size, threads, stale;
};

__host__ __device__ static bool is_member(Shape shape, int thread, int warp_size) {
  int warp = thread / warp_size;
  if (shape.kind == SPAN) return warp >= shape.warp0 && warp < shape.warp0 + shape.warps;
  return shape.kind != LANES || shape.lanes >> thread % warp_size & 1;
}

__host__ __device__ static bool are_together(Shape shape, int one, int other, int warp_size) {
  bool same_warp = one / warp_size == other / warp_size;
  return is_member(shape, other, warp_size) && (shape.kind == THREAD ? one == other : shape.kind >= SPAN || same_warp);
}

// In each round some threads are late to write, and after the sync every member must see all members' writes.
__global__ void use_group(Shape shape, Seen* seen) {
  __shared__ volatile int written[256];
  int thread = threadIdx.x + threadIdx.y * blockDim.x, threads = blockDim.x * blockDim.y;
  written[thread] = 0;
  __syncthreads();
  ncclCoopAny coop;
  if (shape.kind == THREAD) ncclCoopAnyInitThread(&coop);
  if (shape.kind == WARP) ncclCoopAnyInitWarp(&coop);
  if (shape.kind == LANES) ncclCoopAnyInitLanes(&coop, shape.lanes);
  if (shape.kind == SPAN) ncclCoopAnyInitWarpSpan(&coop, shape.warp0, shape.warps, 0);
  if (shape.kind == BLOCK) ncclCoopAnyInitCta(&coop);
  if (!is_member(shape, thread, warpSize)) return;
  int stale = 0;
  for (int round = 1; round <= ROUNDS; round++) {
    bool is_late = (thread / warpSize + thread % 2 + round) % 4 == 0;
    for (long long start = clock64(); is_late && clock64() - start < 200000;) continue;
    written[thread] = round;
    ncclCoopSync(&coop);
    for (int other = 0; other < threads; other++) stale += are_together(shape, thread, other, warpSize) && written[other] != round;
    ncclCoopSync(&coop);
  }
  seen[thread] = {ncclCoopThreadRank(&coop), ncclCoopSize(&coop), ncclCoopNumThreads(&coop), stale};
}

__global__ void find_warp_size(int* size) { *size = warpSize; }

static void check_group(Shape shape, dim3 block = 256) {
  int* warp_size = pinned<int>(1);
  Seen* seen = pinned<Seen>(256);
  find_warp_size<<<1, 1>>>(warp_size);
  use_group<<<1, block>>>(shape, seen);
  finish();
  for (int threads = block.x * block.y, thread = 0; thread < threads; thread++) {
    if (!is_member(shape, thread, *warp_size)) continue;
    int rank = 0, size = 0;
    for (int other = 0; other < threads; other++)
      if (are_together(shape, thread, other, *warp_size)) size++, rank += other < thread;
    CHECK(seen[thread].rank == rank && seen[thread].size == size && seen[thread].threads == size);
    CHECK(seen[thread].stale == 0);
  }
}

// Barriers

enum Barrier { LSA, LSA_IN_HALVES, GIN, BOTH };
struct Progress {
  volatile int passed, wrong;
};

// Where ranks are local to each other, each writes the round into all windows, and must find all ranks' after the barrier.
__global__ void pass_barriers(ncclDevComm comm, Barrier barrier, int first_round, int rounds, Progress* progress) {
  ncclCoopAny coop;
  ncclCoopAnyInitCta(&coop);
  ncclTeam local = ncclTeamLsa(comm), rail = ncclTeamRail(comm);
  ncclLsaBarrierSession_C lsa;
  ncclGinBarrierSession_C gin;
  ncclBarrierSession_C both;
  ncclLsaBarrierSessionInit(&lsa, coop, comm, local, comm.lsaBarrier, 1);
  ncclGinBarrierSessionInit(&gin, coop, {&comm}, ncclTeamWorld(comm), comm.railGinBarrier, 1);
  ncclBarrierSessionInit(&both, coop, local, rail, {&comm}, comm.lsaBarrier, comm.railGinBarrier, 0);
  for (int peer = threadIdx.x, round = first_round; round < first_round + rounds; round++) {
    auto slot = [&](int owner, int writer) {
      return (volatile int*)ncclGetPeerPointerTeam(comm.window, (round % 2 * local.nRanks + writer) * sizeof(int), local, owner);
    };
    if (peer < local.nRanks) *slot(peer, local.rank) = round;
    if (barrier == LSA) ncclLsaBarrierSessionSync(&lsa, coop, SEQ_CST);
    if (barrier == LSA_IN_HALVES) ncclLsaBarrierSessionArrive(&lsa, coop, SEQ_CST), ncclLsaBarrierSessionWait(&lsa, coop, SEQ_CST);
    if (barrier == GIN) ncclGinBarrierSessionSync(&gin, coop, SEQ_CST);
    if (barrier == BOTH) ncclBarrierSessionSync(&both, coop, SEQ_CST);
    if (peer < local.nRanks && *slot(local.rank, peer) != round) progress->wrong = 1;
    if (peer == 0) progress->passed = round;
    __threadfence_system();
  }
}

static int rank, ranks;
static ncclComm_t comm;
static ncclDevComm on_device;

static void join() {
  rank = atoi(getenv("RANK")), ranks = atoi(getenv("WORLD_SIZE"));
  ncclUniqueId id;
  FILE* file;
  if (rank == 0) {
    CHECK(!ncclGetUniqueId(&id) && (file = fopen("id.part", "wb")) && fwrite(&id, sizeof id, 1, file));
    CHECK(!fclose(file) && !rename("id.part", "id"));
  }
  while (!(file = fopen("id", "rb"))) usleep(1000);
  CHECK(fread(&id, sizeof id, 1, file) && !fclose(file) && !ncclCommInitRank(&comm, ranks, id, rank));
  ncclDevCommRequirements needs = NCCL_DEV_COMM_REQUIREMENTS_INITIALIZER;
  needs.windowBytes = 2 * ranks * sizeof(int), needs.lsaBarrierCount = needs.railGinBarrierCount = 2;
  CHECK(!ncclDevCommCreate(comm, &needs, &on_device) && on_device.rank == rank && on_device.nRanks == ranks);
  printf("local ranks: %d\n", on_device.lsaSize);
}

static void meet_on_the_host() {
  char byte = 0;
  CHECK(!ncclAllReduce(&byte, &byte, 1, ncclChar, ncclSum, comm, NULL));
}

// Each rank in turn stays away for a while, and no other may pass meanwhile.
static void check_barrier(Barrier barrier) {
  join();
  Progress* progress = pinned<Progress>(1);
  for (int late = 0, done = 0; late < ranks; late++, done += ROUNDS) {
    if (rank != late) pass_barriers<<<1, 32>>>(on_device, barrier, done + 1, ROUNDS, progress);
    usleep(200000);
    CHECK(progress->passed == done);
    meet_on_the_host();
    if (rank == late) pass_barriers<<<1, 32>>>(on_device, barrier, done + 1, ROUNDS, progress);
    finish();
    CHECK(progress->passed == done + ROUNDS && !progress->wrong);
  }
  CHECK(!ncclDevCommDestroy(comm, &on_device) && ncclDevCommDestroy(comm, &on_device) == ncclInvalidArgument);
  CHECK(!ncclCommDestroy(comm));
}

static void check_release(Barrier barrier, bool by_death) {
  join();
  ncclResult_t state;
  if (rank == 0) pass_barriers<<<1, 32>>>(on_device, barrier, 1, 1, pinned<Progress>(1));
  meet_on_the_host();
  if (rank == 1 && by_death) raise(SIGKILL);
  if (by_death) {
    finish();
    CHECK(!ncclCommGetAsyncError(comm, &state) && state == ncclRemoteError && strstr(ncclGetLastError(comm), "rank 1 died"));
  } else if (rank == 1) {
    while (access("released", F_OK)) usleep(1000);
  }
  CHECK(!ncclCommAbort(comm));
  finish();
  CHECK(!fclose(fopen("released", "w")));
}

int main(int, char** words) {
  std::string name = words[1];
  if (name == "peer_pointers") peer_pointers();
  else if (name == "thread") check_group({THREAD, 0, 0, 0});
  else if (name == "warp") check_group({WARP, 0, 0, 0});
  else if (name == "lanes") for (u64 mask : {~0ull, 0x15ull, 1ull, 1ull << 63 | 6}) check_group({LANES, mask, 0, 0});
  else if (name == "warp_span") for (int warps : {1, 2, 3}) for (int first : {0, 1}) check_group({SPAN, 0, first, warps});
  else if (name == "block") for (dim3 block : {dim3(64), dim3(128), dim3(16, 8)}) check_group({BLOCK, 0, 0, 0}, block);
  else if (name == "lsa") check_barrier(LSA);
  else if (name == "lsa_in_halves") check_barrier(LSA_IN_HALVES);
  else if (name == "gin") check_barrier(GIN);
  else if (name == "both") check_barrier(BOTH);
  else if (name == "abort") check_release(BOTH, false);
  else if (name == "death") check_release(BOTH, true);
  else return puts("there is no such case"), 2;
  puts("the case has passed");
}
