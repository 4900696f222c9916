//! The host's side of the device library: the memory behind an `ncclDevComm`, laid out as `ringlab_device.h` says.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ringlab_base::{Error, ErrorKind, Result, task};

use crate::share::{self, Key, PeerMapping};
use crate::{DeviceAddress, DeviceMemory, Gpu, OwnedStream, PinnedMemory, Placement, ProcessResources};

const WORD_BYTES: usize = size_of::<u64>();
/// `ncclWindow_vidmem`.
const HEADER_WORDS: usize = 3;

/// What a program's kernels need. All ranks ask for the same.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Needs {
    /// The size of each rank's window.
    pub window_bytes: usize,
    /// Barriers among ranks that can reach each other's windows.
    pub local_barriers: usize,
    /// Barriers whose signals the progress thread carries.
    pub network_barriers: usize,
}

/// `ncclDevComm`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[non_exhaustive]
#[allow(missing_docs, reason = "ringlab_device.h describes the fields")]
pub struct Descriptor {
    pub rank: u32,
    pub ranks: u32,
    pub local_rank: u32,
    pub local_ranks: u32,
    pub window: DeviceAddress,
    pub local_counters: DeviceAddress,
    pub inbox_offset: u64,
    pub network_counters: DeviceAddress,
    pub abort_flag: DeviceAddress,
}

/// The words that kernels share with the progress thread: the abort flag, and then a pair of counters for each barrier
/// and rank. No method calls the GPU runtime.
pub struct BarrierSignals {
    memory: PinnedMemory,
    needs: Needs,
    ranks: usize,
}

impl BarrierSignals {
    /// How often each network barrier has signalled a peer.
    pub fn signals_for(&self, peer: usize) -> impl Iterator<Item = u64> {
        self.counters(peer).skip(self.needs.local_barriers).map(|[sent, _]| sent.load(Ordering::Acquire))
    }

    /// Shows kernels how often each network barrier of a peer has signalled this rank.
    pub fn deliver(&self, peer: usize, signals: &[u64]) {
        for ([_, seen], &count) in self.counters(peer).skip(self.needs.local_barriers).zip(signals) {
            seen.store(count, Ordering::Release);
        }
    }

    /// Whether a barrier of either kind waits for a peer.
    pub fn awaits(&self, peer: usize) -> bool {
        self.counters(peer).any(|[sent, seen]| sent.load(Ordering::Acquire) > seen.load(Ordering::Acquire))
    }

    /// How many signals have come, over all barriers and ranks.
    pub fn progress(&self) -> u64 {
        (0..self.ranks).flat_map(|peer| self.counters(peer)).map(|[_, seen]| seen.load(Ordering::Acquire)).sum()
    }

    /// Ends every wait of every kernel, now and later.
    pub fn release(&self) {
        self.words()[0].store(1, Ordering::Release);
    }

    fn counters(&self, peer: usize) -> impl Iterator<Item = &[AtomicU64; 2]> {
        self.words()[1..].as_chunks().0.iter().skip(peer).step_by(self.ranks)
    }

    fn words(&self) -> &[AtomicU64] {
        let bytes = self.memory.bytes();
        // SAFETY: the memory is aligned, was zeroed, lives as long as `self`, and is only touched in whole words.
        unsafe { std::slice::from_raw_parts(bytes.cast().as_ptr(), bytes.len() / WORD_BYTES) }
    }
}

/// A rank's device memory for kernels: the program's bytes, the inboxes of the local barriers, the window's header, and
/// its table of where each local rank's copy lies.
pub struct Window {
    gpu: Gpu,
    memory: Arc<DeviceMemory>,
    peers: Vec<PeerMapping>,
    stream: OwnedStream,
    descriptor: Descriptor,
    /// The signals are dropped last, because freeing the other fields waits for the kernels that use the signals.
    signals: Arc<BarrierSignals>,
}

