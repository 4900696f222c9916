use std::sync::Arc;

use ringlab_base::ErrorKind;
use ringlab_contracts::{gpu, rocr};
use ringlab_fake_rocmwrap::{CODE_OBJECT, exports};
use ringlab_gpu::{DeviceIndex, Gpu, GpuRuntime};
use ringlab_rocmwrap::hip::{self, Hip, HipLibrary};
use ringlab_rocmwrap::rocr::{Rocr, RocrLibrary};
use ringlab_rocmwrap::{PARAMETERS, Rocm};
use rstest::rstest;

use crate::fixture::Fixture;

#[test]
fn the_real_binding_keeps_the_runtimes_contract_on_the_fakes_c_functions() {
    for (name, check) in gpu::CHECKS {
        let fixture = Fixture::plain().with("RINGLAB_HIP_KERNELS=/k.hsaco NCCL_CUMEM_ENABLE=1");
        let _bound = fixture.fake().add_libraries(fixture.os.set_file("/k.hsaco", CODE_OBJECT));
        let rocm = Rocm::load(&fixture.context()).unwrap();
        assert!(rocm.features().cumem);
        // A load through the BAR is no C function, so the fake sees none.
        assert_eq!(check(&Gpu::new(&fixture.context(), Arc::new(rocm), DeviceIndex(1)).unwrap()), Ok(()), "{name}");
        fixture.lab.assert_clean();
    }
}

#[test]
fn rocr_keeps_its_contract_directly_and_through_the_real_binding() {
    for (_, check) in rocr::CHECKS {
        let fixture = Fixture::plain();
        let fake = fixture.fake();
        let _bound = fake.add_libraries(&fixture.os);
        check(&fake);
        check(&RocrLibrary::load(&fixture.context()).unwrap());
        fixture.lab.assert_clean();
    }
}

#[test]
fn two_processes_on_one_thread_each_reach_their_own_fake() {
    let first = Fixture::plain().with("HIP_VISIBLE_DEVICES=1");
    let second = Fixture::join(&first.lab);
    let _first = first.fake().add_libraries(&first.os);
    let of_first = Rocm::load(&first.context()).unwrap();
    {
        let _second = second.fake().add_libraries(&second.os);
        assert_eq!(Rocm::load(&second.context()).unwrap().device_count().unwrap(), 2);
    }
    assert_eq!(of_first.device_count().unwrap(), 1);
}

#[test]
fn a_missing_or_old_hip_is_a_system_error_that_names_every_file() {
    let fixture = Fixture::new(|machine| machine.software.hip.runtime_version = 50_221_153);
    let _bound = fixture.fake().add_libraries(&fixture.os);
    let error = Rocm::load(&fixture.context()).err().unwrap();
    assert_eq!(error.kind(), ErrorKind::System);
    let cause = error.cause().replace(": cannot open shared object file: No such file or directory", " is absent");
    let findings =
        "libamdhip64.so.7 is absent; libamdhip64.so.6 is absent; libamdhip64.so lacks hipGetDevicePropertiesR0600";
    assert_eq!(cause, format!("cannot load HIP 6 or later: {findings}"));
    fixture.lab.assert_clean();
}

#[test]
fn a_function_that_the_library_lacks_fails_when_it_is_called() {
    let fixture = Fixture::plain();
    fixture
        .os
        .add_library("libamdhip64.so.6", exports::hip::symbols().into_iter().filter(|(name, _)| *name != "hipInit"));
    let hip = HipLibrary::load(&*fixture.os.os().libraries).unwrap();
    assert_eq!([hip.has("hipInit"), hip.has("hipFree")], [false, true]);
    // SAFETY: neither has a pointer among its arguments.
    assert_eq!(unsafe { [hip.hipInit(0), hip.hipSetDevice(0)] }, [hip::ERROR_SYMBOL_NOT_FOUND, hip::ERROR_NO_DEVICE]);
}

#[rstest]
#[case("/opt/rocm/lib")]
#[case("/opt/rocm/lib/")]
fn rocr_is_looked_for_only_in_the_folder_that_is_named(#[case] folder: &str) {
    let fixture = Fixture::plain().with(&format!("RCCL_ROCR_PATH={folder}"));
    let _bound = fixture.fake().add_libraries(&fixture.os);
    assert!(!Rocm::load(&fixture.context()).unwrap().features().dmabuf);
    fixture.assert_logged("WARN cannot load ROCr: /opt/rocm/lib/libhsa-runtime64.so.1: cannot open");
    fixture.os.add_library("/opt/rocm/lib/libhsa-runtime64.so", exports::rocr::symbols());
    assert!(Rocm::load(&fixture.context()).unwrap().features().dmabuf);
}

#[test]
fn an_older_rocr_lacks_the_dmabuf_functions() {
    let fixture = Fixture::new(|machine| machine.software.rocr.dmabuf_export = false);
    let _bound = fixture.fake().add_libraries(&fixture.os);
    let rocr = RocrLibrary::load(&fixture.context()).unwrap();
    assert_eq!([rocr.has("hsa_init"), rocr.has("hsa_amd_portable_export_dmabuf")], [true, false]);
}

#[test]
fn a_hip_that_cannot_start_is_an_error_but_one_with_no_device_is_not() {
    let fixture = Fixture::plain().with("hipInit=error:hipErrorInsufficientDriver");
    let error = fixture.fake().start(&fixture.context()).err().unwrap();
    assert_eq!(
        (error.kind(), error.cause()),
        (ErrorKind::Device, "hipInit failed with hipErrorInsufficientDriver (35)")
    );
    let fixture = Fixture::new(|machine| *machine = machine.with_gpus(0));
    let runtime = fixture.runtime();
    assert_eq!((runtime.name(), runtime.device_count().unwrap(), runtime.features()), ("HIP", 0, Default::default()));
}

#[rstest]
#[case("", false)]
#[case("0", false)]
#[case("1", true)]
#[case("00", true)]
#[case("10", true)]
fn launch_blocking_is_any_text_but_0(#[case] value: &str, #[case] expected: bool) {
    assert_eq!(Fixture::plain().with(&format!("CUDA_LAUNCH_BLOCKING={value}")).features().launch_blocking, expected);
}

#[test]
fn the_parameters_have_upstreams_defaults() {
    let defaults: Vec<_> =
        PARAMETERS.iter().filter_map(|param| Some((param.name(), param.default_integer()?))).collect();
    let expected = [
        ("NCCL_CUMEM_ENABLE", -2),
        ("NCCL_CUMEM_HOST_ENABLE", -1),
        ("NCCL_DMABUF_ENABLE", 1),
        ("RCCL_FORCE_ENABLE_DMABUF", 0),
    ];
    assert_eq!(defaults, expected);
}
