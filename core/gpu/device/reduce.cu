// The reduction kernels, one for each type, for CUDA and HIP. `src/kernel.rs` states what they do.
// After a change here or in the headers, run scripts/device-code.
#include "intrinsics.h"

#include "arithmetic.h"

struct Arguments {
  u64 received, local, store, send, count, scalar;
  Op op;
  u32 flags;
  u64 ranks, guard;
};

enum : u32 { PRE_OP = 1, POST_OP = 2, THREAD_BYTES = 16 };
static constexpr u64 RELEASED = 1ull << 62;

// What one thread moves at a time.
struct alignas(THREAD_BYTES) Vector {
  u64 low, high;
};

// The value of the first `elements` elements that are packed in these two words.
template <class Type>
INLINE u64 evaluate(const Arguments& a, u64 received, u64 local, u32 elements) {
  typedef typename Type::Bits Bits;
  u64 packed = 0;
#pragma nounroll
  for (u32 shift = 0; shift < elements * 8 * sizeof(Bits); shift += 8 * sizeof(Bits)) {
    Bits value = (a.local ? local : received) >> shift;
    if (a.local && a.flags & PRE_OP) value = Type::combine(PROD, value, a.scalar);
    if (a.local && a.received) value = Type::combine(a.op, received >> shift, value);
    if (a.flags & POST_OP) value = Type::divide(value, a.ranks);
    packed |= (u64)value << shift;
  }
  return packed;
}

template <class Unit>
INLINE Unit load(u64 address, u64 index) {
  return address ? ((const Unit*)address)[index] : Unit();
}

template <class Unit>
INLINE void deliver(const Arguments& a, u64 index, Unit value) {
  if (a.store) ((Unit*)a.store)[index] = value;
  if (a.send) ((Unit*)a.send)[index] = value;
}

INLINE bool is_called_off(u64 guard) {
  SHARED u64 word;
  if (gpu::thread_x() == 0) word = *(volatile const u64*)guard;
  gpu::sync_block();
  return word >= RELEASED;
}

template <class Type>
INLINE void reduce(const Arguments& a) {
  typedef typename Type::Bits Bits;
  const u32 in_word = sizeof(u64) / sizeof(Bits), in_vector = THREAD_BYTES / sizeof(Bits);
  if (a.guard && is_called_off(a.guard)) return;
  u64 first = (u64)gpu::block_x() * gpu::threads_x() + gpu::thread_x(), stride = (u64)gpu::blocks_x() * gpu::threads_x();
  u64 vectors = (a.received | a.local | a.store | a.send) % THREAD_BYTES ? 0 : a.count / in_vector;
  bool only_moves = !(a.received && a.local) && !a.flags;
  for (u64 index = first; index < vectors; index += stride) {
    Vector received = load<Vector>(a.received, index), local = load<Vector>(a.local, index);
    Vector value = {received.low | local.low, received.high | local.high};
    if (!only_moves) {
      value = {evaluate<Type>(a, received.low, local.low, in_word), evaluate<Type>(a, received.high, local.high, in_word)};
    }
    deliver(a, index, value);
  }
  for (u64 index = vectors * in_vector + first; index < a.count; index += stride) {
    deliver<Bits>(a, index, evaluate<Type>(a, load<Bits>(a.received, index), load<Bits>(a.local, index), 1));
  }
}

#define DEFINE_KERNEL(name, ...) \
  KERNEL void ringlab_reduce_##name(Arguments arguments) { reduce<__VA_ARGS__>(arguments); }
FOR_EACH_TYPE(DEFINE_KERNEL)
