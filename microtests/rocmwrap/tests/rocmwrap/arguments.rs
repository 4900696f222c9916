//! What each call is passed, and which device is current for it. The fake accepts more than is right, as HIP does.
//!
//! Flags are written as the numbers of the vendor's headers, so that the core's constants are held too.
#![allow(clippy::undocumented_unsafe_blocks, reason = "the fake checks every handle and address")]

use std::any::Any;
use std::sync::{Arc, Mutex};

use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_rocmwrap::{CODE_OBJECT, FakeRocm};
use ringlab_gpu::kernel::{BLOCK_THREADS, Reduction};
use ringlab_gpu::{DeviceIndex, Exporter, Gpu, Placement, Stream};
use ringlab_reduce::{DataType, ReduceOp};
use ringlab_rocmwrap::hip::*;
use ringlab_rocmwrap::rocr::Rocr;
use ringlab_rocmwrap::{Rocm, Seams};

use crate::fixture::Fixture;

/// The GPU that the tests ask about. The thread's own is 1.
const GPU: DeviceIndex = DeviceIndex(2);

/// The fake, with a line for each call: `name(numbers) on device`. Pointers and handles are left out.
struct Spy {
    fake: FakeRocm,
    device: Mutex<c_int>,
    lines: Mutex<Vec<String>>,
}

fn show(argument: &dyn Any) -> Option<String> {
    macro_rules! first_of {
        ($($type:ty),*) => { None$(.or(argument.downcast_ref::<$type>().map(ToString::to_string)))* };
    }
    let place = |Location { kind, id }| format!("at {kind}:{id}");
    let properties = argument.downcast_ref::<*const AllocationProperties>().map(|it| unsafe { **it });
    let access = argument.downcast_ref::<*const Access>().map(|it| unsafe { **it });
    first_of!(i32, u32, u64, usize)
        .or(properties.map(|it| format!("{} {} {}", it.kind, it.requested_handle_type, place(it.location))))
        .or(access.map(|it| format!("{} {}", it.flags, place(it.location))))
}

impl Spy {
    fn note(&self, call: &str, arguments: &[(&str, &dyn Any)]) {
        let shown: Vec<_> = arguments.iter().filter(|it| it.0 != "Handle").filter_map(|it| show(it.1)).collect();
        match call {
            "hipSetDevice" => *self.device.lock().unwrap() = shown[0].parse().unwrap(),
            "hipGetDevice" => {}
            _ => self.lines.lock().unwrap().push(format!(
                "{call}({}) on {}",
                shown.join(", "),
                self.device.lock().unwrap()
            )),
        }
    }

    /// The calls since the last time. The thread must have its own device back.
    fn take(&self) -> Vec<String> {
        assert_eq!(*self.device.lock().unwrap(), 1);
        std::mem::take(&mut self.lines.lock().unwrap())
    }

    /// Checks the calls that `action` makes, and gives its result.
    #[track_caller]
    fn expect<T>(&self, calls: &[&str], action: impl FnOnce() -> ringlab_base::Result<T>) -> T {
        self.take();
        let value = action().unwrap();
        assert_eq!(self.take(), calls);
        value
    }
}

macro_rules! spy {
    ($seam:ident; $($name:ident($($argument:ident: $type:ty),*);)*) => {
        impl $seam for Spy {
            fn has(&self, function: &str) -> bool {
                $seam::has(&self.fake, function)
            }
            $(unsafe fn $name(&self, $($argument: $type),*) -> Status {
                self.note(stringify!($name), &[$((stringify!($type), &$argument)),*]);
                unsafe { self.fake.$name($($argument),*) }
            })*
        }
    };
}
ringlab_rocmwrap::with_hip_functions!(spy! { Hip; });
ringlab_rocmwrap::with_rocr_functions!(spy! { Rocr; });

/// Three GPUs, of which only the thread's own has cuMem by default.
fn fixture() -> Fixture {
    let mut machine = Machine::default().with_gpus(3);
    machine.gpus[1].architecture = "gfx1250".into();
    (machine.software.hip.runtime_version, machine.software.hip.driver_version) = (71_260_540, 71_260_540);
    Fixture::join(&Lab::new(machine, 0))
}

