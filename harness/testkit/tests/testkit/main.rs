//! Pins and skips, seen from outside as the runner sees them.

mod known_bug;
mod skip;

use std::process::Command;

use ringlab_testkit::Note;

const CHILD: &str = "RINGLAB_TESTKIT_CHILD";

/// What a test did in a process of its own.
struct Child {
    passed: bool,
    notes: Vec<Note>,
    stdout: String,
    stderr: String,
}

/// Runs the calling test again in a child, where `body` is all that it does, so that its notes are not this test's.
fn in_child(environment: &[(&str, &str)], body: impl FnOnce(), check: impl FnOnce(Child)) {
    if std::env::var_os(CHILD).is_some() {
        return body();
    }
    let output = Command::new(std::env::current_exe().unwrap())
        .args([std::thread::current().name().unwrap(), "--exact", "--show-output"])
        .env(CHILD, "1")
        .env_remove("RINGLAB_REQUIRE")
        .env_remove("RUST_TEST_NOCAPTURE")
        .envs(environment.iter().copied())
        .output()
        .unwrap();
    let stdout = String::from_utf8(output.stdout).unwrap();
    let stderr = String::from_utf8(output.stderr).unwrap();
    check(Child { passed: output.status.success(), notes: Note::find(&stdout).collect(), stdout, stderr });
}

fn fails_with(environment: &[(&str, &str)], message: &str, body: impl FnOnce()) {
    in_child(environment, body, |child| {
        assert!(!child.passed);
        assert!(child.stdout.contains(message), "{}", child.stdout);
        assert_eq!(child.notes, []);
    });
}
