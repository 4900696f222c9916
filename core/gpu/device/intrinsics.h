// What device code needs of a GPU, for AMD's and NVIDIA's alike. It includes no vendor header, so clang alone builds it;
// hipcc and nvcc do too.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#ifdef __NVCC__
#define DEVICE __device__
#define KERNEL extern "C" __global__
#define SHARED __shared__
#else
#define DEVICE __attribute__((device))
#define KERNEL extern "C" __attribute__((global))
#define SHARED __attribute__((shared))
#endif
#define INLINE DEVICE inline __attribute__((always_inline))

namespace gpu {

#ifdef __HIP__

INLINE u32 thread_x() { return __builtin_amdgcn_workitem_id_x(); }
INLINE u32 thread_y() { return __builtin_amdgcn_workitem_id_y(); }
INLINE u32 thread_z() { return __builtin_amdgcn_workitem_id_z(); }
INLINE u32 threads_x() { return __builtin_amdgcn_workgroup_size_x(); }
INLINE u32 threads_y() { return __builtin_amdgcn_workgroup_size_y(); }
INLINE u32 threads_z() { return __builtin_amdgcn_workgroup_size_z(); }
INLINE u32 block_x() { return __builtin_amdgcn_workgroup_id_x(); }
INLINE u32 blocks_x() { return __builtin_amdgcn_grid_size_x() / threads_x(); }
INLINE u32 warp_size() { return __builtin_amdgcn_wavefrontsize(); }
INLINE u32 lane() { return __builtin_amdgcn_mbcnt_hi(~0u, __builtin_amdgcn_mbcnt_lo(~0u, 0)); }
INLINE u32 count_ones(u64 bits) { return __builtin_popcountll(bits); }
// Orders this thread's loads and stores for the host and for other GPUs.
INLINE void fence_system() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, ""); }
INLINE void fence_block() { __builtin_amdgcn_fence(__ATOMIC_SEQ_CST, "workgroup"); }

INLINE void sync_block() {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
  __builtin_amdgcn_s_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

// The lanes of a wavefront run in step, so only memory needs ordering.
INLINE void sync_lanes(u64) {
  __builtin_amdgcn_fence(__ATOMIC_RELEASE, "wavefront");
  __builtin_amdgcn_wave_barrier();
  __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "wavefront");
}

#else

#define SPECIAL_REGISTER(function, name)          \
  INLINE u32 function() {                         \
    u32 value;                                    \
    asm("mov.u32 %0, %%" name ";" : "=r"(value)); \
    return value;                                 \
  }
SPECIAL_REGISTER(thread_x, "tid.x")
SPECIAL_REGISTER(thread_y, "tid.y")
SPECIAL_REGISTER(thread_z, "tid.z")
SPECIAL_REGISTER(threads_x, "ntid.x")
SPECIAL_REGISTER(threads_y, "ntid.y")
SPECIAL_REGISTER(threads_z, "ntid.z")
SPECIAL_REGISTER(block_x, "ctaid.x")
SPECIAL_REGISTER(blocks_x, "nctaid.x")
SPECIAL_REGISTER(lane, "laneid")
#undef SPECIAL_REGISTER

INLINE u32 warp_size() { return 32; }

INLINE u32 count_ones(u64 bits) {
  u32 count;
  asm("popc.b64 %0, %1;" : "=r"(count) : "l"(bits));
  return count;
}

INLINE void fence_system() { asm volatile("membar.sys;" ::: "memory"); }
INLINE void fence_block() { asm volatile("membar.cta;" ::: "memory"); }
// `barrier`, unlike `bar`, lets the threads of a warp come at different times.
INLINE void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }
INLINE void sync_lanes(u64 mask) { asm volatile("bar.warp.sync %0;" ::"r"((u32)mask) : "memory"); }

#endif

// A thread's number in its block, whatever the block's shape.
INLINE u32 thread() { return thread_x() + threads_x() * (thread_y() + threads_y() * thread_z()); }
INLINE u32 threads() { return threads_x() * threads_y() * threads_z(); }

}  // namespace gpu
