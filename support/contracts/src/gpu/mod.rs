//! The contract of the GPU runtime seam, for any vendor and for the fake.
//!
//! A check panics if the contract is broken, and gives `Err` with the reason if the device lacks what it needs.

#![allow(clippy::undocumented_unsafe_blocks, reason = "a fixture keeps all its resources until its stream is idle")]

mod graph;
mod kernel;

use ringlab_gpu::kernel::Reduction;
use ringlab_gpu::{
    DeviceAddress, DeviceIndex, DeviceMemory, Exporter, Gpu, GpuRuntime, IpcHandle, OwnedStream, PinnedMemory,
    Placement, Residence, Stream,
};
use ringlab_reduce::{DataType, ReduceOp};

use self::graph::*;
use self::kernel::*;

/// `Ok` if a check ran, or else what the device lacked.
pub type Ran = Result<(), &'static str>;
/// A check.
pub type Check = fn(&Gpu) -> Ran;

macro_rules! named {
    ($($check:ident),* $(,)?) => { &[$((stringify!($check), $check)),*] };
}

/// Calls a macro with the names of [`CHECKS`](crate::gpu::CHECKS), for a suite that makes a test of each.
#[macro_export]
macro_rules! with_gpu_checks {
    ($callback:ident) => {
        $callback! {
            a_device_is_found_again_at_its_pci_address,
            a_device_that_is_not_there_is_an_error,
            every_address_has_a_residence,
            too_much_memory_is_an_error_that_does_not_stick,
            a_stream_runs_its_work_in_order,
            a_stream_waits_for_the_host,
            a_stream_waits_for_another_streams_word,
            a_stream_takes_a_window_of_work_while_it_waits,
            an_event_orders_two_streams,
            the_default_stream_works_too,
            captured_work_runs_at_each_launch_and_not_before,
            a_capture_forbids_allocating_unless_the_thread_is_relaxed,
            a_capture_with_a_loose_branch_makes_no_graph,
            a_launch_waits_for_an_event_and_records_one,
            a_host_node_holds_each_launch_and_goes_with_its_graph,
            the_kernel_matches_the_host_for_every_type_and_operator,
            the_kernel_matches_the_host_on_any_bits,
            the_kernel_takes_any_operands_at_any_alignment,
            a_released_guard_calls_the_kernel_off,
            the_host_reads_and_writes_mapped_memory,
            a_process_cannot_open_its_own_handle,
            device_memory_is_exported_as_a_dmabuf,
        }
    };
}

/// Every check that needs one process, by name. [`lend`] and [`borrow`] are the one that needs two.
pub const CHECKS: &[(&str, Check)] = with_gpu_checks!(named);

const BYTES: usize = 1 << 16;
/// How many commands the executor may enqueue behind a wait that has not ended.
const WINDOW_COMMANDS: u64 = 768;

/// A stream, with device memory and a pinned buffer to fill and read it through.
struct Fixture<'a> {
    runtime: &'a dyn GpuRuntime,
    owned: OwnedStream,
    stream: Stream,
    memory: DeviceMemory,
    pinned: PinnedMemory,
}

impl<'a> Fixture<'a> {
    fn new(gpu: &'a Gpu) -> Self {
        let owned = gpu.create_stream().unwrap();
        let (memory, pinned) = (gpu.allocate(BYTES, Placement::Ordinary).unwrap(), gpu.allocate_pinned(BYTES).unwrap());
        Self { runtime: gpu.runtime(), stream: owned.stream(), owned, memory, pinned }
    }

    fn at(&self, offset: usize) -> DeviceAddress {
        self.memory.address() + offset
    }

    fn upload(&self, to: DeviceAddress, data: &[u8]) {
        unsafe { self.pinned.bytes().as_mut()[..data.len()].copy_from_slice(data) };
        unsafe { self.runtime.copy(self.stream, to, self.pinned.address(), data.len()) }.unwrap();
        self.owned.synchronize().unwrap();
    }

