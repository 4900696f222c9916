//! The libraries' names, symbols and versions.

use std::collections::BTreeSet;
use std::process::Command;

use ringlab_testkit::{need, require};
use rstest::rstest;

use crate::{LIBS, Ran, ringlab};

fn binutil(name: &str, options: &str, file: &str) -> Result<String, ringlab_testkit::Missing> {
    let program = need::program(name, "apt-get install binutils")?;
    Ok(Ran::of(Command::new(program).args(options.split(' ')).arg(LIBS.join(file))).succeeded())
}

fn functions(file: &str) -> Result<BTreeSet<String>, ringlab_testkit::Missing> {
    let listing = binutil("nm", "-D --defined-only", file)?;
    Ok(listing.lines().filter_map(|line| Some(line.split_once(" T ")?.1.to_owned())).collect())
}

#[rstest]
#[case("libamd_smi.so", "libamd_smi.so.26", "amdsmi_", "", "amdsmi_init amdsmi_get_cpu_socket_power")]
#[case(
    "libamdhip64.so",
    "libamdhip64.so.7",
    "hip",
    "@@hip_",
    "hipMalloc@@hip_4.2 __hipRegisterFatBinary@@hip_4.2 hipStreamIsCapturing@@hip_4.3 hipStreamWaitValue64@@hip_4.4 \
     hipStreamGetCaptureInfo@@hip_4.5 hipMemCreate@@hip_5.1 hipLaunchHostFunc@@hip_5.3 \
     hipGetDevicePropertiesR0600@@hip_6.0 hipMemGetHandleForAddressRange@@hip_6.5"
)]
#[case("libhsa-runtime64.so", "libhsa-runtime64.so.1", "hsa_", "@@ROCR_1", "hsa_init@@ROCR_1 hsa_queue_create@@ROCR_1")]
#[case("libroctx64.so", "libroctx64.so.4", "roctx", "@@ROCTX_4.1", "roctxRangePushA@@ROCTX_4.1")]
#[case("libroctracer64.so.4", "libroctracer64.so.4", "roctracer_", "@@ROCTRACER_4.0", "roctracer_stop@@ROCTRACER_4.0")]
fn a_library_has_its_vendors_names_and_versions(
    #[case] file: &str,
    #[case] soname: &str,
    #[case] prefix: &str,
    #[case] version: &str,
    #[case] samples: &str,
) {
    let functions = require!(functions(file));
    for name in &functions {
        assert!(name.trim_start_matches('_').starts_with(prefix), "{file} exports {name}");
        assert!(name.contains(version) && name.contains('@') != version.is_empty(), "{file} exports {name}");
    }
    samples.split(' ').for_each(|sample| assert!(functions.contains(sample), "{file} lacks {sample}"));
    assert!(require!(binutil("readelf", "-d", file)).contains(&format!("[{soname}]")));
    assert!(LIBS.join(soname).is_file());
}

#[test]
fn every_call_that_can_be_failed_is_exported() {
    let mut exported = BTreeSet::new();
    for file in [
        "libamd_smi.so",
        "libamdhip64.so",
        "libhsa-runtime64.so",
        "libroctx64.so",
        "libroctracer64.so.4",
        "libnccl.so.2",
    ] {
        exported.extend(require!(functions(file)).iter().map(|name| name.split('@').next().unwrap().to_owned()));
    }
    let listed = Ran::of(ringlab().args(["run", "--list"])).succeeded();
    let is_missing = |name: &&str| !exported.contains(*name) && !name.starts_with("net.");
    assert_eq!(listed.lines().filter(is_missing).collect::<Vec<_>>(), ["barrier", "rocshmem"]);
    assert!(listed.lines().is_sorted_by(|a, b| a < b) && listed.lines().count() > 1000);
    // AMD's Python package binds 184 as it is imported, and its newer bindings know 245.
    assert!(exported.iter().filter(|name| name.starts_with("amdsmi_")).count() >= 248);
}

#[test]
fn the_fakes_export_only_what_ringlabs_own_libraries_call() {
    let expected = ["bind", "observe", "refuse", "stream"].map(|name| format!("ringlab_fakes_{name}"));
    assert!(require!(functions("libringlab-fakes.so")).into_iter().eq(expected));
}

#[test]
fn without_a_machine_nothing_hides_a_real_rocm() {
    let folder = Ran::of(ringlab().args(["libs", "--collectives"])).succeeded();
    let script = r#"echo "${LD_LIBRARY_PATH%%:*}"; cd "${LD_LIBRARY_PATH%%:*}" && ls -L"#;
    let seen = Ran::of(ringlab().args(["run", "--", "sh", "-c", script])).succeeded();
    let names = seen.strip_prefix(&folder).unwrap();
    assert!(names.contains("librccl.so.1") && names.lines().all(|name| name.contains("ccl")), "{names}");
}