fn start(fixture: &Fixture) -> (Arc<Spy>, Gpu) {
    let spy = Arc::new(Spy { fake: fixture.fake(), device: Mutex::default(), lines: Mutex::default() });
    unsafe { spy.hipSetDevice(1) };
    let seams = Seams { hip: spy.clone(), rocr: Some(spy.clone()), code_object: Some(CODE_OBJECT) };
    let rocm = Arc::new(Rocm::new(&fixture.context(), seams).unwrap());
    (spy, Gpu::new(&fixture.context(), rocm, GPU).unwrap())
}

#[test]
fn the_gates_ask_about_the_threads_own_device() {
    let (spy, _gpu) = start(&fixture());
    let calls = spy.take().join(" ").replace(" on 1", "").replace(&ringlab_fake_gpu::GRANULE_BYTES.to_string(), "G");
    let expected = "hipInit(0) hsa_system_get_info(0) hsa_system_get_info(1) hipRuntimeGetVersion() \
        hipGetDevicePropertiesR0600(1) hipDriverGetVersion() hipDeviceGet(1) hipDeviceGetAttribute(89, 1) \
        hipMemGetAllocationGranularity(1 1 at 1:1, 0) hipMemCreate(G, 1 1 at 1:1, 0) hipMemAddressReserve(G, 0, 0) \
        hipMemMap(G, 0, 0) hipMemSetAccess(G, 3 at 1:1, 1) hipMemGetAddressRange() hipPointerGetAttribute(2) \
        hipPointerGetAttribute(10) hipMemGetHandleForAddressRange(G, 1, 0) hsa_amd_portable_close_dmabuf(";
    assert!(calls.starts_with(expected), "{calls}");
    let expected = "hipMemUnmap(G) hipMemAddressFree(G) hipMemRelease() hipMemGetAllocationGranularity(1 1 at 2:0, 0) \
        hipMemCreate(G, 1 1 at 2:0, 0) hipMemRelease() hsa_system_get_info(516) hsa_init()";
    assert!(calls.contains(expected), "{calls}");
}

#[test]
fn a_question_is_about_the_device_that_it_names() {
    let (spy, gpu) = start(&fixture());
    let (runtime, properties) = (gpu.runtime(), "hipGetDevicePropertiesR0600(2) on 1");
    let calls = [properties, "hipDeviceGetPCIBusId(32, 2) on 1", "hipDeviceGetAttribute(10013, 2) on 1"];
    spy.expect(&calls, || runtime.device_info(GPU));
    spy.expect(&[properties], || runtime.hdp_flush_register(GPU));
    let memory = gpu.allocate(8, Placement::CpuMapped).unwrap();
    spy.expect(&[properties], || memory.map_for_cpu());
    let calls = ["hipDeviceCanAccessPeer(2, 0) on 1", "hipDeviceEnablePeerAccess(0, 0) on 2"];
    spy.expect(&calls, || runtime.enable_peer_access(GPU, DeviceIndex(0)));
}

#[test]
fn what_is_made_has_its_flags_and_its_device() {
    let fixture = fixture();
    let (spy, gpu) = start(&fixture);
    let placements = [
        (Placement::Ordinary, "hipMalloc(4096) on 2"),
        (Placement::Network, "hipExtMallocWithFlags(4096, 3) on 2"),
        (Placement::NetworkContiguous, "hipExtMallocWithFlags(4096, 4) on 2"),
        (Placement::CpuMapped, "hipExtMallocWithFlags(4096, 1) on 2"),
    ];
    let [memory, ..] = placements.map(|(placement, call)| spy.expect(&[call], || gpu.allocate(4096, placement)));
    spy.expect(&[&format!("hipHostMalloc(24, {}) on 2", 0x4000_0003)], || gpu.allocate_pinned(24));
    spy.expect(&["hipExtMallocWithFlags(8, 2) on 2"], || gpu.allocate_word());
    spy.expect(&["hipStreamCreateWithFlags(1) on 2"], || gpu.create_stream());
    spy.expect(&["hipEventCreateWithFlags(2) on 2"], || gpu.create_event());
    for (over_pcie, flags) in [(false, 0), (true, 1)] {
        let call = format!("hipMemGetHandleForAddressRange(4096, 1, {flags}) on 1");
        spy.expect(&[&call], || gpu.export_dmabuf(memory.address(), 4096, Exporter::AddressRange { over_pcie }));
    }
    spy.expect(&["hsa_amd_portable_export_dmabuf(100) on 1"], || {
        gpu.export_dmabuf(memory.address(), 100, Exporter::Hsa)
    });
    let lent = Fixture::join(&fixture.lab).gpu(0).allocate(8, Placement::Ordinary).unwrap();
    spy.expect(&["hipIpcOpenMemHandle(1) on 2"], || gpu.ipc_open(&lent.ipc_export()?));
}

