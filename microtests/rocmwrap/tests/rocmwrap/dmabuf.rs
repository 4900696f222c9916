use ringlab_fake_machine::Machine;
use ringlab_gpu::{DeviceAddress, DeviceIndex, Export, Exporter, GpuRuntime, Placement};
use rstest::rstest;

use crate::fixture::Fixture;

type Change = fn(&mut Machine);

const BY_RANGE: Exporter = Exporter::AddressRange { over_pcie: false };

/// No transport can export, and ROCr was never started on the gate's behalf.
#[track_caller]
fn assert_closed(fixture: &Fixture, reason: &str) {
    let gpu = fixture.gpu(0);
    let features = gpu.runtime().features();
    assert_eq!([features.dmabuf, features.hsa_exporter, features.dmabuf_forced], [false; 3]);
    fixture.assert_logged(reason);
    let memory = gpu.allocate(4096, Placement::Network).unwrap();
    for exporter in [Exporter::Hsa, BY_RANGE] {
        assert_eq!(gpu.export_dmabuf(memory.address(), 4096, exporter).err().unwrap().cause(), "DMA-BUF is off");
    }
    // SAFETY: nothing is closed while DMA-BUF is off.
    assert!(unsafe { gpu.runtime().close_dmabuf(Export { descriptor: 5, offset: 0 }) }.is_err());
    drop((memory, gpu));
    assert!(!fixture.calls().contains(&"hsa_shut_down"));
    fixture.lab.assert_clean();
}

#[test]
fn the_gate_opens_by_default_and_holds_rocr_until_the_runtime_goes() {
    let fixture = Fixture::plain();
    let runtime = fixture.runtime();
    let features = runtime.features();
    assert_eq!([features.dmabuf, features.hsa_exporter, features.dmabuf_forced], [true, true, false]);
    let rocr: Vec<_> = fixture.calls().into_iter().filter(|call| call.starts_with("hsa_")).collect();
    assert_eq!(rocr, ["hsa_system_get_info", "hsa_system_get_info", "hsa_system_get_info", "hsa_init"]);
    fixture.assert_logged("INFO ROCr version 1.18");
    fixture.assert_logged("INFO DMA-BUF is on");
    drop(runtime);
    assert_eq!((fixture.calls(), fixture.warnings()), (vec!["hsa_shut_down"], vec![]));
    fixture.lab.assert_clean();
}

#[rstest]
#[case::switched_off("NCCL_DMABUF_ENABLE=0", |_: &mut Machine| {}, "INFO DMA-BUF is off: NCCL_DMABUF_ENABLE=0")]
#[case::no_major("hsa_system_get_info#1=error", |_: &mut Machine| {}, "WARN DMA-BUF is off: hsa_system_get_info failed with HSA_STATUS_ERROR (4096)")]
#[case::no_minor("hsa_system_get_info#2=error:77", |_: &mut Machine| {}, "WARN DMA-BUF is off: hsa_system_get_info failed with status 77")]
#[case::no_answer("hsa_system_get_info#3=error", |_: &mut Machine| {}, "INFO DMA-BUF is off: hsa_system_get_info failed")]
#[case::no_init("hsa_init=error", |_: &mut Machine| {}, "INFO DMA-BUF is off: hsa_init failed")]
#[case::unsupported_though_forced("RCCL_FORCE_ENABLE_DMABUF=1", |m: &mut Machine| m.software.rocr.dmabuf = false, "INFO DMA-BUF is off: ROCr does not")]
#[case::no_export("", |m: &mut Machine| m.software.rocr.dmabuf_export = false, "INFO DMA-BUF is off: ROCr has no hsa_amd_portable_export_dmabuf")]
fn each_check_closes_the_gate_and_says_why(#[case] words: &str, #[case] change: Change, #[case] reason: &str) {
    assert_closed(&Fixture::new(change).with(words), reason);
}

/// Upstream arms its gate before it looks at the kernel, and leaves it so.
#[rstest]
#[case(|m: &mut Machine| m.kernel.config.truncate(1), "/boot/config-6.8.0-60-generic lacks CONFIG_PCI_P2PDMA")]
#[case(|m: &mut Machine| (m.kernel.config_path, m.kernel.symbols) = (None, Some(vec![])), "/proc/kallsyms lacks")]
fn a_kernel_without_support_leaves_the_gate_closed(#[case] change: Change, #[case] reason: &str) {
    assert_closed(&Fixture::new(change), &format!("INFO DMA-BUF is off: {reason}"));
}

/// Upstream takes this for support.
#[test]
fn unreadable_symbols_prove_nothing() {
    let fixture = Fixture::new(|machine| machine.kernel.config_path = None);
    fixture.os.make_unreadable("/proc/kallsyms");
    assert_closed(&fixture, "INFO DMA-BUF is off: there is no kernel configuration, and no /proc/kallsyms");
    fixture.assert_logged("WARN cannot read /proc/kallsyms: Permission denied");
}

#[test]
fn force_overrides_the_switch_and_the_kernel_with_a_warning() {
    let fixture = Fixture::new(|machine| machine.kernel.config = vec!["CONFIG_X=y".into()]);
    let features = fixture.with("RCCL_FORCE_ENABLE_DMABUF=1 NCCL_DMABUF_ENABLE=0");
    assert!(features.features().dmabuf_forced);
    assert_eq!(features.warnings(), ["RCCL_FORCE_ENABLE_DMABUF is set, so the kernel is not checked for DMA-BUF"]);
}

#[test]
fn cumem_overrides_the_switch_with_a_warning_but_not_the_kernel() {
    let words = "NCCL_CUMEM_ENABLE=1 NCCL_DMABUF_ENABLE=0";
    let fixture = Fixture::plain().with(words);
    assert!(fixture.features().dmabuf);
    assert_eq!(fixture.warnings(), ["NCCL_DMABUF_ENABLE=0 is ignored, as cuMem needs DMA-BUF"]);
    assert!(!Fixture::new(|machine| machine.kernel.config.truncate(1)).with(words).features().dmabuf);
}

#[test]
fn a_machine_without_rocr_has_hip_and_no_dmabuf() {
    assert!(!Fixture::new(|machine| machine.software.rocr.installed = false).features().dmabuf);
}

#[test]
fn a_failure_to_shut_down_is_a_warning() {
    let fixture = Fixture::plain().with("hsa_shut_down=error");
    fixture.features();
    assert_eq!(fixture.warnings(), ["hsa_shut_down failed with HSA_STATUS_ERROR (4096)"]);
}

#[rstest]
#[case("hsa_amd_portable_export_dmabuf", Exporter::Hsa)]
#[case("hipMemGetHandleForAddressRange", Exporter::AddressRange { over_pcie: true })]
fn an_export_that_fails_or_gives_no_descriptor_is_an_error(#[case] call: &'static str, #[case] exporter: Exporter) {
    let fixture = Fixture::plain().with(&format!("{call}#1=error"));
    let gpu = fixture.gpu(0);
    let memory = gpu.allocate(4096, Placement::Network).unwrap();
    let export = || gpu.export_dmabuf(memory.address(), 4096, exporter).map(|exported| exported.export().offset);
    assert!(export().unwrap_err().cause().starts_with(&format!("{call} failed")));
    assert_eq!(export().unwrap(), 0);
    let silent = fixture.lying(call, |_| {}).export_dmabuf(DeviceIndex(0), DeviceAddress(4096), 4096, exporter);
    assert_eq!(silent.unwrap_err().cause(), format!("{call} gave -1"));
    drop((memory, gpu));
    fixture.lab.assert_clean();
}