impl Window {
    /// Makes zeroed memory for `rank` of `ranks`, of which each run of `local_ranks` can reach each other.
    pub async fn new(gpu: &Gpu, needs: Needs, [rank, ranks, local_ranks]: [usize; 3]) -> Result<Self> {
        let counters_bytes = |barriers: usize| barriers * ranks * 2 * WORD_BYTES;
        let memory = gpu.allocate_pinned(WORD_BYTES + counters_bytes(needs.local_barriers + needs.network_barriers))?;
        // SAFETY: nothing else knows of the memory yet.
        unsafe { memory.bytes().cast::<u8>().write_bytes(0, memory.bytes().len()) };
        let (abort_flag, signals) = (memory.address(), Arc::new(BarrierSignals { memory, needs, ranks }));

        let inbox_offset = needs.window_bytes.next_multiple_of(WORD_BYTES);
        let header_offset = inbox_offset + needs.local_barriers * local_ranks * WORD_BYTES;
        let memory = gpu.allocate(header_offset + (HEADER_WORDS + local_ranks) * WORD_BYTES, Placement::Ordinary)?;
        let descriptor = Descriptor {
            rank: rank as u32,
            ranks: ranks as u32,
            local_rank: (rank % local_ranks) as u32,
            local_ranks: local_ranks as u32,
            window: memory.address() + header_offset,
            local_counters: abort_flag + WORD_BYTES,
            inbox_offset: inbox_offset as u64,
            network_counters: abort_flag + WORD_BYTES + counters_bytes(needs.local_barriers),
            abort_flag,
        };
        let stream = gpu.create_stream()?;
        // SAFETY: the range is the allocation, and freeing that waits for the stream.
        unsafe { gpu.runtime().fill(stream.stream(), memory.address(), 0, memory.size_bytes()) }?;
        let window =
            Self { gpu: gpu.clone(), memory: Arc::new(memory), peers: Vec::new(), stream, descriptor, signals };
        window.wait_until_idle().await.map(|()| window)
    }

    /// Returns the key with which the local ranks map this window.
    pub fn expose(&self, resources: &ProcessResources) -> Result<Key> {
        share::expose(&self.gpu, resources, &self.memory)
    }

    /// Maps the windows of the local ranks, including this rank's, and tells kernels where they are.
    pub async fn join(&mut self, resources: &ProcessResources, keys: &[Key]) -> Result<()> {
        let Descriptor { rank, local_rank, window, .. } = self.descriptor;
        for (peer, &key) in (rank - local_rank..).zip(keys) {
            let beyond =
                || Error::new(ErrorKind::Device, format_args!("the GPU memory of rank {peer} cannot be mapped"));
            self.peers.push(share::map_peer(&self.gpu, resources, key).ok_or_else(beyond)?);
        }
        let header: [u64; HEADER_WORDS] = [0, (window + HEADER_WORDS * WORD_BYTES).0, local_rank.into()];
        let words = header.into_iter().chain(self.peers.iter().map(|(address, _)| address.0));
        let bytes: Vec<u8> = words.flat_map(u64::to_le_bytes).collect();
        let staging = self.gpu.allocate_pinned(bytes.len())?;
        // SAFETY: nothing else knows of the pinned memory, the window has room for this, and freeing waits for the
        // stream.
        unsafe {
            staging.bytes().as_mut().copy_from_slice(&bytes);
            self.gpu.runtime().copy(self.stream.stream(), window, staging.address(), bytes.len())?;
        }
        self.wait_until_idle().await
    }

    /// The descriptor that kernels are given.
    pub fn descriptor(&self) -> Descriptor {
        self.descriptor
    }

    /// The barrier signals, which the progress thread serves.
    pub fn signals(&self) -> &Arc<BarrierSignals> {
        &self.signals
    }

    async fn wait_until_idle(&self) -> Result<()> {
        while !self.stream.is_idle()? {
            task::pause().await;
        }
        Ok(())
    }
}

/// Releases the barriers, because kernels that still wait would keep the memory from being freed.
impl Drop for Window {
    fn drop(&mut self) {
        self.signals.release();
    }
}
