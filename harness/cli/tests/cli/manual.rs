//! `--help`, `ringlab completions` and `ringlab manual`.

use std::process::Command;

use ringlab_testkit::{need, require};

const RINGLAB: &str = env!("CARGO_BIN_EXE_ringlab");

fn help(command: &str) -> String {
    let output = Command::new(RINGLAB).args(command.split_whitespace()).arg("--help").output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

/// The commands that the help lists under `parent`, at any depth, each as the words that call it.
fn commands_under(parent: &str) -> Vec<String> {
    let help = help(parent);
    let rows = help.lines().skip_while(|&line| line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    // A row that is indented further continues a description.
    let names = rows.filter_map(|row| row.strip_prefix("  ")?.split(' ').next());
    let commands = names.filter(|name| !["", "help"].contains(name)).map(|name| format!("{parent} {name}"));
    commands.flat_map(|command| [vec![command.trim().to_owned()], commands_under(&command)].concat()).collect()
}

fn commands() -> Vec<String> {
    let commands = commands_under("");
    assert!(commands.iter().any(|command| command == "manual"), "the list was misread: {commands:?}");
    commands
}

#[test]
fn each_commands_help_has_an_example_that_calls_it() {
    for command in commands() {
        let help = help(&command);
        let mut examples = help.lines().skip_while(|line| !["Example:", "Examples:"].contains(line));
        assert!(examples.any(|line| line.contains(&format!("ringlab {command}"))), "{help}");
    }
}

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
    for command in commands().iter().map(|words| words.replace(' ', "-")) {
        let page = std::fs::read_to_string(folder.join(format!("ringlab-{command}.1"))).unwrap();
        assert!(
            page.contains("Example") && first.contains(&format!("ringlab-{command}(1)").replace('-', "\\-")),
            "{command}"
        );
    }
}
