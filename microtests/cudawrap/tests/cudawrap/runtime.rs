use std::collections::BTreeSet;
use std::io::Read;
use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::ErrorKind;
use ringlab_contracts::gpu as contract;
use ringlab_cudawrap::Cuda;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::{DeviceAddress, DeviceIndex, Exporter, Gpu, GpuRuntime, Placement, Residence};
use rstest::rstest;

use crate::driver::{FIRST_CONTEXT, FakeDriver, State};

const MAJOR: i32 = 75;
const STREAM_WORDS: i32 = 122;
const DMA_BUF: i32 = 124;

/// One process with two GPUs, which report themselves as Hopper.
struct Fixture {
    lab: Lab,
    os: FakeOs,
    driver: Arc<FakeDriver>,
}

impl Fixture {
    fn new() -> Self {
        Self::join(&Lab::new(Machine::default().with_gpus(2), 0))
    }

    fn join(lab: &Lab) -> Self {
        let os = FakeOs::new(&lab.spawn(0));
        let state =
            State { attributes: [(MAJOR, 9), (76, 0), (STREAM_WORDS, 1), (DMA_BUF, 1)].into(), ..State::default() };
        let driver = FakeDriver { hip: FakeRocm::new(os.process(), &*os.os().environment), state: Mutex::new(state) };
        Self { lab: lab.clone(), os, driver: Arc::new(driver) }
    }

    fn cuda(&self) -> Cuda {
        Cuda::new(&self.os.context(), self.driver.clone()).unwrap()
    }

    fn gpu(&self, index: usize) -> Gpu {
        Gpu::new(&self.os.context(), Arc::new(self.cuda()), DeviceIndex(index)).unwrap()
    }

    fn fail(&self, call: &'static str, status: i32) {
        self.driver.state.lock().failing.insert(call, status);
    }

    fn count(&self, call: &str) -> usize {
        self.driver.state.lock().calls.iter().filter(|&&made| made == call).count()
    }

    #[track_caller]
    fn assert_clean(&self) {
        self.lab.assert_clean();
        assert_eq!(self.driver.state.lock().retained, [0; 0]);
    }
}

#[rstest]
fn it_keeps_the_contract_and_leaves_the_threads_context_alone(#[values(None, Some(0), Some(1))] own: Option<usize>) {
    let (fixture, contexts) = (Fixture::new(), Vec::from_iter(own.map(|own| FIRST_CONTEXT + own)));
    fixture.driver.state.lock().contexts = contexts.clone();
    let gpu = fixture.gpu(1);
    // The kernel's arithmetic is the fake's here, so the longest check would prove nothing.
    let checks = contract::CHECKS.iter().filter(|(name, _)| !name.ends_with("on_any_bits"));
    let lacks: Vec<_> = checks.filter_map(|(_, check)| check(&gpu).err()).collect();
    assert_eq!(lacks, ["the host cannot map the device's memory"]);
    assert_eq!(
        (gpu.runtime().current_device().unwrap().0, &fixture.driver.state.lock().contexts),
        (own.unwrap_or(0), &contexts)
    );
    assert_eq!(
        (fixture.count("cuCtxPushCurrent_v2") == 0, fixture.count("cuDevicePrimaryCtxRetain")),
        (own == Some(1), 1)
    );
    drop(gpu);
    fixture.assert_clean();
}

#[test]
fn another_process_maps_what_one_lends() {
    let lender = Fixture::new();
    let (memory, handle) = contract::lend(&lender.gpu(0));
    contract::borrow(&Fixture::join(&lender.lab).gpu(1), &handle);
    drop(memory);
    lender.assert_clean();
}

