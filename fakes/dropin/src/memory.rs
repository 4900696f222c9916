//! Device memory that the processes of a run share, and the usage figures that amd_smi and sysfs show.
//!
//! A process that allocates becomes an *owner*. Each owner has a folder with a sparse file per allocation, and a usage
//! file named `account` with the owner's process id, name and bytes on each GPU. The owner locks the usage file and
//! keeps it mapped, with no descriptor that the program could close. The lock lasts as long as the mapping, so a
//! process that can take the lock knows that the owner is dead.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use memmap2::{Advice, MmapMut};
use ringlab_fake_gpu::{Backing, Driver, PAGE_BYTES, User};
use ringlab_fake_machine::Machine;
use ringlab_fake_machine::description::GPUS_MAX;

use crate::Folder;

/// The size of a usage file's header, which has the process id and the name. One word for each GPU follows.
const HEAD_BYTES: usize = 64;
const WORD: usize = size_of::<u64>();

/// Identifies an allocation by its GPU (8 bits), its owner (24 bits) and a serial number (32 bits).
#[derive(Clone, Copy)]
struct Key(u64);

const _: () = assert!(GPUS_MAX <= 1 << 8);

impl Key {
    fn gpu(self) -> usize {
        (self.0 >> 56) as usize
    }

    fn owner(self) -> u32 {
        (self.0 >> 32) as u32 & 0xff_ffff
    }

    fn path(self, folder: &Folder) -> PathBuf {
        folder.memory().join(self.owner().to_string()).join(self.0.to_string())
    }
}

/// This process's access to the shared device memory.
pub(crate) struct Memory {
    folder: Folder,
    owner: Mutex<Option<Owner>>,
}

struct Owner {
    process: u32,
    number: u32,
    allocations: u32,
    usage: MmapMut,
}

/// The contents of an owner's usage file.
struct Usage(Vec<u8>);

impl Usage {
    /// Reads an owner's usage file, and also returns whether the owner is alive.
    fn read(owner: &Path) -> Option<(Self, bool)> {
        let (mut file, mut bytes) = (File::open(owner.join("account")).ok()?, Vec::new());
        file.read_to_end(&mut bytes).ok()?;
        Some((Self(bytes), file.try_lock_shared().is_err()))
    }

    fn word(&self, offset: usize) -> u64 {
        self.0.get(offset..).and_then(|rest| rest.first_chunk()).map_or(0, |&bytes| u64::from_ne_bytes(bytes))
    }

    fn bytes_on(&self, gpu: usize) -> u64 {
        self.word(HEAD_BYTES + gpu * WORD)
    }

    fn user_of(&self, gpu: usize) -> User {
        let name = String::from_utf8_lossy(&self.0[WORD..HEAD_BYTES]).trim_end_matches(['\0', '\n']).to_owned();
        User { id: self.word(0) as u32, name, bytes: self.bytes_on(gpu) }
    }
}

fn owners(folder: &Folder) -> impl Iterator<Item = PathBuf> + use<> {
    folder.memory().read_dir().into_iter().flatten().flatten().map(|entry| entry.path())
}

fn live_usages(folder: &Folder) -> Vec<Usage> {
    let usages = owners(folder).filter_map(|owner| Usage::read(&owner));
    usages.filter_map(|(usage, is_alive)| is_alive.then_some(usage)).collect()
}

/// Runs `body` under a lock that keeps other processes from changing usage files. The lock is freed if its process
/// dies.
fn exclusively<T>(folder: &Folder, body: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let lock = File::open(folder.memory())?;
    while let Err(error) = lock.lock() {
        if error.kind() != io::ErrorKind::Interrupted {
            return Err(error);
        }
    }
    let result = body();
    // Closing the file would not unlock it, because a child that was forked meanwhile has the descriptor too.
    lock.unlock().and(result)
}

/// Rewrites a number in sysfs. The write is in place, for monitors that keep the file open. The text is padded before
/// the file is truncated, so that no reader sees digits of the old number.
fn rewrite(path: &Path, number: u64) -> io::Result<()> {
    let (file, text) = (File::options().write(true).create(true).truncate(false).open(path)?, format!("{number}\n"));
    file.write_all_at(format!("{text:\n<0$}", file.metadata()?.len() as usize).as_bytes(), 0)?;
    file.set_len(text.len() as u64)
}

