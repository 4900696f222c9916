#![allow(clippy::undocumented_unsafe_blocks, reason = "the fake checks every handle and address")]

use ringlab_base::ErrorKind;
use ringlab_contracts::gpu as contract;
use ringlab_fake_gpu::{Dma, FakeGpu};
use ringlab_fake_machine::{Lab, Machine};
use ringlab_gpu::{DeviceAddress, DeviceIndex, Gpu, GpuRuntime, Placement, Residence};
use ringlab_rocmwrap::hip::{self, Hip, PointerAttributes};
use rstest::rstest;

use crate::fixture::Fixture;

const GPU_0: DeviceIndex = DeviceIndex(0);
const GPU_1: DeviceIndex = DeviceIndex(1);

#[test]
fn the_fake_keeps_the_contract_on_every_preset_that_has_a_gpu() {
    for machine in Machine::preset_names().map(|name| Machine::load(name).unwrap()) {
        let Some(last) = machine.gpus.len().checked_sub(1) else { continue };
        let fixture = Fixture::join(&Lab::new(machine.clone(), 0));
        let gpu = fixture.gpu(last);
        let skipped: Vec<_> = contract::CHECKS.iter().filter_map(|(_, check)| check(&gpu).err()).collect();
        assert!(skipped.is_empty() || !machine.name.starts_with("mi300x"), "{}: {skipped:?}", machine.name);
        let (described, info) = (&machine.gpus[last], gpu.info());
        assert_eq!(
            (&info.name, &info.architecture, info.memory_bytes),
            (&described.name, &described.architecture, described.memory)
        );
        assert_eq!((&info.bus_id, info.needs_flush), (&described.bdf.to_string(), described.needs_flush));
        assert_eq!(gpu.runtime().hdp_flush_register(gpu.index()).unwrap().is_some(), described.needs_flush);
        drop(gpu);
        fixture.lab.assert_clean();
    }
}

#[test]
fn another_process_of_the_node_maps_what_one_lends() {
    let lender = Fixture::plain();
    let (memory, handle) = contract::lend(&lender.gpu(0));
    (0..2).for_each(|index| contract::borrow(&Fixture::join(&lender.lab).gpu(index), &handle));
    drop(memory);
    assert!(Fixture::join(&lender.lab).gpu(0).ipc_open(&handle).is_err());
    lender.lab.assert_clean();
}

#[test]
fn what_the_machine_lacks_shows_in_the_devices_description() {
    let fixture =
        Fixture::new(|machine| (machine.software.gdrcopy, machine.software.hip.stream_memory_ops) = (false, false));
    let gpu = fixture.gpu(0);
    assert_eq!([gpu.info().cpu_mapping, gpu.info().stream_words], [false; 2]);
    let error = gpu.allocate(8, Placement::CpuMapped).unwrap().map_for_cpu().unwrap_err();
    assert_eq!(error.cause(), "the host cannot map the memory of GPU 0");
}

