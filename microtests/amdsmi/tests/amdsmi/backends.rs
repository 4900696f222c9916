//! The choice of backend, and what holds for all of them.

use ringlab_amdsmi::{Link, LinkKind, PARAMETERS, Seams, Smi, Source};
use ringlab_base::ErrorKind;
use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_machine::Machine;
use rstest::rstest;

use crate::fixture::{Fixture, addresses, at};

const TWO_UNDER_WSL2: &str = "{extends: wsl2, gpus: [{bdf: '09:00.0'}, {bdf: '03:00.0'}]}";

fn with_runtime(fixture: &Fixture) -> ringlab_base::Result<Smi> {
    let context = fixture.os.context();
    Smi::open(
        &context,
        &Seams { amd_smi: None, runtime: Some(ringlab_fake_rocmwrap::runtime(fixture.os.process(), &context)) },
    )
}

#[test]
fn sysfs_is_the_default_and_loads_no_library() {
    let fixture = Fixture::sysfs("mi300x-8");
    let smi = fixture.open();
    assert_eq!((smi.source(), fixture.calls("dlopen")), (Source::Sysfs, 0));
    smi.close().unwrap();
    fixture.assert_quiet();
    assert_eq!(PARAMETERS.iter().map(|param| param.name()).collect::<Vec<_>>(), ["RCCL_USE_AMD_SMI_LIB"]);
}

#[test]
fn hip_is_not_asked_where_there_is_a_driver() {
    assert_eq!(with_runtime(&Fixture::sysfs("radeon")).unwrap().source(), Source::Sysfs);
}

#[test]
fn a_library_that_the_caller_has_is_not_loaded_again() {
    let fixture = Fixture::library("mi300x-8");
    let smi =
        Smi::open(&fixture.os.context(), &Seams { amd_smi: FakeAmdSmi::seam(fixture.os.process()), runtime: None });
    assert_eq!((smi.unwrap().source(), fixture.calls("dlopen")), (Source::Library, 0));
}

#[test]
fn the_library_and_sysfs_agree_with_each_other_and_the_machine_on_every_preset() {
    for name in Machine::preset_names().filter(|name| !["wsl2", "cpu-only"].contains(name)) {
        let fixture = Fixture::sysfs(name);
        let sysfs = fixture.open();
        fixture.os.set_variable("RCCL_USE_AMD_SMI_LIB", "1");
        let (library, machine) = (fixture.open(), fixture.lab.machine());
        assert_eq!((sysfs.source(), library.source()), (Source::Sysfs, Source::Library));
        assert_eq!([sysfs.devices().len(), library.devices().len()], [machine.gpu_count(); 2], "{name}");
        let own: Vec<_> = machine.gpus.iter().map(|gpu| sysfs.index_of(gpu.bdf).unwrap()).collect();
        for (a, gpu) in machine.gpus.iter().enumerate() {
            let device = library.devices()[a];
            assert_eq!(sysfs.devices()[own[a]], device, "{name}");
            assert_eq!((device.address, device.runtime_index, device.unique_id), (gpu.bdf, a, machine.unique_id(a)));
            assert_eq!(library.index_of(gpu.bdf).unwrap(), a);
            assert_eq!(
                [sysfs.firmware_version(own[a]), library.firmware_version(a)].map(Result::unwrap),
                [gpu.firmware.mec; 2]
            );
            assert_eq!(sysfs.fabric(own[a]).unwrap(), library.fabric(a).unwrap(), "{name}");
            for b in (0..own.len()).filter(|&b| b != a) {
                let links = [sysfs.link(own[a], own[b]), library.link(a, b)].map(Result::unwrap);
                assert_eq!(
                    links.map(|link| link.kind.to_string()),
                    [machine.link(a, b).kind.word(); 2],
                    "{name} {a} {b}"
                );
                assert_eq!((links[0].count, links[0].bandwidth), (links[1].count, links[1].bandwidth));
            }
        }
        drop(library);
        fixture.lab.assert_clean();
    }
}

#[test]
fn f8_partitions_are_distinct_devices_with_xgmi_between_them() {
    Fixture::both("{extends: mi300x-8-cpx, gpus: [{bdf: '03:00.0', partitions: 4}]}", |fixture| {
        let smi = fixture.open();
        assert_eq!(addresses(&smi), ["0000:03:00.0", "0000:03:00.1", "0000:03:00.2", "0000:03:00.3"]);
        for index in 1..4 {
            assert_eq!(smi.index_of(smi.devices()[index].address).unwrap(), index);
            assert_eq!(smi.link(0, index).unwrap().kind, LinkKind::Xgmi);
        }
    });
}

#[test]
fn bug_5_every_device_number_and_a_wide_domain_resolve() {
    let slots: Vec<_> = (0..32).map(|device| format!("1002a:c3:{device:02x}.3")).collect();
    let gpus: Vec<_> = slots.iter().map(|slot| format!("{{bdf: '{slot}'}}")).collect();
    Fixture::both(&format!("gpus: [{}]", gpus.join(", ")), |fixture| {
        let smi = fixture.open();
        assert_eq!(addresses(&smi), slots);
        assert!(slots.iter().map(|slot| smi.index_of(at(slot)).unwrap()).eq(0..32));
    });
}

