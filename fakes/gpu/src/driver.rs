//! Device memory for real processes, which have a lab each and must yet share the GPUs.

use std::fs::File;
use std::os::fd::RawFd;
use std::sync::Arc;

use crate::FakeGpu;

/// A piece of device memory, as a sparse file that any process of the machine can map.
pub struct Backing {
    /// The file, which is as long as the memory.
    pub file: File,
    /// Its name on the machine.
    pub key: u64,
    /// The GPU that holds it.
    pub gpu: usize,
}

/// A process that holds memory on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// Its process id.
    pub id: u32,
    /// The name of its program.
    pub name: String,
    /// How much it holds.
    pub bytes: u64,
}

/// What the kernel's driver does for the processes of a machine. Without one, they all live in one lab.
pub trait Driver: Send + Sync {
    /// New memory, unless the GPU is too full. It is in use until [`Driver::release`].
    fn allocate(&self, gpu: usize, bytes: usize) -> Option<Backing>;
    /// Gives back memory of this process.
    fn release(&self, key: u64, bytes: usize);
    /// Memory that has not been released.
    fn open(&self, key: u64) -> Option<Backing>;
    /// The memory behind a descriptor that some process got from [`Driver::open`]. The descriptor stays the caller's.
    fn adopt(&self, descriptor: RawFd) -> Option<Backing>;
    /// Whether this process allocated it.
    fn is_own(&self, key: u64) -> bool;
    /// The live processes that hold memory on a GPU.
    fn users(&self, gpu: usize) -> Vec<User>;
}

/// Releases memory when it is dropped.
pub(crate) struct Lease {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) key: u64,
    pub(crate) bytes: usize,
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.driver.release(self.key, self.bytes);
    }
}

impl FakeGpu {
    /// Makes the lab take its device memory from `driver`, for good. Only the first call counts.
    pub fn share_through(&self, driver: Arc<dyn Driver>) {
        self.world.driver.get_or_init(|| driver);
    }

    /// The processes that hold memory on a GPU. Those of a lab are known by their ranks.
    pub fn users(&self, gpu: usize) -> Vec<User> {
        if let Some(driver) = self.world.driver.get() {
            return driver.users(gpu);
        }
        let mut held = std::collections::BTreeMap::new();
        self.live_blocks_on(gpu).for_each(|block| *held.entry(block.rank).or_default() += block.footprint());
        held.into_iter().map(|(rank, bytes)| User { id: rank as u32, name: format!("rank {rank}"), bytes }).collect()
    }
}