/// Field report F12.
#[rstest]
#[case("ROCR_VISIBLE_DEVICES=0", &[0])]
#[case("ROCR_VISIBLE_DEVICES=0 HIP_VISIBLE_DEVICES=0,1", &[0])]
#[case("ROCR_VISIBLE_DEVICES=3,1,2 HIP_VISIBLE_DEVICES=2,0", &[2, 3])]
#[case("CUDA_VISIBLE_DEVICES=1,9,2", &[1])]
#[case("HIP_VISIBLE_DEVICES=2 CUDA_VISIBLE_DEVICES=1", &[2])]
#[case("HIP_VISIBLE_DEVICES=-1", &[])]
#[case("ROCR_VISIBLE_DEVICES=", &[])]
#[case("HIP_VISIBLE_DEVICES= CUDA_VISIBLE_DEVICES=1", &[])]
#[case("HIP_VISIBLE_DEVICES=1,1,0,02,3", &[1, 0])]
#[case("HIP_VISIBLE_DEVICES=GPU-b,GPU-a1,gpu-a0", &[2, 1])]
#[case("ROCR_VISIBLE_DEVICES=0x2,01,1,3", &[2, 1])]
#[case("ROCR_VISIBLE_DEVICES=GPU-B2,GPU-a1,GPU-", &[2, 1])]
#[case("ROCR_VISIBLE_DEVICES=+0x2,-0,-1,3", &[2, 0])]
#[case("ROCR_VISIBLE_DEVICES=1,0x+2", &[1])]
#[case("ROCR_VISIBLE_DEVICES=3,1 HIP_VISIBLE_DEVICES=GPU-", &[3])]
#[case("HIP_VISIBLE_DEVICES=\"2,1\"", &[2, 1])]
#[case("HIP_VISIBLE_DEVICES=\"\" CUDA_VISIBLE_DEVICES=1", &[0, 1, 2, 3])]
fn f12_the_rocr_mask_applies_first_and_hips_numbers_refer_to_the_rest(#[case] words: &str, #[case] expected: &[usize]) {
    let mut machine = Machine::default().with_gpus(4);
    machine.gpus.iter_mut().zip([0xa0, 0xa1, 0xb2, 0xb3]).for_each(|(gpu, id)| gpu.unique_id = Some(id << 56));
    let runtime = Fixture::join(&Lab::new(machine.clone(), 0)).with(words).runtime();
    let devices = (0..runtime.device_count().unwrap()).map(DeviceIndex);
    let seen: Vec<_> = devices.map(|device| runtime.device_info(device).unwrap().bus_id).collect();
    assert_eq!(seen, expected.iter().map(|&gpu| machine.gpus[gpu].bdf.to_string()).collect::<Vec<_>>());
}

#[test]
fn the_threads_device_is_switched_only_where_that_is_needed() {
    let fixture = Fixture::plain();
    let (own, other) = (fixture.gpu(0), fixture.gpu(1));
    fixture.calls();
    let _stream = own.create_stream().unwrap();
    assert_eq!(fixture.calls(), ["hipGetDevice", "hipStreamCreateWithFlags"]);
    let stream = other.create_stream().unwrap();
    stream.synchronize().unwrap();
    let expected = ["hipGetDevice", "hipSetDevice", "hipStreamCreateWithFlags", "hipSetDevice", "hipStreamSynchronize"];
    assert_eq!(fixture.calls(), expected);
    unsafe { other.runtime().synchronize(ringlab_gpu::Stream { device: GPU_1, raw: 2 }) }.unwrap();
    assert_eq!(fixture.calls(), ["hipGetDevice", "hipSetDevice", "hipStreamSynchronize", "hipSetDevice"]);
}

#[test]
fn a_call_that_fails_on_another_device_gives_the_thread_its_own_back() {
    let runtime = Fixture::plain().with("hipMalloc=error").runtime();
    assert!(runtime.allocate(GPU_1, 8, Placement::Ordinary).is_err());
    assert_eq!(runtime.current_device().unwrap(), GPU_0);
}

#[rstest]
#[case("hipGetDevicePropertiesR0600", |runtime: &dyn GpuRuntime| runtime.hdp_flush_register(GPU_0).map(drop))]
#[case("hipGetDevicePropertiesR0600", |runtime: &dyn GpuRuntime| {
    unsafe { runtime.map_for_cpu(GPU_0, DeviceAddress(64), 8) }.map(drop)
})]
#[case("hipExtMallocWithFlags", |runtime: &dyn GpuRuntime| runtime.allocate_word(GPU_0).map(drop))]
fn a_failure_is_not_taken_for_an_answer(
    #[case] call: &str,
    #[case] ask: fn(&dyn GpuRuntime) -> ringlab_base::Result<()>,
) {
    let error = ask(&*Fixture::plain().with(&format!("{call}=error")).runtime()).unwrap_err();
    assert!(error.cause().starts_with(&format!("{call} failed with")), "{error}");
}

