//! Input past a stated limit, under a cap on memory and on processor time.

use std::process::{Command, Output};

use rstest::rstest;

/// Runs `ringlab WORDS` after some shell commands, in a folder.
pub(crate) fn after(setup: &str, words: &str, folder: &std::path::Path) -> Output {
    let mut command = Command::new("/bin/sh");
    command.args(["-c", &format!("{setup}; exec \"$0\" {words}"), env!("CARGO_BIN_EXE_ringlab")]);
    command.env_clear().current_dir(folder).output().unwrap()
}

fn capped(words: &str, file: &str) -> Output {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("file"), file).unwrap();
    after("ulimit -v 1000000; ulimit -t 20; export NCCL_CONF_FILE=file", words, folder.path())
}

#[track_caller]
fn assert_refused(output: &Output, reason: &str) {
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.code() == Some(2) && stderr.contains(reason) && stderr.len() < 1000, "{output:?}");
}

/// Each level refers nine times to the one before.
fn bomb(first: &str, level: fn(String) -> String) -> String {
    let line = |depth| format!("a{depth}: &a{depth} {}\n", level(vec![format!("*a{}", depth - 1); 9].join(",")));
    format!("a0: &a0 {first}\n{}", (1..12).map(line).collect::<String>())
}

#[rstest]
#[case::size(" ".repeat((8 << 20) + 1), "the limit on a file's size is 8MiB")]
#[case::brackets(format!("a: {}", "[".repeat(100_000)), "the limit is 32 levels")]
#[case::aliases(bomb("[x]", |aliases| format!("[{aliases}]")), "the limit is 500000 values")]
#[case::text(bomb(&"x".repeat(1 << 20), |aliases| format!("[{aliases}]")), "the limit is 32 MiB of text")]
#[case::merges(bomb("{k: v}", |aliases| format!("{{<<: [{aliases}]}}")), "the limit is 10000 anchors")]
fn a_file_is_refused(
    #[case] file: String,
    #[case] reason: &str,
    #[values("topo --machine file", "test --binary /bin/true --list --categories file")] words: &str,
) {
    assert_refused(&capped(words, &file), reason);
}

#[rstest]
#[case::endless("sim /dev/zero", String::new(), "the limit on a file's size")]
#[case::settings("params", "#".repeat(2 << 20), "the limit is 1 MiB")]
#[case::name("topo --machine file", format!("version: 1\nname: {}", "x".repeat(256)), "up to 255 bytes")]
#[case::wavefront("sim --machine file", "version: 1\nextends: wsl2\ngpu_defaults: {wavefront: 4294967295}".into(), "limit of 1024")]
#[case::plugin("sim file", "version: 1\nplugin: {recvs_per_request: 0}".into(), "line 2, column 9: network: recvs")]
#[case::splits(
    "sim file",
    format!("version: 1\nnodes: 8192\nsteps:\n{}", "- {do: split, colors: 65536}\n".repeat(1001)),
    "1001 splits are too many: the limit is 1000"
)]
#[case::nested_splits(
    "sim file",
    format!("version: 1\nsteps: {}[]{}", "[{do: split, colors: 2, steps: ".repeat(7), "}]".repeat(7)),
    "nested too deeply: the limit is 6"
)]
#[case::connections("sim --collective all-to-all --nodes 8", String::new(), "cannot fit in memory")]
#[case::gpu_slots("sim --collective all-to-all --device gpu --nodes 4", String::new(), "cannot fit in memory")]
#[case::gpu_slots_of_one_host(
    "sim --collective all-reduce --device gpu --nodes 1",
    String::new(),
    "cannot fit in memory"
)]
fn so_is_what_it_asks_for(#[case] words: &str, #[case] file: String, #[case] reason: &str) {
    assert_refused(&capped(words, &file), reason);
}

#[rstest]
fn a_simulation_that_fits_under_the_cap_runs(
    #[values("", "--bytes 4K --collective all-reduce --seeds 4", "--device gpu --machine wsl2")] words: &str,
) {
    let output = capped(&format!("sim {words}"), "");
    assert!(output.status.success(), "{output:?}");
}
