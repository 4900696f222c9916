//! `ringlab topo`. What it shows is tested with the `harness/topo` crate.

use std::fs;
use std::path::Path;
use std::process::{Command, Output};

use serde_json::Value;

fn topo(folder: &Path, arguments: &str) -> Output {
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlab"));
    command.env_clear().current_dir(folder).arg("topo").args(arguments.split(' ')).output().unwrap()
}

fn json(output: Output) -> Value {
    assert_eq!((output.status.code(), String::from_utf8_lossy(&output.stderr).as_ref()), (Some(0), ""));
    serde_json::from_slice(&output.stdout).unwrap()
}

#[test]
fn a_preset_its_capture_and_its_copied_tree_give_the_same_json() {
    let folder = tempfile::tempdir().unwrap();
    let mut found = json(topo(folder.path(), "--machine MI300X-8 --json --capture out/mine.yaml --svg out/mine.svg"));
    assert_eq!(found["gpus"][7]["bdf"], "0000:df:00.0");
    assert_eq!(found["nics"][7]["name"], "mlx5_7");
    assert_eq!(found["nics"][7]["speed_mbps"], 400_000);
    assert_eq!(found["dmabuf"], true);
    assert!(fs::read_to_string(folder.path().join("out/mine.svg")).unwrap().starts_with("<svg "));
    assert_eq!(json(topo(folder.path(), "--machine out/mine.yaml --json")), found);
    ringlab_fake_machine::Machine::default().files().write_to(&folder.path().join("tree")).unwrap();
    // A copied tree has no runtime to say whether a GPU needs a flush.
    for selection in found["selected"].as_array_mut().unwrap() {
        assert_eq!(selection["gdr_flush"].take(), true);
    }
    assert_eq!(json(topo(folder.path(), "--sysroot tree --json")), found);
}

#[test]
fn without_json_it_prints_tables() {
    let output = topo(Path::new("/"), "--machine cpu-only");
    assert_eq!(String::from_utf8_lossy(&output.stdout), "No GPUs.\n\nNo NICs.\n\nGPUs listed by: sysfs\nDMA-BUF: no\n");
}

#[test]
fn bad_input_exits_2_and_names_the_cause() {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("bad.yaml"), "version: 1\ngpuz: []\n").unwrap();
    for (arguments, cause) in [
        ("--machine mi300x8", "did you mean `mi300x-8`?"),
        ("--machine bad.yaml", "bad.yaml: line 2, column 1: unknown key `gpuz`; did you mean `gpus`?"),
        ("--sysroot bad.yaml", "bad.yaml: cannot be read as a directory"),
        ("--machine radeon --sysroot .", "cannot be used with"),
        ("--machine radeon --svg bad.yaml/x.svg", "bad.yaml/x.svg: cannot be written"),
    ] {
        let output = topo(folder.path(), arguments);
        let message = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && output.stdout.is_empty() && message.contains(cause), "{message}");
    }
}

/// What is selected for the first GPU of a machine, under the settings in the user's file.
fn selected(folder: &Path, machine: &str, settings: &str) -> Output {
    fs::write(folder.join(".nccl.conf"), settings).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlab"));
    command
        .env_clear()
        .env("HOME", folder)
        .current_dir(folder)
        .args(["topo", "--json", "--machine", machine])
        .output()
        .unwrap()
}

#[test]
fn it_shows_what_the_settings_select() {
    let folder = tempfile::tempdir().unwrap();
    let first = |settings| json(selected(folder.path(), "mi300x-8", settings))["selected"][0].take();
    let (usual, far) = (first(""), first("NCCL_IB_HCA==mlx5_7\nNCCL_PXN_DISABLE=0\nNCCL_P2P_LEVEL=LOC"));
    assert_eq!((&usual["nic"], &usual["gdr_send"], &usual["p2p"][6]), (&"mlx5_0".into(), &true.into(), &7.into()));
    assert_eq!((&far["nic"], &far["gdr_send"], &far["proxy"]), (&"mlx5_7".into(), &false.into(), &7.into()));
    assert!(far["p2p"][0].is_null() && first("NCCL_P2P_DISABLE=1")["p2p"][0].is_null());
    assert_eq!(first("NCCL_NET_GDR_READ=0")["gdr_send"], false);
    assert_ne!(first("NCCL_IB_DISABLE=1")["nic"], "mlx5_0");
}

#[test]
fn a_dumped_topology_reads_back_the_same_and_a_broken_one_is_refused() {
    let folder = tempfile::tempdir().unwrap();
    let detected = json(selected(folder.path(), "mi300x-8", "NCCL_TOPO_DUMP_FILE=topo.xml"));
    assert_eq!(json(selected(folder.path(), "mi300x-8", "NCCL_TOPO_FILE=topo.xml")), detected);
    fs::write(folder.path().join("topo.xml"), "<system><cpu>").unwrap();
    let refused = selected(folder.path(), "mi300x-8", "NCCL_TOPO_FILE=topo.xml");
    assert!(refused.status.code() == Some(2) && String::from_utf8_lossy(&refused.stderr).contains("topo.xml"));
}
