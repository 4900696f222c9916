//! Fabric discovery: the layout probe, its fallbacks, and the files.

use std::cell::Cell;

use ringlab_amdsmi::sys::{FabricBuffer, Handle, Status};
use ringlab_amdsmi::{AddressMode, AmdSmi, FabricKind, FabricState};
use ringlab_base::ErrorKind;
use ringlab_fake_amdsmi::c;
use rstest::rstest;

use crate::fixture::Fixture;

const FOLDER: &str = "/sys/class/drm/card1/device/ualink";
const CALL: &str = "amdsmi_get_gpu_fabric_info";

fn machine(layout: &str, fabric: &str) -> String {
    format!(
        "{{extends: fabric-4, software: {{amd_smi: {{fabric_layout: {layout}}}}}, gpu_defaults: {{fabric: {{{fabric}}}}}}}"
    )
}

/// Both layouts of the library, and the files.
fn every_source(fabric: &str, check: impl Fn(Fixture)) {
    Fixture::both(&machine("16-gpu", fabric), &check);
    check(Fixture::library(&machine("8-gpu", fabric)));
}

/// A library whose bytes are changed after it has written them.
fn tampered(layout: &str, change: fn(&mut [u8])) -> Fixture {
    thread_local!(static CHANGE: Cell<fn(&mut [u8])> = const { Cell::new(|_| ()) });
    extern "C" fn info(gpu: Handle, buffer: &mut FabricBuffer) -> Status {
        if buffer.0[..12] != [0; 12] {
            return Status::INVAL;
        }
        c::serve(|fake| fake.get_gpu_fabric_info(gpu, buffer).map(|()| CHANGE.get()(&mut buffer.0)))
    }
    CHANGE.set(change);
    Fixture::library(&machine(layout, "")).with_function(CALL, info as _)
}

#[test]
fn every_source_gives_every_field() {
    every_source("", |fixture| {
        let smi = fixture.open();
        let fabric = smi.fabric(3).unwrap().unwrap();
        assert_eq!((fabric.accelerator_id, fabric.bandwidth, fabric.latency_ns), (3, 800_000, 500));
        assert_eq!((fabric.pod_size, fabric.virtual_pod_id, fabric.virtual_pod_size), (72, 1, 8));
        assert_eq!(fabric.pod_id, 0x01234567_89ab_cdef_a5a5_0123456789ab_u128.to_be_bytes());
        assert_eq!(smi.fabric_bandwidth(3).unwrap(), 800_000);
        fixture.assert_quiet();
    });
}

#[rstest]
#[case("UALoE", "unconfigured", (FabricKind::Ualoe, FabricState::Unconfigured), false)]
#[case("UALoE", "configured", (FabricKind::Ualoe, FabricState::Configured), false)]
#[case("UALoE", "ready", (FabricKind::Ualoe, FabricState::Ready), true)]
#[case("UALLink", "active", (FabricKind::Ualink, FabricState::Active), true)]
#[case("UALink", "ppod_configured", (FabricKind::Ualink, FabricState::Configured), false)]
#[case("UALink", "vpod_configured", (FabricKind::Ualink, FabricState::Configured), false)]
#[case("UALink", "error", (FabricKind::Ualink, FabricState::Error), false)]
#[case("UALLink", "Active", (FabricKind::Ualink, FabricState::Unknown), false)]
#[case("ualoe", "active", (FabricKind::Unknown, FabricState::Active), false)]
fn a_fabric_is_supported_if_its_kind_is_known_and_it_is_ready(
    #[case] kind: &str,
    #[case] state: &str,
    #[case] expected: (FabricKind, FabricState),
    #[case] supported: bool,
) {
    every_source(&format!("link_type: {kind}, state: {state}"), |fixture| {
        let smi = fixture.open();
        let fabric = smi.fabric(0).unwrap().unwrap();
        assert_eq!(((fabric.kind, fabric.state), fabric.is_supported()), (expected, supported));
        assert_eq!(smi.fabric_bandwidth(0).unwrap(), if supported { 800_000 } else { 0 });
    });
}

#[rstest]
#[case("source-aliasing", AddressMode::SourceAliasing)]
#[case("source-identification", AddressMode::SourceIdentification)]
#[case("other", AddressMode::Unknown)]
fn every_source_gives_the_address_mode(#[case] word: &str, #[case] mode: AddressMode) {
    every_source(&format!("address_mode: {word}"), |fixture| {
        assert_eq!(fixture.open().fabric(0).unwrap().unwrap().address_mode, mode)
    });
}

#[test]
fn discovery_runs_once() {
    let fixture = Fixture::library("fabric-4");
    let smi = fixture.open();
    assert!([0, 1, 0].into_iter().all(|gpu| smi.fabric(gpu).unwrap().is_some()));
    assert_eq!((fixture.calls(CALL), fixture.calls("opendir")), (1 + 4, 0));
}

