version: 1
equivalent:
  - file: "core/fifo/src/memory.rs"
    mutant: "replace <impl Memory for Region>::prefetch with ()"
    line: "use std::arch::x86_64::{_MM_HINT_T0, _mm_prefetch};"
    reason: A prefetch alters only speed.
  - file: "core/fifo/src/stores.rs"
    mutant: "delete match arm Self::Streaming in Stores::copy"
    line: "#[cfg(target_arch = \"x86_64\")]"
    reason: Both kinds of store leave the same bytes, and differ only in speed.
  - file: "core/fifo/src/wire.rs"
    mutant: "replace keep_scalar with ()"
    line: "compiler_fence(Ordering::SeqCst);"
    reason: It emits no instruction, and only keeps the compiler from vectorising a loop.
