//! The library backend, through the real binding.

use std::ffi::c_char;
use std::ptr;

use ringlab_amdsmi::sys::{self, EnumerationInfo, FirmwareInfo, Handle, Status};
use ringlab_amdsmi::{AmdSmi, Binding, Link, LinkKind, Source};
use ringlab_base::ErrorKind;
use ringlab_fake_amdsmi::c;
use rstest::rstest;

use crate::fixture::{Fixture, NODES, addresses, at};

#[test]
fn it_is_started_for_gpus_alone_and_its_version_is_logged() {
    extern "C" fn init(flags: u64) -> Status {
        if flags == 2 { c::serve(|fake| fake.init(flags)) } else { Status::INVAL }
    }
    let fixture = Fixture::library("radeon").with_function("amdsmi_init", init as _);
    fixture.os.set_variable("NCCL_DEBUG", "INFO");
    assert_eq!(fixture.open().source(), Source::Library);
    fixture.assert_logged("INFO amd_smi version 26.0.2");
    fixture.assert_logged("INFO GPUs found by Library: 2");
}

#[test]
fn it_is_stopped_once_by_closing_or_by_dropping() {
    let fixture = Fixture::library("radeon");
    fixture.open().close().unwrap();
    assert_eq!(fixture.calls("amdsmi_shut_down"), 1);
    drop(fixture.open());
    assert_eq!((fixture.calls("amdsmi_init"), fixture.calls("amdsmi_shut_down")), (2, 2));
    fixture.lab.assert_clean();
}

#[test]
fn a_failure_to_stop_is_an_error_with_the_librarys_words() {
    let fixture = Fixture::library("radeon").failing("amdsmi_shut_down=error");
    assert_eq!(fixture.open().close().unwrap_err().kind(), ErrorKind::Internal);
    assert_eq!(fixture.log(), ["ERROR amdsmi_shut_down failed with status 7: AMDSMI_STATUS_API_FAILED"]);
    fixture.lab.assert_clean();
}

#[test]
fn a_status_with_no_words_still_has_its_number() {
    extern "C" fn no_text(_: Status, _: *mut *const c_char) -> Status {
        Status::SUCCESS
    }
    extern "C" fn refusing(_: Status, text: &mut *const c_char) -> Status {
        *text = c"not to be read".as_ptr();
        Status::INVAL
    }
    for function in [no_text as _, refusing as _, ptr::null()] {
        let fixture = Fixture::library("radeon")
            .with_function("amdsmi_status_code_to_string", function)
            .failing("amdsmi_get_fw_info=error");
        assert_eq!(fixture.open().firmware_version(0).unwrap_err().cause(), "amdsmi_get_fw_info failed with status 7");
    }
}

#[rstest]
#[case("amdsmi_init", 1)]
#[case("amdsmi_get_lib_version", 1)]
#[case("amdsmi_get_socket_handles", 1)]
#[case("amdsmi_get_socket_handles", 2)]
#[case("amdsmi_get_processor_handles", 1)]
#[case("amdsmi_get_processor_handles", 4)]
#[case("amdsmi_get_processor_type", 2)]
#[case("amdsmi_get_gpu_enumeration_info", 2)]
#[case("amdsmi_get_gpu_bdf_id", 1)]
fn a_failure_while_listing_stops_what_was_started_and_falls_back_to_sysfs(#[case] call: &str, #[case] nth: u64) {
    let fixture = Fixture::library("radeon").failing(&format!("{call}#{nth}=error"));
    let smi = fixture.open();
    assert_eq!((smi.source(), smi.devices().len(), fixture.calls(call)), (Source::Sysfs, 2, nth));
    let cause = format!("{call} failed with status 7: AMDSMI_STATUS_API_FAILED");
    assert_eq!(fixture.log(), [format!("ERROR {cause}"), format!("WARN reading sysfs, not amd_smi: {cause}")]);
    fixture.lab.assert_clean();
}

#[test]
fn a_missing_library_falls_back_to_sysfs_and_fails_only_if_that_does() {
    let fixture = Fixture::library("radeon").failing("dlopen=error");
    assert_eq!(fixture.open().source(), Source::Sysfs);
    fixture.assert_logged("WARN reading sysfs, not amd_smi: dlopen: libamd_smi.so: cannot open");
    fixture.os.make_unreadable(NODES);
    assert_eq!(fixture.try_open().err().map(|error| error.kind()), Some(ErrorKind::Internal));
}

#[rstest]
#[case("libamd_smi.so.26")]
#[case("libamd_smi.so.27")]
fn a_versioned_name_serves_where_the_bare_one_does_not_load(#[case] name: &str) {
    let fixture = Fixture::library("radeon").failing("dlopen#1=error");
    fixture.os.add_library(name, c::symbols(&fixture.fake));
    assert_eq!(fixture.open().source(), Source::Library);
}

#[test]
fn a_missing_function_is_an_error_only_when_it_is_used() {
    let fixture = Fixture::library("radeon").with_function("amdsmi_get_fw_info", ptr::null());
    let smi = fixture.open();
    fixture.assert_quiet();
    assert_eq!(smi.firmware_version(0).unwrap_err().kind(), ErrorKind::Internal);
    fixture.assert_logged("ERROR amdsmi_get_fw_info failed with status 5: AMDSMI_STATUS_FAIL_LOAD_SYMBOL");
}