/// Before HIP 7 the query has replaced the application's error with its own status, which must not be left there.
#[rstest]
#[case(69_999_999, hip::SUCCESS)]
#[case(70_000_000, hip::ERROR_INVALID_DEVICE)]
#[case(70_100_000, hip::ERROR_INVALID_DEVICE)]
fn work_that_is_not_ready_leaves_no_error_and_erases_none(#[case] version: i32, #[case] left: hip::Status) {
    let fixture = Fixture::new(|machine| machine.software.hip.runtime_version = version);
    let fake = fixture.fake();
    let gpu = Gpu::new(&fixture.context(), fake.start(&fixture.context()).unwrap(), GPU_0).unwrap();
    let (word, stream) = (gpu.allocate_word().unwrap(), gpu.create_stream().unwrap());
    unsafe { gpu.runtime().wait_word(stream.stream(), word.handle(), 1) }.unwrap();
    // The second query makes no call for the version, which would itself reset the error before HIP 7.
    for _ in 0..2 {
        assert_eq!(unsafe { fake.hipSetDevice(9) }, hip::ERROR_INVALID_DEVICE);
        assert_eq!((stream.is_idle().unwrap(), fake.last_error()), (false, left));
    }
    word.store(1);
}

#[test]
fn what_was_made_reaches_its_owner_even_if_the_device_cannot_be_switched_back() {
    let fixture = Fixture::plain().with("hipSetDevice#2=error");
    drop(fixture.gpu(1).allocate(8, Placement::Ordinary).unwrap());
    assert_eq!(
        fixture.warnings(),
        ["this thread's device stays GPU 1: hipSetDevice failed with hipErrorUnknown (999)"]
    );
    fixture.lab.assert_clean();
}

#[test]
fn every_call_that_fails_is_named_and_leaves_no_last_error_and_no_leak() {
    let exercise = |gpu: &Gpu| -> ringlab_base::Result<()> {
        let runtime = gpu.runtime();
        runtime.device_at(&runtime.device_info(GPU_1)?.bus_id)?;
        runtime.device_count().and(runtime.hdp_flush_register(GPU_1)).and(runtime.enable_peer_access(GPU_1, GPU_0))?;
        let (memory, mapped) = (gpu.allocate(8, Placement::Ordinary)?, gpu.allocate(8, Placement::CpuMapped)?);
        let (pinned, word, event) = (gpu.allocate_pinned(8)?, gpu.allocate_word()?, gpu.create_event()?);
        let (owned, _kernels) = (gpu.create_stream()?, gpu.load_kernels()?);
        runtime.residence(memory.address()).and(runtime.allocation_of(memory.address())).and(memory.ipc_export())?;
        let stream = owned.stream();
        unsafe {
            runtime.flush_by_read(mapped.map_for_cpu()?).and(runtime.is_capturing(stream))?;
            runtime.fill(stream, memory.address(), 1, 8).and(runtime.copy(
                stream,
                pinned.address(),
                memory.address(),
                8,
            ))?;
            runtime.write_word(stream, word.handle(), 1).and(runtime.wait_word(stream, word.handle(), 0))?;
            runtime.record(stream, event.handle()).and(runtime.wait_event(stream, event.handle()))?;
        }
        owned.synchronize().and(event.has_happened()).and(owned.is_idle()).map(drop)
    };
    let counted = Fixture::plain().with("NCCL_CUMEM_ENABLE=0");
    let gpu = counted.gpu(1);
    let before = counted.lab.calls(0);
    exercise(&gpu).unwrap();
    let used = counted.lab.calls(0).into_iter().filter(|(call, count)| before.get(call) != Some(count));
    for (call, _) in used.filter(|(call, _)| call.starts_with("hip") || call.starts_with("gdrcopy")) {
        let fixture = Fixture::plain().with("NCCL_CUMEM_ENABLE=0");
        let fixture = fixture.with(&format!("{call}#{}=error", before.get(call).unwrap_or(&0) + 1));
        let fake = fixture.fake();
        let outcome = exercise(&Gpu::new(&fixture.context(), fake.start(&fixture.context()).unwrap(), GPU_1).unwrap());
        let said = outcome.map_or_else(|error| error.to_string(), |()| fixture.warnings().concat());
        assert!(
            said.contains(&format!("{} failed with hipError", call.replace("gdrcopy.read", "read_mapped"))),
            "{call}: {said}"
        );
        assert_eq!(fake.last_error(), 0);
        fixture.lab.assert_clean();
    }
}