    fn download(&self, from: DeviceAddress, bytes: usize) -> Vec<u8> {
        unsafe { self.runtime.copy(self.stream, self.pinned.address(), from, bytes) }.unwrap();
        self.owned.synchronize().unwrap();
        unsafe { self.pinned.bytes().as_ref()[..bytes].to_vec() }
    }
}

fn need_words(gpu: &Gpu) -> Ran {
    if gpu.info().stream_words { Ok(()) } else { Err("the device's streams cannot wait on words") }
}

fn a_device_is_found_again_at_its_pci_address(gpu: &Gpu) -> Ran {
    let (runtime, info) = (gpu.runtime(), gpu.info());
    assert!(gpu.index().0 < runtime.device_count().unwrap());
    assert!(info.bus_id.parse::<ringlab_base::pci::PciAddress>().is_ok_and(|parsed| parsed.to_string() == info.bus_id));
    assert_eq!(runtime.device_at(&info.bus_id).unwrap(), gpu.index());
    assert!(!info.name.is_empty() && info.memory_bytes >= 1 << 28, "{info:?}");
    assert!(
        ["gfx", "sm_"].iter().any(|start| info.architecture.starts_with(start)) && !info.architecture.contains(':')
    );
    Ok(())
}

fn a_device_that_is_not_there_is_an_error(gpu: &Gpu) -> Ran {
    let (runtime, own) = (gpu.runtime(), gpu.runtime().current_device().unwrap());
    for absent in [runtime.device_count().unwrap(), 1 << 32].map(DeviceIndex) {
        assert!(runtime.device_info(absent).is_err());
        assert!(runtime.allocate(absent, 8, Placement::Ordinary).is_err());
    }
    assert!(runtime.device_at("ffff:ff:1f.7").is_err() && runtime.device_at("no\0address").is_err());
    assert_eq!(runtime.current_device().unwrap(), own);
    Ok(())
}

fn every_address_has_a_residence(gpu: &Gpu) -> Ran {
    let (fixture, runtime, heap) = (Fixture::new(gpu), gpu.runtime(), Box::new(0u64));
    let residence = |address| runtime.residence(address).unwrap();
    assert_eq!([residence(fixture.at(0)), residence(fixture.at(BYTES - 1))], [Residence::Device(gpu.index()); 2]);
    assert_eq!(residence(fixture.pinned.address() + 100), Residence::Pinned);
    assert_eq!([residence(DeviceAddress::of(&*heap)), residence(DeviceAddress::NULL)], [Residence::Host; 2]);
    assert_eq!(runtime.allocation_of(fixture.at(100)).unwrap(), (fixture.at(0), BYTES));
    assert!(runtime.allocation_of(DeviceAddress::of(&*heap)).is_err());
    assert_eq!(fixture.at(0).0 % 256, 0);
    Ok(())
}

fn too_much_memory_is_an_error_that_does_not_stick(gpu: &Gpu) -> Ran {
    let error = gpu.allocate(gpu.info().memory_bytes as usize * 64, Placement::Ordinary).err().expect("it cannot fit");
    assert_eq!(error.kind(), ringlab_base::ErrorKind::Device);
    a_stream_runs_its_work_in_order(gpu)
}

fn a_stream_runs_its_work_in_order(gpu: &Gpu) -> Ran {
    let fixture = Fixture::new(gpu);
    assert!(fixture.owned.is_idle().unwrap() && !unsafe { fixture.runtime.is_capturing(fixture.stream) }.unwrap());
    fixture.upload(fixture.at(0), &[1, 2, 3, 4, 5, 6, 7, 8]);
    unsafe {
        fixture.runtime.copy(fixture.stream, fixture.at(8), fixture.at(1), 3).unwrap();
        fixture.runtime.fill(fixture.stream, fixture.at(2), 0xee, 7).unwrap();
    }
    assert_eq!(fixture.download(fixture.at(0), 11), [1, 2, 0xee, 0xee, 0xee, 0xee, 0xee, 0xee, 0xee, 3, 4]);
    assert!(fixture.owned.is_idle().unwrap());
    Ok(())
}