#[rstest]
#[case::extended("extended", |_: &mut [u8]| (), "it has the extended layout")]
#[case::nothing_written("extended", |bytes: &mut [u8]| bytes[12..256].fill(0xa5), "its layout is unknown")]
#[case::one_byte_more("extended", |bytes: &mut [u8]| bytes[256] = 0, "its layout is unknown")]
#[case::last_of_the_reserved("extended", |bytes: &mut [u8]| bytes[287] = 0, "its layout is unknown")]
#[case::only_the_first_field("extended", |bytes: &mut [u8]| bytes[13..256].fill(0xa5), "it has the extended layout")]
#[case::only_the_last_field(
    "extended",
    |bytes: &mut [u8]| (_, bytes[255]) = (bytes[12..256].fill(0xa5), 0),
    "it has the extended layout"
)]
#[case::gap_at_256("8-gpu", |bytes: &mut [u8]| bytes[256] = 0xa5, "its layout is unknown")]
#[case::bytes_289("8-gpu", |bytes: &mut [u8]| bytes[288] = 0, "its layout is unknown")]
#[case::stray_315("8-gpu", |bytes: &mut [u8]| bytes[315] = 0, "its layout is unknown")]
#[case::gap_at_256_of_320("16-gpu", |bytes: &mut [u8]| bytes[256] = 0xa5, "its layout is unknown")]
#[case::last_byte("16-gpu", |bytes: &mut [u8]| *bytes.last_mut().unwrap() = 0, "its layout is unknown")]
#[case::short_of_288("8-gpu", |bytes: &mut [u8]| bytes[287] = 0xa5, "its layout is unknown")]
#[case::bytes_300("8-gpu", |bytes: &mut [u8]| bytes[288..300].fill(0), "its layout is unknown")]
#[case::short_of_316("16-gpu", |bytes: &mut [u8]| bytes[315] = 0xa5, "its layout is unknown")]
#[case::past_320("16-gpu", |bytes: &mut [u8]| bytes[320] = 0, "its layout is unknown")]
fn another_layout_sends_every_gpu_to_sysfs(#[case] layout: &str, #[case] change: fn(&mut [u8]), #[case] why: &str) {
    let fixture = tampered(layout, change);
    assert_eq!(fixture.open().fabric(2).unwrap().unwrap().accelerator_id, 2);
    assert_eq!(
        (fixture.log(), fixture.calls(CALL)),
        (vec![format!("WARN reading the fabric from sysfs, not amd_smi: {why}")], 1)
    );
}

#[rstest]
#[case::padding_not_written(|bytes: &mut [u8]| bytes[316..320].fill(0xa5))]
#[case::version_1(|bytes: &mut [u8]| bytes[8..12].copy_from_slice(&1u32.to_ne_bytes()))]
fn harmless_differences_keep_the_library(#[case] change: fn(&mut [u8])) {
    let fixture = tampered("16-gpu", change);
    assert!(fixture.open().fabric(2).unwrap().is_some());
    fixture.assert_quiet();
}

#[test]
fn an_unknown_version_costs_the_fabric() {
    let fixture = tampered("16-gpu", |bytes| bytes[8..12].copy_from_slice(&2u32.to_ne_bytes()));
    assert_eq!(fixture.open().fabric(2).unwrap(), None);
    fixture.assert_logged("WARN GPU 2 has no fabric: its information has the unknown version 2");
}

#[test]
fn a_failing_probe_falls_back_to_sysfs() {
    let fixture = Fixture::library("fabric-4").failing(&format!("{CALL}=error"));
    assert!(fixture.open().fabric(3).unwrap().is_some());
    fixture.assert_logged(&format!("WARN reading the fabric from sysfs, not amd_smi: {CALL} failed with status 7"));
}

#[test]
fn a_failure_for_one_gpu_costs_only_its_fabric() {
    let fixture = Fixture::library("fabric-4").failing(&format!("{CALL}#3=error"));
    let smi = fixture.open();
    assert_eq!([0, 1, 2].map(|gpu| smi.fabric(gpu).unwrap().is_some()), [true, false, true]);
    fixture.assert_logged(&format!("WARN GPU 1 has no fabric: {CALL} failed"));
}

#[test]
fn a_library_without_the_function_has_no_fabric_and_no_fallback() {
    let fixture = Fixture::library(&machine("absent", ""));
    assert_eq!((fixture.open().fabric(3).unwrap(), fixture.calls("opendir")), (None, 0));
    assert_eq!(fixture.log(), [format!("WARN no GPU has a fabric: this amd_smi lacks {CALL}")]);
}

