//! Memory for when there is none.
//!
//! Rust ends the process when an ordinary allocation fails, where NCCL's callers expect `ncclSystemError`. Large buffers
//! are allocated in a way that can fail. The small ones fall back on this reserve, which lets the calls that are under
//! way end, and no new work starts until the system has memory again.

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::UnsafeCell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};

use ringlab_comm::{Error, Result};

const RESERVE_BYTES: usize = 4 << 20;
/// Blocks are powers of two up to this, and are aligned to their size or to a page.
const BLOCK_BYTES_MAX: usize = 256 << 10;
const PAGE_BYTES: usize = 4096;

#[repr(align(4096))]
struct Reserve(UnsafeCell<[u8; RESERVE_BYTES]>);

// SAFETY: a block belongs to one allocation at a time, and a free one is touched only under the lock.
unsafe impl Sync for Reserve {}

struct Blocks {
    /// Where the bytes start that have never been used.
    untouched: usize,
    /// For each size, the offset of a free block, which holds that of the next.
    free: [Option<usize>; BLOCK_BYTES_MAX.ilog2() as usize + 1],
}

static RESERVE: Reserve = Reserve(UnsafeCell::new([0; _]));
/// The standard library's lock never allocates.
static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks { untouched: 0, free: [None; _] });
static IS_SHORT: AtomicBool = AtomicBool::new(false);

/// Fails from the first use of the reserve until the system has memory again.
#[inline]
pub(crate) fn check() -> Result<()> {
    if IS_SHORT.load(Ordering::Relaxed) { try_again() } else { Ok(()) }
}

#[cold]
fn try_again() -> Result<()> {
    let mut probe = Vec::<u8>::new();
    probe.try_reserve_exact(RESERVE_BYTES).map_err(|_| Error::system("starting new work", "out of memory"))?;
    std::hint::black_box(probe);
    IS_SHORT.store(false, Ordering::Relaxed);
    Ok(())
}

fn blocks() -> MutexGuard<'static, Blocks> {
    BLOCKS.lock().unwrap_or_else(PoisonError::into_inner)
}

fn block_bytes(layout: Layout) -> usize {
    layout.size().max(layout.align()).max(size_of::<Option<usize>>()).next_power_of_two()
}

fn at(offset: usize) -> *mut u8 {
    RESERVE.0.get().cast::<u8>().wrapping_add(offset)
}

#[cold]
fn take(layout: Layout) -> Option<*mut u8> {
    let bytes = Some(block_bytes(layout)).filter(|&bytes| bytes <= BLOCK_BYTES_MAX && layout.align() <= PAGE_BYTES)?;
    IS_SHORT.store(true, Ordering::Relaxed);
    let (mut blocks, class) = (blocks(), bytes.ilog2() as usize);
    if let Some(offset) = blocks.free[class] {
        // SAFETY: `dealloc` left the next offset there.
        blocks.free[class] = unsafe { at(offset).cast::<Option<usize>>().read() };
        return Some(at(offset));
    }
    let offset = blocks.untouched.next_multiple_of(bytes.min(PAGE_BYTES));
    blocks.untouched = Some(offset + bytes).filter(|&end| end <= RESERVE_BYTES)?;
    Some(at(offset))
}

struct WithReserve;

#[global_allocator]
static ALLOCATOR: WithReserve = WithReserve;

// SAFETY: a block is as large and as aligned as its layout asks, and goes back to where its address says that it is from.
unsafe impl GlobalAlloc for WithReserve {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: the contracts are the same.
        let memory = unsafe { System.alloc(layout) };
        if memory.is_null() { take(layout).unwrap_or_default() } else { memory }
    }

    #[inline]
    unsafe fn dealloc(&self, memory: *mut u8, layout: Layout) {
        let offset = memory.addr().wrapping_sub(at(0).addr());
        if offset >= RESERVE_BYTES {
            // SAFETY: it is not the reserve's, so it is the system's.
            return unsafe { System.dealloc(memory, layout) };
        }
        let mut blocks = blocks();
        let next = blocks.free[block_bytes(layout).ilog2() as usize].replace(offset);
        // SAFETY: the block is ours again, and has the room and the alignment.
        unsafe { memory.cast::<Option<usize>>().write(next) };
    }
}