fn a_stream_waits_for_the_host(gpu: &Gpu) -> Ran {
    need_words(gpu)?;
    let (fixture, go, done) = (Fixture::new(gpu), gpu.allocate_word().unwrap(), gpu.allocate_word().unwrap());
    assert_eq!((go.load(), done.load()), (0, 0));
    // The value needs more than 32 bits, and the host overshoots it, because a wait ends at any value that is at least
    // as large.
    let value = (1 << 40) + 5;
    unsafe {
        fixture.runtime.wait_word(fixture.stream, go.handle(), value).unwrap();
        fixture.runtime.copy(fixture.stream, fixture.at(0), fixture.pinned.address(), 1).unwrap();
        fixture.runtime.write_word(fixture.stream, done.handle(), value).unwrap();
    }
    go.store(value - 1);
    assert!((0..1000).all(|_| !fixture.owned.is_idle().unwrap()) && done.load() == 0);
    unsafe { fixture.pinned.bytes().as_mut()[0] = 42 };
    go.store(1 << 62);
    fixture.owned.synchronize().unwrap();
    assert_eq!((done.load(), fixture.download(fixture.at(0), 1)), (value, vec![42]));
    Ok(())
}

fn a_stream_waits_for_another_streams_word(gpu: &Gpu) -> Ran {
    need_words(gpu)?;
    let (first, second, word) = (Fixture::new(gpu), Fixture::new(gpu), gpu.allocate_word().unwrap());
    unsafe {
        first.runtime.fill(first.stream, first.at(0), 7, BYTES).unwrap();
        first.runtime.write_word(first.stream, word.handle(), 1).unwrap();
        second.runtime.wait_word(second.stream, word.handle(), 1).unwrap();
    }
    assert_eq!(second.download(first.at(BYTES - 2), 2), [7, 7]);
    Ok(())
}

fn a_stream_takes_a_window_of_work_while_it_waits(gpu: &Gpu) -> Ran {
    need_words(gpu)?;
    let (fixture, go, done) = (Fixture::new(gpu), gpu.allocate_word().unwrap(), gpu.allocate_word().unwrap());
    for step in 1..=WINDOW_COMMANDS / 3 {
        unsafe {
            fixture.runtime.wait_word(fixture.stream, go.handle(), step).unwrap();
            fixture.runtime.copy(fixture.stream, fixture.at(0), fixture.at(64), 64).unwrap();
            fixture.runtime.write_word(fixture.stream, done.handle(), step).unwrap();
        }
    }
    assert_eq!(done.load(), 0);
    go.store(WINDOW_COMMANDS);
    fixture.owned.synchronize().unwrap();
    assert_eq!(done.load(), WINDOW_COMMANDS / 3);
    Ok(())
}

fn an_event_orders_two_streams(gpu: &Gpu) -> Ran {
    need_words(gpu)?;
    let (first, second) = (Fixture::new(gpu), Fixture::new(gpu));
    let (event, go) = (gpu.create_event().unwrap(), gpu.allocate_word().unwrap());
    assert!(event.has_happened().unwrap());
    unsafe {
        first.runtime.wait_word(first.stream, go.handle(), 1).unwrap();
        first.runtime.copy(first.stream, first.at(0), first.pinned.address(), 4).unwrap();
        first.runtime.record(first.stream, event.handle()).unwrap();
        second.runtime.wait_event(second.stream, event.handle()).unwrap();
    }
    assert!(!event.has_happened().unwrap() && !second.owned.is_idle().unwrap());
    unsafe { first.pinned.bytes().as_mut()[..4].fill(9) };
    go.store(1);
    assert_eq!(second.download(first.at(0), 4), [9; 4]);
    assert!(event.has_happened().unwrap());
    Ok(())
}