#[test]
fn f9_and_bug_4_cpus_are_not_counted_as_gpus() {
    /// Takes the machine's first GPU for a CPU. The fake, like today's library, lists none itself.
    extern "C" fn first_is_a_cpu(processor: Handle, kind: &mut u32) -> Status {
        *kind = if processor.0.is_multiple_of(8) {
            ringlab_amdsmi::sys::PROCESSOR_AMD_CPU
        } else {
            ringlab_amdsmi::sys::PROCESSOR_AMD_GPU
        };
        Status::SUCCESS
    }
    let fixture = Fixture::library("mi300x-8").with_function("amdsmi_get_processor_type", first_is_a_cpu as _);
    let smi = fixture.open();
    assert_eq!(smi.source(), Source::Library);
    assert!(smi.devices().iter().map(|device| device.runtime_index).eq(0..7));
    fixture.assert_quiet();
}

#[test]
fn an_address_that_leads_to_no_listed_gpu_is_an_error() {
    extern "C" fn other(_: u64, processor: &mut Handle) -> Status {
        *processor = Handle(1);
        Status::SUCCESS
    }
    let fixture = Fixture::library("radeon").with_function("amdsmi_get_processor_handle_from_bdf", other as _);
    assert_eq!(fixture.open().index_of(at("09:00.0")).unwrap_err().cause(), "there is no GPU at 0000:09:00.0");
}

#[test]
fn gpus_come_in_hips_order_with_its_gaps_closed() {
    extern "C" fn sparse(gpu: Handle, info: &mut EnumerationInfo) -> Status {
        let tripled =
            |own: EnumerationInfo| EnumerationInfo { hip_id: own.hip_id * 3 + 1, hip_uuid: [b'X'; 256], ..own };
        c::serve(|fake| fake.get_gpu_enumeration_info(gpu).map(|own| *info = tripled(own)))
    }
    let fixture = Fixture::library("{extends: mi210-8, gpu_count: 3}")
        .with_function("amdsmi_get_gpu_enumeration_info", sparse as _);
    let smi = fixture.open();
    assert_eq!(addresses(&smi), ["0000:63:00.0", "0000:43:00.0", "0000:03:00.0"]);
    assert!(smi.devices().iter().map(|device| (device.runtime_index, device.unique_id)).eq([(0, 0), (1, 0), (2, 0)]));
}

/// Counts `COUNT` sockets, and then fills in those that there are.
extern "C" fn sockets<const COUNT: u32>(count: &mut u32, array: *mut Handle) -> Status {
    if array.is_null() {
        *count = COUNT;
        return Status::SUCCESS;
    }
    // SAFETY: the caller's array has room for its count.
    unsafe { c::amdsmi_get_socket_handles(count, array) }
}

#[test]
fn a_list_may_shrink_between_the_two_calls_but_an_absurd_count_is_refused() {
    let fixture = Fixture::library("radeon").with_function("amdsmi_get_socket_handles", sockets::<4096> as _);
    assert_eq!((fixture.open().source(), fixture.open().devices().len()), (Source::Library, 2));
    let fixture = fixture.with_function("amdsmi_get_socket_handles", sockets::<4097> as _);
    assert_eq!(fixture.open().source(), Source::Sysfs);
    fixture.assert_logged("amdsmi_get_socket_handles failed with status 43");
}

#[test]
fn a_library_with_no_gpus_has_no_fabric_to_probe() {
    let fixture = Fixture::library("fabric-4").with_function("amdsmi_get_socket_handles", sockets::<0> as _);
    assert_eq!(fixture.open().fabric_bandwidth(0).unwrap(), 0);
    assert_eq!(fixture.calls("amdsmi_get_gpu_fabric_info"), 0);
}

#[rstest]
#[case("{bandwidth_min: 64, bandwidth_max: 448}", (LinkKind::Xgmi, 1, 7, 15, (64, 448)))]
#[case("{bandwidth_min: 64, bandwidth_max: 191, weight: 30}", (LinkKind::Xgmi, 1, 2, 30, (64, 191)))]
#[case("{bandwidth_min: 0, bandwidth_max: 448}", (LinkKind::Xgmi, 1, 1, 15, (0, 448)))]
#[case("{kind: pcie, bandwidth_min: 1, weight: 52}", (LinkKind::Pcie, 2, 1, 52, (0, 0)))]
#[case("{kind: unknown}", (LinkKind::Unknown, 2, 1, 15, (0, 0)))]
fn a_link_is_as_the_library_says_and_xgmi_links_are_counted(
    #[case] rule: &str,
    #[case] expected: (LinkKind, u64, u64, u64, (u64, u64)),
) {
    let fixture = Fixture::library(&format!("{{extends: radeon, links: [{rule}]}}"));
    let Link { kind, hops, count, weight, bandwidth, .. } = fixture.open().link(0, 1).unwrap();
    assert_eq!((kind, hops, count, weight, bandwidth), expected);
}