#[test]
fn an_answer_that_makes_no_sense_is_an_error() {
    let fixture = Fixture::plain();
    let negative = |answer: *mut hip::c_void| unsafe { answer.cast::<i32>().write(-1) };
    assert_eq!(
        fixture.lying("hipGetDeviceCount", negative).device_count().unwrap_err().cause(),
        "hipGetDeviceCount gave -1"
    );
    let error = fixture.lying("hipMalloc", |_| {}).allocate(GPU_0, 8, Placement::Ordinary).unwrap_err();
    assert_eq!((error.kind(), error.cause()), (ErrorKind::Device, "hipMalloc gave no memory"));
    let unterminated = |text: *mut hip::c_void| unsafe { text.cast::<u8>().write_bytes(b'A', 32) };
    assert_eq!(fixture.lying("hipDeviceGetPCIBusId", unterminated).device_info(GPU_0).unwrap().bus_id, "a".repeat(32));
}

#[test]
fn managed_memory_is_told_apart() {
    let managed =
        |to: *mut hip::c_void| unsafe { (*to.cast::<PointerAttributes>()).memory_type = hip::MEMORY_TYPE_MANAGED };
    let runtime = Fixture::plain().lying("hipPointerGetAttributes", managed);
    assert_eq!(runtime.residence(DeviceAddress(64)).unwrap(), Residence::Managed);
}

#[test]
fn peer_access_is_enabled_where_the_machine_has_it_and_may_be_asked_for_again() {
    let linked = Fixture::plain();
    let runtime = linked.runtime();
    assert!(
        [(GPU_0, GPU_0), (GPU_1, GPU_0), (GPU_1, GPU_0)]
            .iter()
            .all(|&(a, b)| runtime.enable_peer_access(a, b).unwrap())
    );
    let gpus = FakeGpu::new(linked.os.process());
    assert_eq!([gpus.disable_peer(1, 0), gpus.disable_peer(0, 1)], [true, false]);
    let fixture = Fixture::new(|machine| (machine.software.gdrcopy, machine.links) = (false, vec![]));
    assert!(!fixture.runtime().enable_peer_access(GPU_0, GPU_1).unwrap());
    assert!(!fixture.calls().contains(&"hipDeviceEnablePeerAccess"));
}

#[test]
fn a_captured_stream_says_so() {
    let fixture = Fixture::plain();
    let fake = fixture.fake();
    let gpu = Gpu::new(&fixture.context(), fake.start(&fixture.context()).unwrap(), GPU_0).unwrap();
    let owned = gpu.create_stream().unwrap();
    owned.capture(|| assert!(unsafe { gpu.runtime().is_capturing(owned.stream()) }.unwrap())).unwrap();
}

#[test]
fn a_graph_s_work_comes_after_its_wait_and_before_its_record() {
    let fixture = Fixture::plain();
    let (gpu, fake) = (fixture.gpu(0), FakeGpu::new(&fixture.lab.process(0)));
    let (runtime, go, memory) =
        (gpu.runtime(), gpu.allocate_word().unwrap(), gpu.allocate(1, Placement::Ordinary).unwrap());
    let ([earlier, own], [before, after]) =
        ([(); 2].map(|()| gpu.create_stream().unwrap()), [(); 2].map(|()| gpu.create_event().unwrap()));
    let graph = own.capture(|| unsafe {
        runtime.capture_wait_event(own.stream(), before.handle()).unwrap();
        runtime.fill(own.stream(), memory.address(), 7, 1).unwrap();
        runtime.capture_record(own.stream(), after.handle()).unwrap();
    });
    unsafe {
        runtime.wait_word(earlier.stream(), go.handle(), 1).unwrap();
        runtime.record(earlier.stream(), before.handle()).unwrap();
        graph.as_ref().unwrap().launch(&own).unwrap();
    }
    let seen = [0, 1].map(|value| {
        go.store(value);
        fake.settle();
        (fake.peek(memory.address(), 1) == [7], after.has_happened().unwrap())
    });
    assert_eq!(seen, [(false, false), (true, true)]);
}