fn the_default_stream_works_too(gpu: &Gpu) -> Ran {
    let (fixture, stream) = (Fixture::new(gpu), Stream { device: gpu.index(), raw: 0 });
    let own = fixture.runtime.current_device().unwrap();
    unsafe {
        assert!(!fixture.runtime.is_capturing(stream).unwrap());
        fixture.runtime.check_device(stream).and(fixture.runtime.check_device(fixture.stream)).unwrap();
        fixture.runtime.fill(stream, fixture.at(0), 5, 16).unwrap();
        fixture.runtime.synchronize(stream).unwrap();
        assert!(fixture.runtime.is_idle(stream).unwrap());
    }
    assert_eq!((fixture.download(fixture.at(0), 16), fixture.runtime.current_device().unwrap()), (vec![5; 16], own));
    Ok(())
}

fn the_host_reads_and_writes_mapped_memory(gpu: &Gpu) -> Ran {
    if !gpu.info().cpu_mapping {
        return Err("the host cannot map the device's memory");
    }
    let (fixture, memory) = (Fixture::new(gpu), gpu.allocate(8, Placement::CpuMapped).unwrap());
    let mapped = memory.map_for_cpu().unwrap();
    fixture.upload(memory.address(), &[3, 0]);
    unsafe {
        assert_eq!(mapped.read_volatile(), 3);
        mapped.add(1).write_volatile(4);
        fixture.runtime.flush_by_read(mapped).unwrap();
    }
    assert_eq!(fixture.download(memory.address(), 2), [3, 4]);
    Ok(())
}

fn a_process_cannot_open_its_own_handle(gpu: &Gpu) -> Ran {
    let memory = gpu.allocate(BYTES, Placement::Ordinary).unwrap();
    let handle = memory.ipc_export().map_err(|_| "the runtime has no IPC")?;
    assert!(gpu.ipc_open(&handle).is_err() && gpu.ipc_open(&IpcHandle([0; 64])).is_err());
    Ok(())
}

fn device_memory_is_exported_as_a_dmabuf(gpu: &Gpu) -> Ran {
    let features = gpu.runtime().features();
    if !features.dmabuf {
        return Err("DMA-BUF is off");
    }
    let memory = gpu.allocate(2 << 20, Placement::Network).unwrap();
    let by_range =
        gpu.export_dmabuf(memory.address() + BYTES, BYTES, Exporter::AddressRange { over_pcie: false }).unwrap();
    assert!(by_range.export().descriptor >= 0 && by_range.export().offset == 0);
    let by_hsa = gpu.export_dmabuf(memory.address() + 100, 8, Exporter::Hsa);
    assert_eq!(by_hsa.ok().map(|exported| exported.export().offset % 4096), features.hsa_exporter.then_some(100));
    Ok(())
}

/// The first half of the IPC check: device memory with a pattern in it, which must live until [`borrow`] has returned.
pub fn lend(gpu: &Gpu) -> (DeviceMemory, IpcHandle) {
    let memory = gpu.allocate(BYTES, Placement::Ordinary).unwrap();
    Fixture::new(gpu).upload(memory.address(), &elements(DataType::U8, BYTES, 3));
    let handle = memory.ipc_export().unwrap();
    (memory, handle)
}

/// The second half of the IPC check, for another process of the host: both a copy and the kernel read the pattern.
pub fn borrow(gpu: &Gpu, handle: &IpcHandle) {
    let (fixture, kernels, peer) = (Fixture::new(gpu), gpu.load_kernels().unwrap(), gpu.ipc_open(handle).unwrap());
    let pattern = elements(DataType::U8, BYTES, 3);
    assert!(fixture.download(peer.address(), BYTES) == pattern);
    let whole = whole_reduction(&fixture, DataType::U8, ReduceOp::Sum, BYTES, [0; 4]);
    let copy =
        Reduction { received: Some(peer.address()), local: None, store: Some(fixture.at(0)), send: None, ..whole };
    unsafe { fixture.runtime.reduce(fixture.stream, kernels.handle(), &copy) }.unwrap();
    assert!(fixture.download(fixture.at(0), BYTES) == pattern);
}