#[test]
fn a_gpus_link_to_itself_is_internal() {
    assert_eq!(Fixture::library("radeon").open().link(1, 1).unwrap().kind, LinkKind::Internal);
}

#[rstest]
#[case("amdsmi_topo_get_link_type")]
#[case("amdsmi_topo_get_link_weight")]
#[case("amdsmi_get_minmax_bandwidth_between_processors")]
fn a_failing_link_query_is_an_error(#[case] call: &str) {
    let fixture = Fixture::library("mi300x-8").failing(&format!("{call}=error"));
    assert_eq!(fixture.open().link(0, 1).unwrap_err().kind(), ErrorKind::Internal);
    fixture.assert_logged(&format!("ERROR {call} failed"));
}

#[test]
fn an_xgmi_route_may_have_no_bandwidth() {
    let fixture = Fixture::library("mi250x-8").failing("amdsmi_get_minmax_bandwidth_between_processors=error:2");
    let link = fixture.open().link(0, 1).unwrap();
    assert_eq!((link.kind, link.count, link.bandwidth), (LinkKind::Xgmi, 1, (0, 0)));
    fixture.assert_quiet();
}

#[test]
fn the_firmware_is_that_of_the_compute_engine_or_else_the_first_or_else_0() {
    extern "C" fn listing<const COUNT: u8>(_: Handle, info: &mut FirmwareInfo) -> Status {
        info.count = COUNT;
        let entries = [(1, 10), (9, 20), (sys::FIRMWARE_MEC, 30)];
        info.list.iter_mut().zip(entries).for_each(|(entry, own)| (entry.id, entry.version) = own);
        Status::SUCCESS
    }
    for (function, version) in
        [(listing::<0> as _, 0), (listing::<2> as _, 10), (listing::<3> as _, 30), (listing::<255> as _, 30)]
    {
        let fixture = Fixture::library("radeon").with_function("amdsmi_get_fw_info", function);
        assert_eq!(fixture.open().firmware_version(0).unwrap(), version);
    }
}

#[test]
fn a_failing_look_up_of_an_address_is_the_librarys_error() {
    let fixture = Fixture::library("radeon").failing("amdsmi_get_processor_handle_from_bdf=error");
    let error = fixture.open().index_of(at("09:00.0")).unwrap_err();
    assert!(error.cause().starts_with("amdsmi_get_processor_handle_from_bdf failed with status 7"), "{error}");
}

#[test]
fn each_direction_of_a_link_is_asked_for_itself() {
    let one_way = "{from: 1, weight: 13, bandwidth_min: 10, bandwidth_max: 30}";
    Fixture::both(&format!("{{extends: radeon, links: [{one_way}]}}"), |fixture| {
        let smi = fixture.open();
        let links = [(0, 1), (1, 0)].map(|(from, to)| smi.link(from, to).unwrap());
        let expected = [(LinkKind::Pcie, 40, (0, 0)), (LinkKind::Xgmi, 13, (10, 30))];
        assert_eq!(links.map(|link| (link.kind, link.weight, link.bandwidth)), expected);
    });
}

#[test]
fn only_hips_number_orders_the_gpus() {
    extern "C" fn reversed(gpu: Handle, info: &mut EnumerationInfo) -> Status {
        c::serve(|fake| {
            fake.get_gpu_enumeration_info(gpu).map(|own| *info = EnumerationInfo { hip_id: 9 - own.hip_id, ..own })
        })
    }
    let fixture = Fixture::library("radeon");
    let plain = fixture.open();
    let fixture = fixture.with_function("amdsmi_get_gpu_enumeration_info", reversed as _);
    let facts = |smi: &ringlab_amdsmi::Smi, gpu: usize| {
        let device = smi.devices()[gpu];
        (device.address, device.node, smi.firmware_version(gpu).unwrap(), smi.index_of(device.address).unwrap() == gpu)
    };
    let smi = fixture.open();
    assert_eq!([facts(&smi, 1), facts(&smi, 0)], [facts(&plain, 0), facts(&plain, 1)]);
}

#[test]
fn a_release_that_is_loaded_comes_first_and_then_the_bare_name_and_the_newest() {
    extern "C" fn version<const MAJOR: u32>(numbers: &mut [u32; 3]) -> Status {
        *numbers = [MAJOR, 0, 0];
        Status::SUCCESS
    }
    let fixture = Fixture::library("radeon");
    let libraries = fixture.os.os().libraries;
    let major = || Binding::load(&*libraries).unwrap().get_lib_version().unwrap()[0];
    let functions = [("", version::<1> as _), (".26", version::<26> as _), (".27", version::<27> as _)];
    for (suffix, function) in functions {
        fixture.os.add_library(&format!("libamd_smi.so{suffix}"), [("amdsmi_get_lib_version", function)]);
    }
    let _fixture = fixture.failing("dlopen#1=error");
    assert_eq!([major(), major()], [27, 1]);
    let _loaded = libraries.open("libamd_smi.so.26").unwrap();
    assert_eq!(major(), 26);
}
