use ringlab_fake_machine::Machine;
use ringlab_gpu::GpuRuntime;
use ringlab_rocmwrap::hip::Hip;
use rstest::rstest;

use crate::fixture::Fixture;

const FORCED: &str = "NCCL_CUMEM_ENABLE=1 NCCL_CUMEM_HOST_ENABLE=0";
const STEPS: [&str; 9] = [
    "hipMemGetAllocationGranularity",
    "hipMemCreate",
    "hipMemAddressReserve",
    "hipMemMap",
    "hipMemSetAccess",
    "hipMemGetAddressRange",
    "hipPointerGetAttribute",
    "hipMemGetHandleForAddressRange",
    "hsa_amd_portable_close_dmabuf",
];
const UNDOING: [&str; 3] = ["hipMemUnmap", "hipMemAddressFree", "hipMemRelease"];

fn on(architecture: &str) -> Fixture {
    Fixture::new(|machine| machine.gpus.iter_mut().for_each(|gpu| gpu.architecture = architecture.into()))
}

fn probe_calls(fixture: &Fixture) -> Vec<&'static str> {
    fixture.calls().into_iter().filter(|call| STEPS.contains(call) || UNDOING.contains(call)).collect()
}

#[rstest]
#[case("gfx1250", "", true)]
#[case("gfx1250", "NCCL_CUMEM_ENABLE=-2", true)]
#[case("gfx1250", "NCCL_CUMEM_ENABLE=0", false)]
#[case("gfx1250", "NCCL_CUMEM_ENABLE=-1", false)]
#[case("gfx1250", "hsa_system_get_info=error", false)]
#[case("gfx942", "", false)]
#[case("gfx942", "NCCL_CUMEM_ENABLE=1", true)]
#[case("gfx942", "NCCL_CUMEM_ENABLE=7", true)]
fn cumem_is_automatic_on_one_architecture(#[case] architecture: &str, #[case] words: &str, #[case] expected: bool) {
    let fixture = on(architecture).with(words);
    assert_eq!(fixture.features().cumem, expected);
    assert_eq!(probe_calls(&fixture).is_empty(), !expected);
}

#[test]
fn another_architecture_is_logged_and_nothing_else_is_asked() {
    let fixture = Fixture::plain();
    fixture.features();
    fixture.assert_logged("INFO cuMem is off: it is automatic on gfx1250, not gfx942");
    assert!(!fixture.calls().contains(&"hipDriverGetVersion"));
}

#[test]
fn both_versions_must_lie_in_the_window() {
    let edges = [70_051_830, 70_051_831, 70_059_999, 70_060_000, 71_260_539, 71_260_540, 80_000_000];
    for (version, expected) in edges.into_iter().zip([false, true, true, false, false, true, true]) {
        let runtime = Fixture::new(|machine| machine.software.hip.runtime_version = version).with(FORCED);
        let driver = Fixture::new(|machine| machine.software.hip.driver_version = version).with(FORCED);
        assert_eq!([runtime.features().cumem, driver.features().cumem], [expected; 2], "{version}");
        let warning = format!("NCCL_CUMEM_ENABLE is set, but HIP {version} has no cuMem");
        assert_eq!(runtime.warnings(), Vec::from_iter((!expected).then_some(warning)));
    }
    let unasked = Fixture::new(|machine| machine.software.hip.runtime_version = 60_300_000);
    assert_eq!((unasked.features().cumem, unasked.warnings()), (false, vec![]));
}

#[rstest]
#[case("6.7.12", false)]
#[case("6.8.0", true)]
#[case("5.19.0", false)]
#[case("7.0.0", true)]
#[case("mystery", false)]
fn the_kernel_must_be_6_8_or_later(#[case] release: &str, #[case] expected: bool) {
    let fixture = Fixture::plain().with(FORCED);
    fixture.os.set_file("/proc/sys/kernel/osrelease", release);
    assert_eq!(fixture.features().cumem, expected);
}

#[test]
fn every_cheap_gate_warns_and_then_there_is_no_probe() {
    let fixture = Fixture::new(|machine: &mut Machine| {
        machine.kernel.release = "5.15.0".into();
        (machine.software.hip.driver_version, machine.software.hip.virtual_memory) = (60_000_000, false);
    })
    .with(FORCED);
    assert!(!fixture.features().cumem);
    let expected = [
        "cuMem needs Linux 6.8 or later",
        "cuMem needs a HIP driver from 71260540 or of ROCm 7.0.2, not 60000000",
        "cuMem needs virtual memory management, which GPU 0 lacks",
    ];
    assert_eq!(fixture.warnings(), expected);
    assert_eq!(probe_calls(&fixture), [""; 0]);
}

