// The device library, for CUDA and HIP. docs/reference/device-library.md says how to build and link it.
#include "ringlab_device.h"

#include "intrinsics.h"

NCCL_ENTRY void* ncclGetPeerPointerTeam(ncclWindow_vidmem* window, __SIZE_TYPE__ offset, ncclTeam team, int peer) {
  int place = window->lsaRank + (peer - team.rank) * team.stride;
  if (window->lsaBases) return window->lsaBases[place] + offset;
  return (void*)((u64)window->lsaFlatBase + ((u64)((u32)place * window->stride4G) << 32) + offset);
}

// Cooperative groups

static INLINE u64 all_lanes() { return ~0ull >> (64 - gpu::warp_size()); }

// A barrier among some warps of a block. AMD's GPUs have none in hardware, and nothing can zero shared memory first, so
// this works whatever the words hold: a warp shows that it has come by echoing a challenge that differs from its last.
static DEVICE void sync_warps(u32 first, u32 count) {
  enum { WARPS_MAX = 32 };
  static SHARED volatile u32 challenge[WARPS_MAX], echo[WARPS_MAX], releases[WARPS_MAX];
  u32 own = gpu::thread() / gpu::warp_size();
  gpu::sync_lanes(all_lanes());
  gpu::fence_block();
  if (gpu::lane() == 0 && own == first) {
    for (u32 warp = first + 1; warp < first + count; warp++) {
      u32 asked = echo[warp] + 1;
      challenge[warp] = asked;
      while (echo[warp] != asked) continue;
    }
    gpu::fence_block();
    for (u32 warp = first + 1; warp < first + count; warp++) releases[warp] = releases[warp] + 1;
  } else if (gpu::lane() == 0) {
    for (u32 before = releases[own];;) {
      // In this order, a challenge of the next barrier is never echoed from this one.
      u32 asked = challenge[own];
      gpu::fence_block();
      if (releases[own] != before) break;
      echo[own] = asked;
    }
  }
  gpu::fence_block();
  gpu::sync_lanes(all_lanes());
}

NCCL_ENTRY void ncclCoopAnyInitThread(ncclCoopAny* coop) { *coop = {ncclCoopAny::Thread, 0, 0, 0}; }
NCCL_ENTRY void ncclCoopAnyInitWarp(ncclCoopAny* coop) { ncclCoopAnyInitLanes(coop, ~0ull); }
NCCL_ENTRY void ncclCoopAnyInitCta(ncclCoopAny* coop) { *coop = {ncclCoopAny::Cta, 0, 0, 0}; }

NCCL_ENTRY void ncclCoopAnyInitLanes(ncclCoopAny* coop, ncclDevWord laneMask) {
  *coop = {ncclCoopAny::Lanes, 0, 0, laneMask & all_lanes()};
}

NCCL_ENTRY void ncclCoopAnyInitWarpSpan(ncclCoopAny* coop, int warp0, int nWarps, int) {
  *coop = {ncclCoopAny::WarpSpan, warp0, nWarps, 0};
}

NCCL_ENTRY int ncclCoopThreadRank(const ncclCoopAny* coop) {
  if (coop->kind == ncclCoopAny::Thread) return 0;
  if (coop->kind == ncclCoopAny::Lanes) return gpu::count_ones(coop->lanes & ((1ull << gpu::lane()) - 1));
  return gpu::thread() - coop->warp0 * gpu::warp_size();
}

NCCL_ENTRY int ncclCoopSize(const ncclCoopAny* coop) {
  if (coop->kind == ncclCoopAny::Thread) return 1;
  if (coop->kind == ncclCoopAny::Lanes) return gpu::count_ones(coop->lanes);
  return coop->kind == ncclCoopAny::WarpSpan ? coop->nWarps * gpu::warp_size() : gpu::threads();
}

NCCL_ENTRY int ncclCoopNumThreads(const ncclCoopAny* coop) { return ncclCoopSize(coop); }

NCCL_ENTRY void ncclCoopSync(const ncclCoopAny* coop) {
  if (coop->kind == ncclCoopAny::Lanes) gpu::sync_lanes(coop->lanes);
  if (coop->kind == ncclCoopAny::WarpSpan) sync_warps(coop->warp0, coop->nWarps);
  if (coop->kind == ncclCoopAny::Cta) gpu::sync_block();
}

// Barriers
//
// A barrier has a pair of counters for each rank, in pinned memory: how often this rank has signalled it, and how many of
// its signals have come. So the host can tell whom a kernel waits for. A local signal goes straight into the peer's inbox,
// and the waiter copies it here. The others are the progress thread's to carry, from one rank's counter to the other's.