#[test]
fn a_gpu_with_no_fabric_or_past_the_count_has_no_bandwidth() {
    let fixture = Fixture::sysfs("radeon");
    let smi = fixture.open();
    assert_eq!((smi.fabric(1).unwrap(), smi.fabric(2).unwrap_err().kind()), (None, ErrorKind::InvalidArgument));
    assert_eq!([1, 2].map(|gpu| smi.fabric_bandwidth(gpu).unwrap()), [0, 0]);
    fixture.assert_quiet();
}

#[test]
fn the_limit_is_72_gpus() {
    let gpus: Vec<_> = (1..=73).map(|bus| format!("{{bdf: '{bus:02x}:00.0'}}")).collect();
    assert_eq!(Fixture::library(&format!("gpus: [{}]", gpus[..72].join(", "))).open().fabric(71).unwrap(), None);
    let fixture = Fixture::library(&format!("gpus: [{}]", gpus.join(", ")));
    let smi = fixture.open();
    assert_eq!(
        [smi.fabric(0).unwrap_err().kind(), smi.fabric_bandwidth(0).unwrap_err().kind()],
        [ErrorKind::Internal; 2]
    );
    assert_eq!(fixture.log(), ["WARN cannot look for a fabric among 73 GPUs: the limit is 72"]);
}

#[test]
fn an_absent_number_is_0_and_space_after_a_value_is_dropped() {
    let fixture = Fixture::sysfs("fabric-4");
    fixture.os.remove(format!("{FOLDER}/latency")).set_file(format!("{FOLDER}/accel_state"), "ready \r\n");
    let fabric = fixture.open().fabric(1).unwrap().unwrap();
    assert_eq!((fabric.latency_ns, fabric.state), (0, FabricState::Ready));
}

#[test]
fn a_damaged_number_costs_that_gpus_fabric() {
    for name in ["accel_id", "bandwidth", "latency", "ppod_size", "vpod_id", "vpod_size"] {
        let (fixture, path) = (Fixture::sysfs("fabric-4"), format!("{FOLDER}/{name}"));
        fixture.os.set_file(&path, "4294967296\n");
        assert_eq!([0, 1].map(|gpu| fixture.open().fabric(gpu).unwrap().is_some()), [true, false]);
        fixture.assert_logged(&format!("WARN {path}: expected a number in range"));
        fixture.os.make_unreadable(&path);
        assert_eq!(fixture.open().fabric(1).unwrap(), None);
        assert!(fixture.log().last().unwrap().contains("cannot be read"), "{:?}", fixture.log());
    }
}

#[rstest]
#[case("0123456789abcdefa5a50123456789ab")]
#[case("01234567-89ab-cdef-a5a5-0123456789a")]
#[case("0123456g-89ab-cdef-a5a5-0123456789ab")]
#[case("+1234567-89ab-cdef-a5a5-0123456789ab")]
fn a_malformed_pod_id_is_all_zeros(#[case] text: &str) {
    let fixture = Fixture::sysfs("fabric-4");
    fixture.os.set_file(format!("{FOLDER}/ppod_id"), text);
    assert_eq!(fixture.open().fabric(1).unwrap().unwrap().pod_id, [0; 16]);
    fixture.assert_logged(&format!("WARN {FOLDER}/ppod_id: expected a UUID"));
}

#[test]
fn a_gpu_with_no_card_has_no_fabric() {
    let fixture = Fixture::sysfs("fabric-4");
    fixture.os.remove("/sys/class/drm");
    assert_eq!(fixture.open().fabric(1).unwrap(), None);
}

#[test]
fn each_gpu_has_a_fabric_of_its_own_in_whatever_order_the_source_lists_them() {
    let gpu = |(bus, id)| {
        format!("{{bdf: '{bus}:00.0', fabric: {{accelerator_id: {id}, bandwidth: {id}00, virtual_pod_id: {id}1}}}}")
    };
    let gpus = [(93, 7), (13, 5), (53, 9)].map(gpu).join(", ");
    for layout in ["8-gpu", "16-gpu", "extended"] {
        let software = format!("{{amd_smi: {{fabric_layout: {layout}}}}}");
        Fixture::both(&format!("{{extends: fabric-4, nics: [], gpus: [{gpus}], software: {software}}}"), |fixture| {
            let smi = fixture.open();
            for (bus, id) in [(93, 7), (13, 5), (53, 9)] {
                let index = smi.index_of(crate::fixture::at(&format!("{bus}:00.0"))).unwrap();
                let fabric = smi.fabric(index).unwrap().unwrap();
                let numbers = [fabric.accelerator_id, smi.fabric_bandwidth(index).unwrap(), fabric.virtual_pod_id];
                assert_eq!(numbers, [id, id * 100, id * 10 + 1]);
            }
        });
    }
}
