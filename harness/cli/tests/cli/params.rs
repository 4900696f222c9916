//! `ringlab params`.

use std::process::Command;

use serde_json::{Value, json};

/// Standard output and standard error, with a configuration file and some variables.
fn params(file: &str, variables: &[(&str, &str)], flags: &[&str]) -> (String, String) {
    let home = tempfile::tempdir().unwrap();
    std::fs::write(home.path().join(".rccl.conf"), file).unwrap();
    let mut command = Command::new(env!("CARGO_BIN_EXE_ringlab"));
    let output = command
        .env_clear()
        .env("HOME", home.path())
        .envs(variables.to_vec())
        .arg("params")
        .args(flags)
        .output()
        .unwrap();
    assert!(output.status.success(), "{output:?}");
    let text = |bytes| String::from_utf8(bytes).unwrap().replace(home.path().to_str().unwrap(), "~");
    (text(output.stdout), text(output.stderr))
}

#[test]
fn each_value_comes_with_its_source() {
    let variables = [("NCCL_ALGO", "Tree"), ("RINGLAB_SECRET", "sesame")];
    let (stdout, stderr) = params("NCCL_ALGO=Ring\nNCCL_BUFFSIZE=0x1000\n", &variables, &["--json"]);
    let report: Value = serde_json::from_str(&stdout).unwrap();
    let row = |name| {
        let row = report["params"].as_array().unwrap().iter().find(|row| row["name"] == name).unwrap();
        json!([row["value"], row["source"]])
    };
    assert_eq!(row("NCCL_ALGO"), json!(["Tree", "environment"]));
    assert_eq!(row("NCCL_BUFFSIZE"), json!([4096, "~/.rccl.conf:2"]));
    assert_eq!(row("NCCL_SHM_DISABLE"), json!([0, "default"]));
    assert_eq!(row("NCCL_PROTO"), json!([null, "default"]));
    assert_eq!(row("RINGLAB_SECRET"), json!(["<redacted>", "environment"]));
    assert_eq!(stderr, "");
}

#[test]
fn the_table_has_a_line_for_each_setting() {
    let (stdout, _) = params("", &[("NCCL_HOSTID", "two\nlines")], &[]);
    let line = stdout.lines().find(|line| line.contains("NCCL_HOSTID")).unwrap();
    assert_eq!(line.split_whitespace().take(3).collect::<Vec<_>>(), ["NCCL_HOSTID", "two\\nlines", "environment"]);
}

#[test]
fn what_would_be_misread_is_a_warning_that_names_the_line() {
    let file =
        "\u{feff}# tuned\r\nexport NCCL_ALGO=Ring\r\nNCCL_BUFFSIZE=4096k\r\nNCCL_PORTO=LL\r\nNCCL_IB_TIMEOUT=22\r\n";
    let (_, stderr) = params(file, &[("nccl_debug", "INFO")], &[]);
    insta::assert_snapshot!(stderr, @r#"
    warning: ~/.rccl.conf:2: RCCL itself would misread NCCL_ALGO, because of `export`
    warning: ~/.rccl.conf:3: NCCL_BUFFSIZE=4096k has "k" after the number; using 4096
    warning: environment: nothing reads nccl_debug; did you mean NCCL_DEBUG?
    warning: ~/.rccl.conf:4: nothing reads NCCL_PORTO; did you mean NCCL_PROTO?
    "#);
}

#[test]
fn a_value_that_init_would_refuse_is_a_warning() {
    let (_, stderr) = params("", &[("RINGLAB_TIMEOUT", "5min")], &[]);
    assert_eq!(stderr, "warning: init will refuse RINGLAB_TIMEOUT=5min: it must be a number of seconds above 0\n");
}

#[test]
fn what_is_set_and_has_no_effect_is_listed_with_the_reason_and_without_its_value() {
    let variables = [("NCCL_MIN_NCHANNELS", "sesame"), ("NCCL_NEVER_HEARD_OF", "1"), ("PATH", "/")];
    let report: Value = serde_json::from_str(&params("NCCL_IB_TC=106\n", &variables, &["--json"]).0).unwrap();
    let listed = report["no_effect"].as_array().unwrap();
    let names: Vec<_> = listed.iter().map(|one| one["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["NCCL_IB_TC", "NCCL_MIN_NCHANNELS", "NCCL_NEVER_HEARD_OF"]);
    assert_eq!(
        (&listed[0]["source"], &listed[1]["reason"]),
        (&json!("~/.rccl.conf:1"), &json!("ringlab has no channels"))
    );
    let text = params("", &variables, &[]).0;
    assert!(text.contains("NCCL_MIN_NCHANNELS (environment): ringlab has no channels") && !text.contains("sesame"));
}