#[test]
fn an_address_with_no_gpu_is_an_error_that_names_it() {
    Fixture::both("mi300x-8", |fixture| {
        let error = fixture.open().index_of(at("0001:0c:00.0")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Internal);
        assert!(error.to_string().contains("0001:0c:00.0"), "{error}");
        fixture.assert_logged(&format!("WARN {error}"));
    });
}

#[rstest]
#[case(0, 9, "ERROR there is no destination GPU 9 among 2")]
#[case(2, 1, "ERROR there is no source GPU 2 among 2")]
fn bug_6_a_link_to_an_unknown_gpu_names_that_side_and_asks_nothing(
    #[case] from: usize,
    #[case] to: usize,
    #[case] line: &str,
) {
    Fixture::both("radeon", |fixture| {
        assert_eq!(fixture.open().link(from, to).unwrap_err().kind(), ErrorKind::Internal);
        assert_eq!((fixture.log(), fixture.calls("amdsmi_topo_get_link_type")), (vec![line.to_owned()], 0));
    });
}

#[test]
fn an_unknown_gpu_has_no_firmware() {
    Fixture::both("radeon", |fixture| {
        assert_eq!(fixture.open().firmware_version(2).unwrap_err().kind(), ErrorKind::Internal)
    });
}

#[test]
fn f10_under_wsl2_the_runtime_lists_the_gpus_whatever_the_parameter_says() {
    Fixture::both(TWO_UNDER_WSL2, |fixture| {
        let smi = with_runtime(&fixture).unwrap();
        assert_eq!(
            (smi.source(), addresses(&smi)),
            (Source::Runtime, vec!["0000:09:00.0".into(), "0000:03:00.0".into()])
        );
        let device = smi.devices()[1];
        assert_eq!((device.runtime_index, device.unique_id, device.kfd_folder()), (1, 0, None));
        assert_eq!(smi.index_of(at("03:00.0")).unwrap(), 1);
        let Link { kind, hops, count, .. } = smi.link(0, 1).unwrap();
        assert_eq!((kind, hops, count), (LinkKind::Unknown, 1, 1));
        assert_eq!((smi.firmware_version(1).unwrap(), smi.fabric(1).unwrap()), (0, None));
        assert_eq!((fixture.calls("amdsmi_init"), fixture.calls("opendir")), (0, 0));
    });
}

#[test]
fn the_nvml_stand_in_knows_none_of_the_runtimes_gpus_and_that_is_no_warning() {
    let fixture = Fixture::sysfs(TWO_UNDER_WSL2);
    fixture.os.set_variable("NCCL_DEBUG", "INFO").set_variable("NCCL_DEBUG_SUBSYS", "GRAPH");
    assert_eq!(with_runtime(&fixture).unwrap().devices().len(), 2);
    fixture.assert_logged(
        "INFO GPU 1 has no known links or firmware: nvmlDeviceGetHandleByPciBusId(0000:03:00.0): there is no NVML",
    );
}

#[test]
fn under_wsl2_with_no_runtime_there_are_no_gpus() {
    let fixture = Fixture::library("wsl2");
    fixture.os.set_variable("NCCL_DEBUG", "INFO");
    let smi = fixture.open();
    assert_eq!((smi.source(), smi.devices().len(), fixture.calls("dlopen")), (Source::Runtime, 0, 0));
    fixture.assert_logged("INFO /dev/dxg exists, so this is WSL2, and there is no GPU runtime to ask");
    fixture.assert_logged("INFO GPUs found by Runtime: 0");
}

#[test]
fn a_gpu_that_the_runtime_cannot_describe_is_left_out() {
    let fixture = Fixture::sysfs(TWO_UNDER_WSL2);
    let context = fixture.os.context();
    let seams = Seams { amd_smi: None, runtime: Some(ringlab_fake_rocmwrap::runtime(fixture.os.process(), &context)) };
    let next = fixture.calls("hipDeviceGetPCIBusId") + 1;
    let fixture = fixture.failing(&format!("hipDeviceGetPCIBusId#{next}=error"));
    let smi = Smi::open(&context, &seams).unwrap();
    assert_eq!((addresses(&smi), smi.devices()[0].runtime_index), (vec!["0000:03:00.0".into()], 1));
    fixture.assert_logged("WARN GPU 0: ");
    let _rig = fixture.failing("hipGetDeviceCount=error");
    assert_eq!(Smi::open(&context, &seams).err().map(|error| error.kind()), Some(ErrorKind::Device));
}

#[test]
fn kinds_of_link_have_words() {
    let kinds = [LinkKind::Internal, LinkKind::Pcie, LinkKind::Xgmi, LinkKind::Unknown];
    assert_eq!(kinds.map(|kind| kind.to_string()), ["internal", "pcie", "xgmi", "unknown"]);
}
