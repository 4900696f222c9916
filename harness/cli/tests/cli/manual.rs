//! `ringlab completions` and `ringlab manual`.

use std::process::Command;

use ringlab_testkit::{need, require};

const RINGLAB: &str = env!("CARGO_BIN_EXE_ringlab");

#[test]
fn bash_completes_an_option_of_a_command() {
    let bash = require!(need::program("bash", "apt-get install bash"));
    let script = r#"eval "$("$0" completions BASH)"; COMP_WORDS=(ringlab run --mach) COMP_CWORD=2
                    _ringlab ringlab --mach run; echo "${COMPREPLY[@]}""#;
    let output = Command::new(bash).args(["-c", script, RINGLAB]).output().unwrap();
    assert_eq!(String::from_utf8_lossy(&output.stdout), "--machine\n", "{output:?}");
}

#[test]
fn each_command_has_a_page_with_an_example() {
    let scratch = tempfile::tempdir().unwrap();
    let folder = scratch.path().join("man/man1");
    let output = Command::new(RINGLAB).arg("manual").arg(&folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    let first = std::fs::read_to_string(folder.join("ringlab.1")).unwrap();
    for command in ["sim", "run", "topo", "plugin-check", "bench", "test", "precheckin", "libs", "params", "manual"] {
        let page = std::fs::read_to_string(folder.join(format!("ringlab-{command}.1"))).unwrap();
        assert!(
            page.contains("Example") && first.contains(&format!("ringlab-{command}(1)").replace('-', "\\-")),
            "{command}"
        );
    }
}