#[test]
fn work_for_a_default_stream_goes_to_that_of_its_own_device() {
    let (spy, gpu) = start(&fixture());
    let (runtime, memory, word) =
        (gpu.runtime(), gpu.allocate(1 << 16, Placement::Ordinary).unwrap(), gpu.allocate_word().unwrap());
    let (event, kernels, owned) =
        (gpu.create_event().unwrap(), gpu.load_kernels().unwrap(), gpu.create_stream().unwrap());
    let (at, mut graph) = (memory.address(), None);
    let calls = [
        "hipStreamBeginCapture(1) on 1",
        "hipStreamEndCapture() on 1",
        "hipGraphInstantiateWithFlags(0) on 2",
        "hipGraphDestroy() on 1",
    ];
    spy.expect(&calls, || unsafe {
        runtime.begin_capture(owned.stream())?;
        runtime.end_capture(owned.stream()).map(|made| graph = Some(made))
    });
    let reduction = Reduction {
        datatype: DataType::U8,
        op: ReduceOp::Sum,
        ranks: 2,
        count: 1 << 15,
        received: Some(at),
        local: None,
        operand_is_input: false,
        finishes: false,
        store: Some(at + (1 << 15)),
        send: None,
        guard: None,
    };
    assert!(reduction.grid_blocks() > 1);
    let launch = format!("hipModuleLaunchKernel({}, 1, 1, {BLOCK_THREADS}, 1, 1, 0) on 2", reduction.grid_blocks());
    let wait = format!("hipStreamWaitValue64(5, 0, {}) on 2", u64::MAX);
    for stream in [0, 1, 2].map(|raw| Stream { device: GPU, raw }) {
        unsafe {
            spy.expect(&["hipMemsetAsync(200, 3) on 2"], || runtime.fill(stream, at, 200, 3));
            spy.expect(&["hipMemcpyAsync(7, 4) on 2"], || runtime.copy(stream, at + 8, at, 7));
            spy.expect(&["hipStreamWriteValue64(6, 0) on 2"], || runtime.write_word(stream, word.handle(), 6));
            spy.expect(&[&wait], || runtime.wait_word(stream, word.handle(), 5));
            spy.expect(&["hipEventRecord() on 2"], || runtime.record(stream, event.handle()));
            spy.expect(&["hipStreamWaitEvent(0) on 2"], || runtime.wait_event(stream, event.handle()));
            spy.expect(&[&launch], || runtime.reduce(stream, kernels.handle(), &reduction));
            spy.expect(&["hipGraphLaunch() on 2"], || runtime.launch_graph(stream, graph.unwrap()));
            spy.expect(&["hipStreamSynchronize() on 2"], || runtime.synchronize(stream));
            spy.expect(&["hipStreamQuery() on 2"], || runtime.is_idle(stream));
            spy.expect(&["hipStreamIsCapturing() on 2"], || runtime.is_capturing(stream));
        }
    }
}

#[test]
fn a_node_replaces_what_the_capture_depends_on() {
    let (spy, gpu) = start(&fixture());
    let (owned, event) = (gpu.create_stream().unwrap(), gpu.create_event().unwrap());
    let calls = [
        "hipStreamGetCaptureInfo_v2() on 1",
        "hipGraphAddEventRecordNode(1) on 1",
        "hipStreamUpdateCaptureDependencies(1, 1) on 1",
    ];
    owned
        .capture(|| spy.expect(&calls, || unsafe { gpu.runtime().capture_record(owned.stream(), event.handle()) }))
        .unwrap();
    assert_eq!([USER_OBJECT_NO_DESTRUCTOR_SYNC, GRAPH_USER_OBJECT_MOVE], [1, 1]);
}