#[rstest]
#[case(8, 1, "sm_80", true)]
#[case(9, 0, "sm_90", false)]
#[case(12, 1, "sm_120", false)]
fn a_device_is_described_without_a_context(
    #[case] major: i32,
    #[case] words: i32,
    #[case] name: &str,
    #[case] flush: bool,
) {
    let fixture = Fixture::new();
    fixture.driver.state.lock().attributes.extend([(MAJOR, major), (STREAM_WORDS, words)]);
    let gpu = fixture.gpu(1);
    let (info, described) = (gpu.info(), &fixture.lab.machine().gpus[1]);
    assert_eq!((&info.architecture[..], info.needs_flush, info.stream_words), (name, flush, words == 1));
    assert_eq!((&info.name, &info.bus_id), (&"H".repeat(256), &described.bdf.to_string()));
    assert_eq!((info.memory_bytes, gpu.runtime().name()), (described.memory, "CUDA"));
    assert_eq!(
        (gpu.runtime().device_count().unwrap(), gpu.runtime().hdp_flush_register(gpu.index()).unwrap()),
        (2, None)
    );
    assert_eq!(gpu.runtime().residence(DeviceAddress(8)).unwrap(), Residence::Host);
    assert_eq!(fixture.count("cuDevicePrimaryCtxRetain"), 0);
}

#[test]
fn with_no_device_every_address_is_the_hosts() {
    let fixture = Fixture::new();
    fixture.fail("cuInit", 100);
    fixture.fail("cuPointerGetAttributes", 3);
    let cuda = fixture.cuda();
    assert_eq!((cuda.device_count().unwrap(), cuda.residence(DeviceAddress(8)).unwrap()), (0, Residence::Host));
    assert_eq!(cuda.current_device().unwrap_err().cause(), "there is no GPU 0: this process sees 0");
}

#[rstest]
#[case("cuInit", 2, "cuInit failed with CUDA_ERROR_OUT_OF_MEMORY (2)")]
#[case("cuDeviceGetCount", 7777, "cuDeviceGetCount failed with status 7777")]
#[case("cuDeviceGet", 7777, "cuDeviceGet failed with status 7777")]
fn a_driver_that_does_not_start_says_why(#[case] call: &'static str, #[case] status: i32, #[case] cause: &str) {
    let fixture = Fixture::new();
    fixture.fail(call, status);
    let error = Cuda::new(&fixture.os.context(), fixture.driver.clone()).err().unwrap();
    assert_eq!((error.kind(), error.cause()), (ErrorKind::Device, cause));
}

#[test]
fn the_binding_needs_a_recent_driver_and_takes_a_missing_function_for_a_failure() {
    extern "C" fn succeed() -> i32 {
        0
    }
    let fixture = Fixture::new();
    let cause = || Cuda::load(&fixture.os.context()).err().unwrap().cause().to_owned();
    assert!(cause().starts_with("cannot load the driver of CUDA 11.7 or later"), "{}", cause());
    let library =
        |names: &[&str]| _ = fixture.os.add_library("libcuda.so.1", names.iter().map(|&name| (name, succeed as _)));
    library(&["cuInit"]);
    assert!(cause().ends_with("libcuda.so.1 lacks cuStreamWaitValue64_v2"), "{}", cause());
    library(&["cuInit", "cuStreamWaitValue64_v2"]);
    assert_eq!(cause(), "cuDeviceGetCount failed with status 500");
}

#[rstest]
#[case("", 1, true, false)]
#[case("", 0, false, false)]
#[case("NCCL_DMABUF_ENABLE=0", 1, false, false)]
#[case("CUDA_LAUNCH_BLOCKING=1", 1, true, true)]
#[case("CUDA_LAUNCH_BLOCKING=0", 1, true, false)]
fn the_features_follow_the_device_and_the_settings(
    #[case] setting: &str,
    #[case] attribute: i32,
    #[case] dmabuf: bool,
    #[case] blocking: bool,
) {
    let fixture = Fixture::new();
    setting.split_once('=').inspect(|(name, value)| _ = fixture.os.set_variable(*name, *value));
    fixture.driver.state.lock().attributes.insert(DMA_BUF, attribute);
    let features = fixture.cuda().features();
    assert_eq!((features.dmabuf, features.cumem, features.launch_blocking), (dmabuf, dmabuf, blocking));
    assert!(features.stream_programs_verified && !features.hsa_exporter);
}