/// Shows in sysfs what is in use on a GPU's package.
fn publish(folder: &Folder, gpu: usize) -> io::Result<()> {
    let machine = folder.machine();
    if machine.wsl2 {
        return Ok(());
    }
    let (address, usages) = (machine.gpus[gpu].bus_address(), live_usages(folder));
    let parts = (0..machine.gpus.len()).filter(|&part| machine.gpus[part].bus_address() == address);
    let used = parts.flat_map(|part| usages.iter().map(move |usage| usage.bytes_on(part))).sum();
    let device = folder.root().join(format!("sys/bus/pci/devices/{address}"));
    ["mem_info_vram_used", "mem_info_vis_vram_used"].iter().try_for_each(|name| rewrite(&device.join(name), used))
}

/// Where KFD describes a process.
fn kfd_folder(folder: &Folder, process: u32) -> PathBuf {
    folder.root().join(format!("sys/devices/virtual/kfd/kfd/proc/{process}"))
}

/// Creates a process's files in KFD for every GPU, used or not, because older rocm-smi reads them all.
fn list_in_kfd(own: &Path, gpus: usize) -> io::Result<()> {
    for id in (0..gpus).map(Machine::kfd_id) {
        fs::create_dir_all(own.join(format!("stats_{id}")))?;
        let names = [format!("vram_{id}"), format!("sdma_{id}"), format!("stats_{id}/cu_occupancy")];
        names.iter().try_for_each(|name| rewrite(&own.join(name), 0))?;
    }
    rewrite(&own.join("pasid"), 0)
}

/// Frees what dead processes held.
pub(crate) fn reap(folder: &Folder) -> io::Result<()> {
    let is_dead = |owner: &PathBuf| Usage::read(owner).is_none_or(|(_, is_alive)| !is_alive);
    if !owners(folder).any(|owner| is_dead(&owner)) {
        return Ok(());
    }
    exclusively(folder, || {
        owners(folder).filter(is_dead).try_for_each(|owner| {
            let (usage, _) = Usage::read(&owner).unwrap_or((Usage(Vec::new()), false));
            let process = usage.word(0) as u32;
            // After an exec, a live owner has the same process id as the dead owner, and still needs the KFD folder.
            if live_usages(folder).iter().all(|live| live.word(0) as u32 != process) {
                // The folder does not exist under WSL2.
                let _ = fs::remove_dir_all(kfd_folder(folder, process));
            }
            let mut used = (0..folder.machine().gpus.len()).filter(|&gpu| usage.bytes_on(gpu) > 0);
            used.try_for_each(|gpu| publish(folder, gpu)).and(fs::remove_dir_all(owner))
        })
    })
}

impl Owner {
    /// Registers this process as an owner. The caller must be inside [`exclusively`].
    fn register(folder: &Folder) -> io::Result<Self> {
        let process = std::process::id();
        // The number comes from the clock, so that a stale IPC handle does not match a new owner.
        let mut number = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as u32 & 0xff_ffff;
        while folder.memory().join(number.to_string()).exists() {
            number = (number + 1) & 0xff_ffff;
        }
        let home = folder.memory().join(number.to_string());
        let file = fs::create_dir(&home).and_then(|()| File::create_new(home.join("account")))?;
        let name = fs::read("/proc/self/comm").unwrap_or_default();
        file.write_all_at(
            &[&u64::from(process).to_ne_bytes(), &name[..name.len().min(HEAD_BYTES - WORD)]].concat(),
            0,
        )?;
        file.set_len((HEAD_BYTES + folder.machine().gpus.len() * WORD) as u64)?;
        file.lock()?;
        // SAFETY: only this process writes the file, and others read it through descriptors.
        let usage = unsafe { MmapMut::map_mut(&file) }?;
        usage.advise(Advice::DontFork)?;
        Ok(Self { process, number, allocations: 0, usage })
    }

    /// Updates the usage file, which cannot fail, and then sysfs. It also adds a KFD queue, because tools find a
    /// process's GPUs by its queues.
    fn update_usage(&mut self, folder: &Folder, gpu: usize, change: impl FnOnce(u64) -> u64) -> io::Result<()> {
        let word = &mut self.usage[HEAD_BYTES..].as_chunks_mut::<WORD>().0[gpu];
        let bytes = change(u64::from_ne_bytes(*word));
        *word = bytes.to_ne_bytes();
        if folder.machine().wsl2 {
            return Ok(());
        }
        let (own, id) = (kfd_folder(folder, self.process), Machine::kfd_id(gpu));
        if !own.exists() {
            list_in_kfd(&own, folder.machine().gpus.len())?;
        }
        let queue = own.join(format!("queues/{gpu}"));
        if !queue.exists() {
            fs::create_dir_all(&queue).and_then(|()| rewrite(&queue.join("gpuid"), id as u64))?;
        }
        rewrite(&own.join(format!("vram_{id}")), bytes).and(publish(folder, gpu))
    }
}