#[test]
fn a_failing_query_means_off_with_no_probe() {
    let queries = "hipRuntimeGetVersion hipGetDevice hipGetDevicePropertiesR0600 hipDriverGetVersion hipDeviceGet hipDeviceGetAttribute";
    for query in queries.split(' ') {
        let fixture = on("gfx1250").with(&format!("{query}=error"));
        assert!(!fixture.features().cumem);
        fixture.assert_logged(&format!("INFO cuMem is off: {query} failed with hipErrorUnknown (999)"));
        assert_eq!(probe_calls(&fixture), [""; 0]);
    }
}

#[test]
fn the_probe_takes_a_granule_through_its_life_and_undoes_it_newest_first() {
    let fixture = Fixture::plain().with(FORCED);
    assert!(fixture.features().cumem);
    assert_eq!(probe_calls(&fixture), [&STEPS[..], &UNDOING].concat());
}

#[test]
fn a_failed_step_undoes_only_what_succeeded() {
    for (failing, undone) in [0, 0, 1, 2, 3, 3, 3, 3].into_iter().enumerate() {
        let fixture = Fixture::plain().with(FORCED).with(&format!("{}=error", STEPS[failing]));
        let fake = fixture.fake();
        // SAFETY: HIP checks the number.
        unsafe { fake.hipSetDevice(1) };
        assert!(!fake.start(&fixture.context()).unwrap().features().cumem);
        assert_eq!(probe_calls(&fixture), [&STEPS[..=failing], &UNDOING[3 - undone..]].concat());
        fixture.assert_logged(&format!("INFO cuMem on GPU 1 is off: {} failed", STEPS[failing]));
        assert_eq!(fake.last_error(), 0);
        fixture.lab.assert_clean();
    }
}

#[test]
fn a_failed_clean_up_is_logged_and_changes_nothing() {
    for call in UNDOING.into_iter().chain([STEPS[8]]) {
        let fixture = Fixture::plain().with(FORCED).with(&format!("{call}=error"));
        assert!(fixture.features().cumem);
        fixture.assert_logged(&format!("WARN after the cuMem probe, {call} failed"));
    }
}

#[rstest]
#[case("hipMemGetAllocationGranularity", "gave 0")]
#[case("hipMemGetHandleForAddressRange", "gave -1")]
fn a_success_with_no_answer_fails_the_probe(#[case] call: &'static str, #[case] reason: &str) {
    let fixture = Fixture::plain().with(FORCED);
    assert!(!fixture.lying(call, |_| {}).features().cumem);
    fixture.assert_logged(&format!("INFO cuMem on GPU 0 is off: {call} {reason}"));
    fixture.lab.assert_clean();
}

#[test]
fn a_newer_hip_is_asked_about_legacy_ipc_too() {
    let newer = || Fixture::new(|machine| machine.software.hip.runtime_version = 71_260_540).with(FORCED);
    let fixture = newer();
    assert!(fixture.features().cumem);
    assert_eq!(fixture.lab.calls(0)["hipPointerGetAttribute"], 2);
    assert!(!newer().with("hipPointerGetAttribute#2=error").features().cumem);
}

#[test]
fn cumem_is_no_use_where_nothing_can_be_exported() {
    let fixture = Fixture::new(|machine| machine.software.rocr.dmabuf_export = false).with(FORCED);
    assert!(!fixture.features().cumem);
    fixture.assert_logged("INFO cuMem on GPU 0 is off: ROCr has no DMA-BUF functions");
}

#[rstest]
#[case("", true, true, 2)]
#[case("NCCL_CUMEM_HOST_ENABLE=1", true, true, 2)]
#[case("NCCL_CUMEM_HOST_ENABLE=0", true, false, 1)]
#[case("", false, false, 2)]
fn host_memory_is_tried_unless_it_is_switched_off(
    #[case] words: &str,
    #[case] works: bool,
    #[case] expected: bool,
    #[case] created: u64,
) {
    let fixture = Fixture::new(|machine| machine.software.hip.host_virtual_memory = works);
    let fixture = fixture.with("NCCL_CUMEM_ENABLE=1").with(words);
    assert_eq!((fixture.features().cumem_host, fixture.lab.calls(0)["hipMemCreate"]), (expected, created));
    fixture.assert_logged(&format!(
        "INFO cuMem is on, for device {} host memory",
        if expected { "and" } else { "but not" }
    ));
    assert_eq!(
        fixture.log().iter().any(|line| line.contains("cuMem for host memory is off: hipMemCreate failed")),
        !works
    );
    assert!(!Fixture::plain().with(words).features().cumem_host);
}