#[rstest]
fn an_event_s_node_that_cannot_be_added_is_named(
    #[values("hipGraphAddEventWaitNode", "hipGraphAddEventRecordNode", "hipStreamUpdateCaptureDependencies")]
    call: &str,
) {
    let fixture = Fixture::plain().with(&format!("{call}=error"));
    let gpu = fixture.gpu(0);
    let (owned, event) = (gpu.create_stream().unwrap(), gpu.create_event().unwrap());
    let (runtime, stream, event) = (gpu.runtime(), owned.stream(), event.handle());
    let add =
        || unsafe { runtime.capture_wait_event(stream, event).and_then(|()| runtime.capture_record(stream, event)) };
    drop(owned.capture(|| assert!(add().unwrap_err().cause().starts_with(call))).unwrap());
}

struct Node;

impl ringlab_gpu::host_node::HostNode for Node {
    fn begin(&self) {}

    fn is_done(&self) -> bool {
        true
    }
}

#[rstest]
fn a_node_that_cannot_be_added_is_named_and_dropped(
    #[values("hipStreamGetCaptureInfo_v2", "hipUserObjectCreate", "hipGraphRetainUserObject", "hipLaunchHostFunc")]
    call: &str,
) {
    let (fixture, node) = (Fixture::plain().with(&format!("{call}=error")), std::sync::Arc::new(Node));
    let gpu = fixture.gpu(0);
    let owned = gpu.create_stream().unwrap();
    let add = || unsafe { gpu.runtime().capture_host_node(owned.stream(), node.clone(), Default::default()) };
    drop(owned.capture(|| assert!(add().unwrap_err().cause().starts_with(call))).unwrap());
    drop((owned, gpu));
    assert_eq!(std::sync::Arc::strong_count(&node), 1);
    fixture.lab.assert_clean();
}

#[test]
fn a_read_of_mapped_memory_flushes_what_a_nic_wrote() {
    let fixture = Fixture::plain();
    let (gpu, process) = (fixture.gpu(0), fixture.os.process());
    let (slots, flush) =
        (gpu.allocate(8, Placement::NetworkContiguous).unwrap(), gpu.allocate(8, Placement::CpuMapped).unwrap());
    Dma::new(process).pin(slots.address(), 8).unwrap().write(slots.address(), &[1]);
    assert_ne!(FakeGpu::new(process).peek(slots.address(), 1), [1]);
    unsafe { gpu.runtime().flush_by_read(flush.map_for_cpu().unwrap()) }.unwrap();
    assert_eq!(FakeGpu::new(process).peek(slots.address(), 1), [1]);
}

#[rstest]
#[case(None, "", "stream programs on HIP need RINGLAB_HIP_KERNELS")]
#[case(None, "RINGLAB_HIP_KERNELS=/k", "RINGLAB_HIP_KERNELS: cannot read /k: ")]
#[case(Some(&b""[..]), "RINGLAB_HIP_KERNELS=/k", "hipModuleLoadData failed with hipErrorInvalidImage (200)")]
#[case(Some(&b"CCOB"[..]), "RINGLAB_HIP_KERNELS=/k hipModuleGetFunction#12=error", "hipModuleGetFunction failed")]
fn kernels_that_cannot_be_loaded_are_an_error(#[case] file: Option<&[u8]>, #[case] words: &str, #[case] cause: &str) {
    let fixture = Fixture::plain().with(words);
    file.map(|contents| fixture.os.set_file("/k", contents));
    let error = fixture.lying("", |_| {}).load_kernels(GPU_0).unwrap_err();
    assert!(error.cause().starts_with(cause), "{error}");
    fixture.lab.assert_clean();
}

#[rstest]
fn a_graph_that_cannot_be_made_leaks_nothing(#[values("hipGraphInstantiateWithFlags#1", "hipSetDevice#3")] call: &str) {
    let fixture = Fixture::plain().with(&format!("{call}=error"));
    assert!(fixture.gpu(1).create_stream().unwrap().capture(|| {}).is_err());
    fixture.lab.assert_clean();
}