#[test]
fn only_memory_for_the_network_has_synchronous_copies() {
    let fixture = Fixture::new();
    let gpu = fixture.gpu(0);
    let memory = [Placement::Ordinary, Placement::Network].map(|placement| gpu.allocate(8, placement).unwrap());
    assert_eq!(fixture.driver.state.lock().synchronous, [memory[1].address().0]);
    assert!(memory[1].map_for_cpu().is_err());
    assert!(unsafe { gpu.runtime().flush_by_read(std::ptr::NonNull::dangling()) }.is_err());
    fixture.driver.state.lock().managed = Some(memory[0].address().0);
    assert_eq!(gpu.runtime().residence(memory[0].address()).unwrap(), Residence::Managed);
}

#[rstest]
#[case::an_attribute("cuPointerSetAttribute", |gpu: &Gpu| gpu.allocate(8, Placement::Network).err())]
#[case::a_kernel("cuModuleGetFunction", |gpu: &Gpu| gpu.load_kernels().err())]
#[case::a_block_of_words("cuMemHostAlloc", |gpu: &Gpu| gpu.allocate_word().err())]
#[case::the_context("cuCtxPushCurrent_v2", |gpu: &Gpu| gpu.create_stream().err())]
fn a_failure_halfway_leaks_nothing(
    #[case] call: &'static str,
    #[case] attempt: fn(&Gpu) -> Option<ringlab_base::Error>,
) {
    let fixture = Fixture::new();
    fixture.fail(call, 1);
    assert_eq!(attempt(&fixture.gpu(0)).unwrap().cause(), format!("{} failed with status 1", call.replace("_v2", "")));
    fixture.assert_clean();
}

#[test]
fn what_was_made_reaches_its_owner_although_the_context_stays() {
    let fixture = Fixture::new();
    fixture.os.set_variable("NCCL_DEBUG", "WARN");
    fixture.fail("cuCtxPopCurrent_v2", 1);
    drop(fixture.gpu(1).allocate(8, Placement::Ordinary).unwrap());
    assert!(fixture.os.diagnostics().contains("this thread's device stays GPU 1"));
    fixture.assert_clean();
}

#[test]
fn words_share_blocks_and_a_block_goes_with_its_last_word() {
    let fixture = Fixture::new();
    let gpu = fixture.gpu(0);
    let mut words: Vec<_> = (0..1025).map(|_| gpu.allocate_word().unwrap()).collect();
    let lines: BTreeSet<_> = words.iter().map(|word| word.handle().address.0 / 64).collect();
    assert_eq!((lines.len(), fixture.count("cuMemHostAlloc")), (1025, 2));
    words.iter().for_each(|word| word.store(7));
    words.drain(1..1024);
    assert_eq!((gpu.allocate_word().unwrap().load(), fixture.count("cuMemFreeHost")), (0, 0));
    words.pop();
    assert_eq!((words[0].load(), fixture.count("cuMemFreeHost")), (7, 1));
    drop((words, gpu));
    fixture.assert_clean();
}

#[test]
fn a_peer_is_enabled_once_and_only_if_it_can_be_reached() {
    let fixture = Fixture::new();
    let (cuda, [first, second]) = (fixture.cuda(), [0, 1].map(DeviceIndex));
    assert!(cuda.enable_peer_access(first, first).unwrap() && fixture.count("cuCtxEnablePeerAccess") == 0);
    assert!(cuda.enable_peer_access(first, second).unwrap() && cuda.enable_peer_access(first, second).unwrap());
    assert!(fixture.driver.hip.gpu().can_reach(0, 1) && fixture.count("cuCtxEnablePeerAccess") == 2);
    // The call succeeds, and leaves the answer at no.
    fixture.fail("cuDeviceCanAccessPeer", 0);
    assert!(!cuda.enable_peer_access(second, first).unwrap() && fixture.count("cuCtxEnablePeerAccess") == 2);
}

