//! The launcher.

mod loopback;

use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use ringlab_run::{keep_on_loopback, nvidia_gpus, use_libraries};
use rstest::rstest;

fn variable<'a>(command: &'a Command, name: &str) -> &'a str {
    command.get_envs().find(|(own, _)| *own == name).and_then(|(_, value)| value).and_then(OsStr::to_str).unwrap()
}

#[rstest]
#[case::no_mask(None, 3)]
#[case::indices(Some("2, 0"), 2)]
#[case::empty(Some(""), 0)]
#[case::ends_at_an_absent_index(Some("1,3,0"), 1)]
#[case::ends_at_nonsense(Some("-1,0"), 0)]
#[case::uuids(Some("GPU-8f6e,MIG-11aa"), 2)]
fn nvidia_gpus_are_the_numbered_device_files_that_the_mask_leaves(#[case] mask: Option<&str>, #[case] count: usize) {
    let dev = tempfile::tempdir().unwrap();
    assert_eq!(nvidia_gpus(dev.path(), mask), 0);
    for name in ["nvidia0", "nvidia4", "nvidia7", "nvidiactl", "nvidia-uvm", "null"] {
        std::fs::write(dev.path().join(name), "").unwrap();
    }
    assert_eq!(nvidia_gpus(dev.path(), mask), count);
}

#[test]
fn libraries_go_first_on_the_path_and_behind_the_user_s_preloads() {
    let mut command = Command::new("true");
    command.env("LD_PRELOAD", "profiler.so").env("LD_LIBRARY_PATH", "/opt/lib");
    use_libraries(&mut command, Path::new("/ours"), &["a.so", "b.so"]);
    assert_eq!(variable(&command, "LD_PRELOAD"), "profiler.so:/ours/a.so:/ours/b.so");
    assert_eq!(variable(&command, "LD_LIBRARY_PATH"), "/ours:/opt/lib");
}

#[test]
fn an_empty_path_does_not_add_the_working_folder() {
    let mut command = Command::new("true");
    use_libraries(command.env("LD_LIBRARY_PATH", ""), Path::new("/ours"), &[]);
    assert_eq!(variable(&command, "LD_LIBRARY_PATH"), "/ours");
}

#[test]
fn a_lone_program_keeps_the_interface_that_its_user_named() {
    let mut command = Command::new("true");
    keep_on_loopback(command.env("NCCL_SOCKET_IFNAME", "ib0").env_remove("GLOO_SOCKET_IFNAME"));
    assert_eq!(["NCCL_SOCKET_IFNAME", "GLOO_SOCKET_IFNAME"].map(|name| variable(&command, name)), ["ib0", "lo"]);
}
