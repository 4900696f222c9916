//! The register that flushes a GPU's host data path (HDP). The fake runtime hands it out, and the fake NICs watch it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicU32, AtomicU64};

use parking_lot::Mutex;

use crate::Process;

/// One process's mapping of one GPU's HDP flush register. It lives as long as the lab.
#[derive(Default)]
pub struct HdpRegister {
    word: AtomicU32,
    flushes: AtomicU64,
}

/// The registers, by rank and GPU.
#[derive(Default)]
struct Registers(Mutex<BTreeMap<(usize, usize), Arc<HdpRegister>>>);

impl HdpRegister {
    /// The register of the machine's GPU of this number.
    pub fn of<M>(process: &Process<M>, gpu: usize) -> Arc<Self> {
        process.lab().shared::<Registers>().0.lock().entry((process.rank(), gpu)).or_default().clone()
    }

    /// Where a program writes 1 to flush.
    pub fn as_ptr(&self) -> *mut u32 {
        self.word.as_ptr()
    }

    /// How many flushes have been seen. A flush is a plain store, so all those between two calls count as one.
    pub fn flushes(&self) -> u64 {
        // The count rises before the word is cleared, so that no other thread finds neither.
        if self.word.load(SeqCst) != 0 {
            self.flushes.fetch_add(1, SeqCst);
            self.word.store(0, SeqCst);
        }
        self.flushes.load(SeqCst)
    }
}