fn footprint(bytes: usize) -> u64 {
    bytes.checked_next_multiple_of(PAGE_BYTES).map_or(u64::MAX, |bytes| bytes as u64)
}

impl Memory {
    pub(crate) fn new(folder: &Folder) -> Self {
        Self { folder: folder.clone(), owner: Mutex::default() }
    }

    /// Frees all of this process's memory, so that sysfs is up to date when the parent learns that the process has
    /// ended.
    pub(crate) fn on_exit(&self) {
        if self.owner().take().is_some() {
            // If this fails, the launcher frees the memory later.
            let _ = reap(&self.folder);
        }
    }

    fn owner(&self) -> MutexGuard<'_, Option<Owner>> {
        let mut owner = self.owner.lock().unwrap_or_else(PoisonError::into_inner);
        // A forked child does not have its parent's mapping, and so must not unmap it.
        std::mem::forget(owner.take_if(|owner| owner.process != std::process::id()));
        owner
    }

    fn allocate_locked(&self, owner: &mut Option<Owner>, gpu: usize, bytes: usize) -> io::Result<Backing> {
        let used: u64 = live_usages(&self.folder).iter().map(|usage| usage.bytes_on(gpu)).sum();
        if footprint(bytes) > footprint(self.folder.machine().gpus[gpu].memory as usize).saturating_sub(used) {
            return Err(io::ErrorKind::OutOfMemory.into());
        }
        let owner = match owner {
            Some(owner) => owner,
            None => owner.insert(Owner::register(&self.folder)?),
        };
        owner.allocations = owner.allocations.wrapping_add(1);
        let key = Key((gpu as u64) << 56 | u64::from(owner.number) << 32 | u64::from(owner.allocations));
        let file = File::create_new(key.path(&self.folder))?;
        file.set_len(bytes as u64)?;
        // The allocation has succeeded even if sysfs cannot be updated.
        let _ = owner.update_usage(&self.folder, gpu, |held| held + footprint(bytes));
        Ok(Backing { file, key: key.0, gpu })
    }
}

impl Driver for Memory {
    fn allocate(&self, gpu: usize, bytes: usize) -> Option<Backing> {
        let mut owner = self.owner();
        exclusively(&self.folder, || self.allocate_locked(&mut owner, gpu, bytes)).ok()
    }

    fn release(&self, key: u64, bytes: usize) {
        let (key, mut owner) = (Key(key), self.owner());
        if let Some(owner) = owner.as_mut().filter(|owner| owner.number == key.owner()) {
            // Whatever fails here is put right when the process ends.
            let _ = exclusively(&self.folder, || {
                let removed = fs::remove_file(key.path(&self.folder));
                owner.update_usage(&self.folder, key.gpu(), |held| held - footprint(bytes)).and(removed)
            });
        }
    }

    fn open(&self, key: u64) -> Option<Backing> {
        let file = File::options().read(true).write(true).open(Key(key).path(&self.folder)).ok()?;
        Some(Backing { file, key, gpu: Key(key).gpu() })
    }

    fn adopt(&self, descriptor: RawFd) -> Option<Backing> {
        let link = PathBuf::from(format!("/proc/self/fd/{descriptor}"));
        let path = link.read_link().ok()?;
        let key = path.file_name()?.to_str()?.trim_end_matches(" (deleted)").parse().ok()?;
        let (gpu, file) = (Key(key).gpu(), File::options().read(true).write(true).open(link).ok()?);
        let is_memory = path.parent()?.ends_with(format!("memory/{}", Key(key).owner()));
        (is_memory && gpu < self.folder.machine().gpus.len()).then_some(Backing { file, key, gpu })
    }

    fn is_own(&self, key: u64) -> bool {
        self.owner().as_ref().is_some_and(|owner| owner.number == Key(key).owner())
    }

    fn users(&self, gpu: usize) -> Vec<User> {
        let usages = live_usages(&self.folder).into_iter().filter(|usage| usage.bytes_on(gpu) > 0);
        let mut users: Vec<_> = usages.map(|usage| usage.user_of(gpu)).collect();
        users.sort_by_key(|user| user.id);
        users
    }
}
