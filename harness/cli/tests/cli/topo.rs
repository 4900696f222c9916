//! `ringlab topo`. What it shows is tested with the survey crate.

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
    let found = json(topo(folder.path(), "--machine MI300X-8 --json --capture out/mine.yaml --svg out/mine.svg"));
    assert_eq!(found["gpus"][7]["bdf"], "0000:df:00.0");
    assert_eq!(found["nics"][7]["name"], "mlx5_7");
    assert_eq!(found["nics"][7]["speed_mbps"], 400_000);
    assert_eq!(found["dmabuf"], true);
    assert!(fs::read_to_string(folder.path().join("out/mine.svg")).unwrap().starts_with("<svg "));
    assert_eq!(json(topo(folder.path(), "--machine out/mine.yaml --json")), found);
    ringlab_fake_machine::Machine::default().files().write_to(&folder.path().join("tree")).unwrap();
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