struct Counters {
  volatile u64 sent, seen;
};

static INLINE int world_rank(const ncclDevComm* comm, ncclTeam team, int peer) {
  return comm->rank + (peer - team.rank) * team.stride;
}

// Calls `visit` with each other member of the team and its counters, spread over the group's threads.
template <class Session, class Visit>
static INLINE void for_each_peer(const Session* session, ncclCoopAny coop, Visit visit) {
  gpu::fence_system();
  ncclCoopSync(&coop);
  gpu::fence_system();
  for (int peer = ncclCoopThreadRank(&coop); peer < session->team.nRanks; peer += ncclCoopSize(&coop)) {
    Counters& counters = ((Counters*)session->counters)[world_rank(session->comm, session->team, peer)];
    if (peer != session->team.rank) visit(peer, counters);
  }
}

static INLINE void await(const ncclDevComm* comm, const volatile u64& word, u64 least) {
  while (word < least && *(const volatile u64*)comm->abortFlag == 0) continue;
}

static INLINE void leave(ncclCoopAny coop) {
  gpu::fence_system();
  ncclCoopSync(&coop);
  gpu::fence_system();
}

// The word in the memory of `owner` that `writer` signals through. Both are members of the team.
static INLINE volatile u64& inbox(const ncclLsaBarrierSession_C* session, int owner, int writer) {
  int place = session->comm->lsaRank + (writer - session->team.rank) * session->team.stride;
  return ((u64*)ncclGetPeerPointerTeam(session->comm->window, session->inboxOffset, session->team, owner))[place];
}

NCCL_ENTRY void ncclLsaBarrierSessionInit(ncclLsaBarrierSession_C* session, ncclCoopAny, const ncclDevComm& comm,
                                          ncclTeam team, ncclLsaBarrierHandle handle, unsigned index, bool,
                                          ncclMultimemHandle) {
  u64 inboxOffset = handle.inboxOffset + sizeof(u64) * index * comm.lsaSize;
  *session = {&comm, handle.counters + 2ull * index * comm.nRanks, inboxOffset, team};
}

NCCL_ENTRY void ncclLsaBarrierSessionArrive(ncclLsaBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder) {
  for_each_peer(session, coop, [&](int peer, Counters& counters) {
    u64 sent = counters.sent + 1;
    counters.sent = sent;
    inbox(session, peer, session->team.rank) = sent;
  });
}

NCCL_ENTRY void ncclLsaBarrierSessionWait(ncclLsaBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder) {
  for_each_peer(session, coop, [&](int peer, Counters& counters) {
    u64 sent = counters.sent;
    await(session->comm, inbox(session, session->team.rank, peer), sent);
    counters.seen = sent;
  });
  leave(coop);
}

NCCL_ENTRY void ncclLsaBarrierSessionSync(ncclLsaBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder order) {
  ncclLsaBarrierSessionArrive(session, coop, order);
  ncclLsaBarrierSessionWait(session, coop, order);
}

NCCL_ENTRY void ncclGinBarrierSessionInit(ncclGinBarrierSession_C* session, ncclCoopAny, ncclGin_C net, ncclTeam team,
                                          ncclGinBarrierHandle handle, unsigned index) {
  *session = {net.comm, handle.counters + 2ull * index * net.comm->nRanks, team};
}

NCCL_ENTRY void ncclGinBarrierSessionSync(ncclGinBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder,
                                          ncclGinFenceLevel) {
  for_each_peer(session, coop, [](int, Counters& counters) { counters.sent = counters.sent + 1; });
  for_each_peer(session, coop, [&](int, Counters& counters) { await(session->comm, counters.seen, counters.sent); });
  leave(coop);
}

NCCL_ENTRY void ncclBarrierSessionInit(ncclBarrierSession_C* session, ncclCoopAny coop, ncclTeam innerTeam,
                                       ncclTeam outerTeam, ncclGin_C net, ncclLsaBarrierHandle innerHandle,
                                       ncclGinBarrierHandle outerHandle, unsigned index, bool multimem,
                                       ncclMultimemHandle multimemHandle) {
  ncclLsaBarrierSessionInit(&session->inner, coop, *net.comm, innerTeam, innerHandle, index, multimem, multimemHandle);
  ncclGinBarrierSessionInit(&session->outer, coop, net, outerTeam, outerHandle, index);
}

NCCL_ENTRY void ncclBarrierSessionSync(ncclBarrierSession_C* session, ncclCoopAny coop, ncclMemoryOrder order,
                                       ncclGinFenceLevel fence) {
  ncclLsaBarrierSessionSync(&session->inner, coop, order);
  ncclGinBarrierSessionSync(&session->outer, coop, order, fence);
}