#[test]
fn a_stream_of_another_device_is_refused() {
    let fixture = Fixture::new();
    let gpu = fixture.gpu(1);
    let stream = gpu.create_stream().unwrap();
    let check =
        |device, raw| unsafe { gpu.runtime().check_device(ringlab_gpu::Stream { device: DeviceIndex(device), raw }) };
    assert!(check(1, stream.stream().raw).is_ok() && check(0, 0).is_ok() && check(1, 0).is_ok());
    let error = check(0, stream.stream().raw).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    assert_eq!(error.cause(), "the stream is on GPU 1, but the communicator is on GPU 0");
    assert!(fixture.driver.state.lock().contexts.is_empty());
}

#[test]
fn capture_shows_on_the_stream_itself_and_on_the_default_stream() {
    let fixture = Fixture::new();
    let gpu = fixture.gpu(0);
    let stream = gpu.create_stream().unwrap();
    let is_capturing = || unsafe { gpu.runtime().is_capturing(stream.stream()) }.unwrap();
    stream.capture(|| assert!(is_capturing())).unwrap();
    fixture.fail("cuStreamIsCapturing", 906);
    assert!(is_capturing());
}

#[rstest]
fn a_dmabuf_has_its_flag_and_is_closed(#[values(false, true)] over_pcie: bool) {
    let fixture = Fixture::new();
    let gpu = fixture.gpu(0);
    let memory = gpu.allocate(2 << 20, Placement::Network).unwrap();
    let exported = gpu.export_dmabuf(memory.address(), 4096, Exporter::AddressRange { over_pcie }).unwrap();
    let (flags, mut watcher) = fixture.driver.state.lock().exports.pop().unwrap();
    watcher.set_nonblocking(true).unwrap();
    assert!(flags == u64::from(over_pcie) && watcher.read(&mut [0]).is_err());
    drop(exported);
    assert_eq!(watcher.read(&mut [0]).unwrap(), 0);
}

struct Node;

impl ringlab_gpu::host_node::HostNode for Node {
    fn begin(&self) {}

    fn is_done(&self) -> bool {
        true
    }
}

#[rstest]
#[case(1, "", Ok(1))]
#[case(0, "", Ok(0))]
#[case(1, "cuUserObjectCreate", Err(()))]
#[case(1, "cuGraphRetainUserObject", Err(()))]
fn a_host_node_waits_on_its_word_if_it_can_and_is_never_leaked(
    #[case] has_words: i32,
    #[case] failing: &'static str,
    #[case] waits: Result<usize, ()>,
) {
    let (fixture, node) = (Fixture::new(), Arc::new(Node));
    fixture.driver.state.lock().attributes.insert(STREAM_WORDS, has_words);
    fixture.fail(failing, 1);
    let gpu = fixture.gpu(0);
    let (stream, word) = (gpu.create_stream().unwrap(), gpu.allocate_pinned(8).unwrap());
    let add = || unsafe { gpu.runtime().capture_host_node(stream.stream(), node.clone(), word.address()) };
    stream
        .capture(|| assert_eq!(add().map(|()| fixture.count("cuStreamWaitValue64_v2")).map_err(drop), waits))
        .unwrap();
    assert_eq!(Arc::strong_count(&node), 1);
}

#[rstest]
#[case(1, None)]
#[case(2, Some(2))]
#[case(7, Some(7))]
#[case(9, Some(3))]
#[case(2046, Some(2))]
#[case(2048, None)]
fn a_short_copy_is_made_of_rows(#[case] bytes: usize, #[case] rows: Option<usize>) {
    let fixture = Fixture::new();
    let (gpu, data) = (fixture.gpu(0), Vec::from_iter((0..bytes).map(|index| index as u8 | 1)));
    let (stream, [to, from]) = (gpu.create_stream().unwrap(), [0; 2].map(|_| gpu.allocate_pinned(4096).unwrap()));
    fixture.driver.hip.gpu().poke(from.address(), &data);
    unsafe { gpu.runtime().copy(stream.stream(), to.address(), from.address(), bytes) }
        .and(stream.synchronize())
        .unwrap();
    assert_eq!((fixture.driver.hip.gpu().peek(to.address(), bytes), fixture.driver.state.lock().rows), (data, rows));
}
