//! Counting each thread's allocations.
//!
//! ```
//! use ringlab_testkit::allocations;
//!
//! #[global_allocator]
//! static ALLOCATOR: allocations::Counting = allocations::Counting;
//!
//! let before = allocations::count();
//! std::hint::black_box(Box::new(1));
//! assert_eq!(allocations::count(), before + 1);
//! ```

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;

thread_local!(static COUNT: Cell<usize> = const { Cell::new(0) });
thread_local!(static BYTES: Cell<isize> = const { Cell::new(0) });

/// How often this thread has allocated or grown something, if [`Counting`] is the global allocator.
pub fn count() -> usize {
    COUNT.get()
}

/// How many more bytes this thread has allocated than it has freed, if [`Counting`] is the global allocator.
pub fn held_bytes() -> isize {
    BYTES.get()
}

fn note(layout: Layout) {
    COUNT.set(COUNT.get() + 1);
    BYTES.set(BYTES.get().wrapping_add_unsigned(layout.size()));
}

/// The system's allocator, with a count.
pub struct Counting;

// SAFETY: every call goes to the system's allocator unchanged. The default `realloc` calls `alloc`.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        note(layout);
        // SAFETY: the caller makes the same promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        note(layout);
        // SAFETY: the caller makes the same promise.
        unsafe { System.alloc_zeroed(layout) }
    }

    unsafe fn dealloc(&self, address: *mut u8, layout: Layout) {
        BYTES.set(BYTES.get().wrapping_sub_unsigned(layout.size()));
        // SAFETY: the caller makes the same promise.
        unsafe { System.dealloc(address, layout) }
    }
}
