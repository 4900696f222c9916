//! What the commands write: whole or not at all, and with users' text as text.

use std::fs;
use std::process::Command;

use rstest::rstest;

use crate::limits::after;

/// A limit on a file's size is a full disk that a test can have. Unless its signal is ignored, the process dies in the
/// middle of the write, as it would by Ctrl-C.
#[rstest]
fn a_report_that_is_cut_short_leaves_the_old_one(
    #[values("sim --machine wsl2 --trace", "topo --machine mi300x-8 --svg", "topo --machine mi300x-8 --capture")] words: &str,
    #[values(true, false)] is_killed: bool,
) {
    let folder = tempfile::tempdir().unwrap();
    fs::write(folder.path().join("report"), "old").unwrap();
    let setup = if is_killed { "ulimit -c 0; ulimit -f 1" } else { "trap '' XFSZ; ulimit -f 1" };
    let output = after(setup, &format!("{words} report"), folder.path());
    assert_eq!(output.status.code(), (!is_killed).then_some(2), "{output:?}");
    assert!(is_killed || String::from_utf8_lossy(&output.stderr).contains("report: cannot be written: File too large"));
    assert_eq!(fs::read_to_string(folder.path().join("report")).unwrap(), "old");
    let others =
        fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().file_name()).filter(|name| name != "report");
    let drafts: Vec<_> = others.map(|name| name.to_string_lossy().starts_with(".ringlab-")).collect();
    assert_eq!(drafts, vec![true; usize::from(is_killed)]);
}

#[rstest]
#[case("params")]
#[case("topo --machine wsl2")]
#[case("plugin-check --list")]
#[case("plugin-check --list --json")]
fn a_reader_that_has_seen_enough_is_no_error(#[case] words: &str) {
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlab"));
    let output = command.args(words.split(' ')).env_clear().stdout(writer).output().unwrap();
    assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
}

#[test]
fn a_remark_that_cannot_be_written_does_not_stop_a_run() {
    let folder = tempfile::tempdir().unwrap();
    let setup = "exec 2>/dev/full; export XDG_CACHE_HOME=$PWD NCCL_SOCKET_IFNAME=replaced";
    let output = after(setup, "run -n 1 -- /bin/echo ran", folder.path());
    assert_eq!((output.status.code(), &output.stdout[..]), (Some(0), &b"[rank 0] ran\n"[..]), "{output:?}");
}

#[rstest]
#[case("params")]
#[case("sim --list --json")]
#[case("topo --machine wsl2")]
#[case("bench reduce -n 1 -b 8 -e 8 --json")]
#[case("plugin-check --list")]
fn a_full_disk_behind_standard_output_is_no_success(#[case] words: &str) {
    let output = after("exec >/dev/full", words, std::path::Path::new("/"));
    assert!(output.status.code() == Some(2) && String::from_utf8_lossy(&output.stderr).contains("No space left"));
}

#[test]
fn a_machines_names_stay_text_in_a_picture_in_json_and_in_a_command() {
    const NAME: &str = "</text><script>\"&$(touch x)";
    let folder = tempfile::tempdir().unwrap();
    let machine = format!("version: 1\nextends: mi300a-4\nname: '{NAME}'\ngpu_defaults: {{name: '{NAME}'}}\n");
    fs::write(folder.path().join("m $(touch x).yaml"), machine).unwrap();
    let run = |words| String::from_utf8(after("true", words, folder.path()).stdout).unwrap();
    let report: serde_json::Value = serde_json::from_str(&run("topo --machine m*.yaml --json --svg p.svg")).unwrap();
    assert_eq!(report["gpus"][0]["name"], NAME);
    let picture = fs::read_to_string(folder.path().join("p.svg")).unwrap();
    assert!(picture.contains("&lt;script&gt;") && !picture.contains("<script>"));

    let failure = run("sim --machine m*.yaml --collective reduce --fault 'mmap#9999=error'");
    assert_eq!(run(failure.split_once("replay: ringlab ").unwrap().1), failure);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 2);
}

#[rstest]
#[case("sim --nodes 0", "at least 1 node")]
#[case("sim --no-such-option", "--no-such-option")]
#[case("topo --machine no-such", "no-such")]
#[case("run -- ./no-such-program", "no-such-program")]
#[case("test --binary ./no-such", "no-such")]
fn bad_input_under_json_is_a_json_object(#[case] words: &str, #[case] cause: &str) {
    let output = Command::new(env!("CARGO_BIN_EXE_ringlab")).arg("--json").args(words.split(' ')).output().unwrap();
    let object: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    assert_eq!((output.status.code(), &object["ok"]), (Some(2), &false.into()));
    assert!(object["error"].as_str().unwrap().contains(cause), "{object}");
}
