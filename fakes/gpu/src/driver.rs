//! Device memory for real processes, which each have their own lab but must share the GPUs.

use std::fs::File;
use std::os::fd::RawFd;
use std::sync::Arc;

use crate::FakeGpu;

/// A piece of device memory, as a sparse file that any process of the machine can map.
pub struct Backing {
    /// The file, which is as long as the memory.
    pub file: File,
    /// The key that identifies the memory to every process of the machine.
    pub key: u64,
    /// The GPU that holds the memory.
    pub gpu: usize,
}

/// A process that holds memory on a GPU.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct User {
    /// Its process id.
    pub id: u32,
    /// The name of its program.
    pub name: String,
    /// How many bytes the process holds on the GPU.
    pub bytes: u64,
}

/// The services of the kernel driver that real processes share. Without a driver, all processes live in one lab.
pub trait Driver: Send + Sync {
    /// Allocates memory, unless the GPU is too full. The memory stays in use until [`Driver::release`].
    fn allocate(&self, gpu: usize, bytes: usize) -> Option<Backing>;
    /// Gives back memory of this process.
    fn release(&self, key: u64, bytes: usize);
    /// Opens the memory with this key, unless it has been released.
    fn open(&self, key: u64) -> Option<Backing>;
    /// The memory behind a descriptor that some process got from [`Driver::open`]. The descriptor stays the caller's.
    fn adopt(&self, descriptor: RawFd) -> Option<Backing>;
    /// Whether this process allocated the memory with this key.
    fn is_own(&self, key: u64) -> bool;
    /// The live processes that hold memory on a GPU.
    fn users(&self, gpu: usize) -> Vec<User>;
}

/// An allocation from a [`Driver`], which is released when this value is dropped.
pub(crate) struct DriverAllocation {
    pub(crate) driver: Arc<dyn Driver>,
    pub(crate) key: u64,
    pub(crate) bytes: usize,
}

impl Drop for DriverAllocation {
    fn drop(&mut self) {
        self.driver.release(self.key, self.bytes);
    }
}

impl FakeGpu {
    /// Makes the lab take all further device memory from `driver`. Only the first call has an effect.
    pub fn share_through(&self, driver: Arc<dyn Driver>) {
        self.shared.driver.get_or_init(|| driver);
    }

    /// The processes that hold memory on a GPU. Simulated processes use their rank as their id.
    pub fn users(&self, gpu: usize) -> Vec<User> {
        if let Some(driver) = self.shared.driver.get() {
            return driver.users(gpu);
        }
        let mut held = std::collections::BTreeMap::new();
        self.live_blocks_on(gpu).for_each(|block| *held.entry(block.rank).or_default() += block.footprint());
        held.into_iter().map(|(rank, bytes)| User { id: rank as u32, name: format!("rank {rank}"), bytes }).collect()
    }
}
