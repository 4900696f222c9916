// Stands in for intrinsics.h: the host runs a kernel as the threads of a small grid, one after another.
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;

#define INLINE inline
#define KERNEL extern "C"
#define SHARED static

extern "C" {
u32 grid_thread;
}

namespace gpu {
INLINE u32 threads_x() { return 3; }
INLINE u32 blocks_x() { return 2; }
INLINE u32 thread_x() { return grid_thread % threads_x(); }
INLINE u32 block_x() { return grid_thread / threads_x(); }
INLINE void sync_block() {}
}
