//! Building on demand, with a stand-in for the vendors' compilers.

use std::fs;
use std::path::Path;

use ringlab_gpu_tests::Toolchain;

/// A toolchain whose compilers note their arguments, and fail on a program that says so.
fn rocm(architecture: &str) -> Toolchain {
    let tool = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/device_code/compiler.sh");
    Toolchain::Rocm { hipcc: tool.clone(), clang: tool, architecture: architecture.into() }
}

#[test]
fn only_what_is_out_of_date_is_built_again() {
    let folder = tempfile::tempdir().unwrap();
    let build = |architecture: &str, source: &str, installation: &str| {
        let program = rocm(architecture).build(folder.path(), source, Path::new(installation)).unwrap();
        let made = fs::read_to_string(folder.path().join("made")).unwrap_or_default();
        fs::write(folder.path().join("made"), "").unwrap();
        assert!(program.is_file());
        made
    };
    assert_eq!(build("gfx942", "one", "/a"), "ringlab_device.bc\nprogram\n");
    assert_eq!(build("gfx942", "one", "/a"), "");
    assert_eq!(build("gfx942", "two", "/a"), "program\n");
    assert_eq!(build("gfx90a", "two", "/a"), "ringlab_device.bc\nprogram\n");
    assert_eq!(build("gfx90a", "two", "/b"), "ringlab_device.bc\nprogram\n");
    fs::remove_file(folder.path().join("program")).unwrap();
    assert_eq!(build("gfx90a", "two", "/b"), "program\n");
    let log = fs::read_to_string(folder.path().join("program.log")).unwrap();
    assert!(log.contains("gfx90a' -O0 -fgpu-rdc program.cu -Xoffload-linker ringlab_device.bc"), "{log}");
}

#[test]
fn a_failed_build_gives_its_log_every_time() {
    let folder = tempfile::tempdir().unwrap();
    let build = |source| rocm("gfx942").build(folder.path(), source, Path::new("/a"));
    build("fine").unwrap();
    for _ in 0..2 {
        assert!(build("broken").unwrap_err().ends_with("error: the program is broken\n"));
    }
}
