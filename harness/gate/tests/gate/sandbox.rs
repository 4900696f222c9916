//! A folder to run the gate in.

use std::fs;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use ringlab_testkit::{Missing, need};
use serde_json::Value;
use tempfile::TempDir;

pub(crate) const CORE: &str = "core/ring/src/lib.rs";
pub(crate) const MICROTESTS: &str = "microtests/ring/tests/ring/main.rs";

pub(crate) struct Sandbox(TempDir);

pub(crate) struct Ran {
    pub(crate) status: i32,
    pub(crate) stdout: String,
    pub(crate) stderr: String,
}

impl Sandbox {
    pub(crate) fn new() -> Self {
        Self(tempfile::Builder::new().prefix("gate test ").tempdir().unwrap())
    }

    /// A workspace with one well-tested unit, `ring`.
    pub(crate) fn workspace() -> Self {
        Self::of_files(include_str!("data/workspace.txt"))
    }

    /// The files in `listing`, each of which starts at a line `=== PATH`.
    pub(crate) fn of_files(listing: &str) -> Self {
        let sandbox = Self::new();
        let testkit = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../harness/testkit");
        for file in listing.split("=== ").skip(1) {
            let (path, text) = file.split_once('\n').unwrap();
            sandbox.write(path, &text.replace("TESTKIT", testkit.to_str().unwrap()));
        }
        sandbox
    }

    pub(crate) fn path(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub(crate) fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }

    pub(crate) fn write(&self, path: &str, text: &str) -> &Self {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
        self
    }

    pub(crate) fn append(&self, path: &str, text: &str) -> &Self {
        self.write(path, &(self.read(path) + text))
    }

    pub(crate) fn replace(&self, path: &str, old: &str, new: &str) -> &Self {
        assert!(self.read(path).contains(old), "{path} has no {old}");
        self.write(path, &self.read(path).replace(old, new))
    }

    pub(crate) fn script(&self, path: &str, body: &str) -> &Self {
        self.write(path, &format!("#!/bin/sh\n{body}\n"));
        fs::set_permissions(self.path(path), fs::Permissions::from_mode(0o755)).unwrap();
        self
    }

    pub(crate) fn git(&self, line: &str) -> &Self {
        let mut git = Command::new("git");
        git.args(["-c", "user.name=test", "-c", "user.email=test@example.com"]).args(line.split(' '));
        let output = self.isolate(&mut git).output().unwrap();
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        self
    }

    pub(crate) fn commit(&self) -> &Self {
        self.git("init -q -b main").git("add -A").git("commit -q -m work")
    }

    /// `ringlab LINE`, with `LINE` split as a shell would split it.
    pub(crate) fn command(&self, line: &str) -> Command {
        self.completed(Command::new(driver()), line)
    }

    /// As [`Self::command`], started by `env` with an option.
    pub(crate) fn command_under_env(&self, option: &str, line: &str) -> Command {
        let mut env = Command::new("env");
        env.arg(option).arg(driver());
        self.completed(env, line)
    }

    fn completed(&self, mut command: Command, line: &str) -> Command {
        self.isolate(command.args(shlex::split(line).unwrap()));
        command
    }

    pub(crate) fn ringlab(&self, line: &str) -> Ran {
        Ran::of(&mut self.command(line))
    }

    fn isolate<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        for name in
            ["CARGO_TARGET_DIR", "RUSTFLAGS", "RINGLAB_REQUIRE", "RUST_TEST_SHUFFLE_SEED", "GIT_DIR", "GIT_INDEX_FILE"]
        {
            command.env_remove(name);
        }
        command.current_dir(self.0.path()).stdin(Stdio::null()).env("TMPDIR", self.0.path()).env("RUST_BACKTRACE", "0");
        command.env("GIT_CONFIG_GLOBAL", "/dev/null").env("GIT_CEILING_DIRECTORIES", self.0.path().parent().unwrap())
    }
}

fn driver() -> PathBuf {
    let driver = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples").join("gate");
    assert!(driver.exists(), "the example is not built; run these tests without `--test`");
    driver
}

impl Ran {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { status: output.status.code().unwrap(), stdout, stderr }
    }

    #[track_caller]
    pub(crate) fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}{}", self.stdout, self.stderr);
        self
    }

    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no `{text}` in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    pub(crate) fn lines(&self) -> Vec<&str> {
        self.stdout.lines().collect()
    }

    #[track_caller]
    pub(crate) fn json(&self) -> Value {
        let object: Value = serde_json::from_str(&self.stdout).unwrap();
        assert_eq!(object["ok"], self.status == 0);
        object
    }

    #[track_caller]
    pub(crate) fn counts<const N: usize>(&self, keys: [&str; N]) -> [u64; N] {
        let object = self.json();
        keys.map(|key| object[key].as_u64().unwrap())
    }

    /// Passed, failed, skipped and known bugs.
    #[track_caller]
    pub(crate) fn tally(&self) -> [u64; 4] {
        self.counts(["passed", "failed", "skipped", "known_bugs"])
    }
}

/// The value under `key` in each item of `list`.
pub(crate) fn each<'a>(list: &'a Value, key: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| item[key].as_str().unwrap()).collect()
}

pub(crate) fn eventually(what: &str, holds: impl Fn() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < Duration::from_secs(50), "never saw {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

pub(crate) fn git() -> Result<PathBuf, Missing> {
    need::program("git", "apt-get install git")
}

pub(crate) fn cargo_plugin(name: &str) -> Result<(), Missing> {
    need::working(&format!("cargo-{name}"), Command::new("cargo").args([name, "--version"]), "scripts/install-tools")
}

/// `data/suite.cc`, built against the real GoogleTest and kept between runs.
pub(crate) fn suite() -> Result<String, Missing> {
    static BUILT: OnceLock<Result<String, Missing>> = OnceLock::new();
    BUILT.get_or_init(build_suite).clone()
}

fn build_suite() -> Result<String, Missing> {
    let mut source = DefaultHasher::new();
    include_str!("data/suite.cc").hash(&mut source);
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("suite-{:x}", source.finish()));
    if !folder.join("suite").exists() {
        let mut probe = Command::new("g++");
        probe.args(["-E", "-include", "gtest/gtest.h", "-xc++", "/dev/null", "-o/dev/null"]);
        need::working("GoogleTest", &mut probe, "apt-get install g++ libgtest-dev")?;
        fs::create_dir_all(&folder).unwrap();
        let draft = folder.join(std::process::id().to_string());
        let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/gate/data/suite.cc");
        assert!(
            Command::new("g++").args([source, "-lgtest", "-pthread", "-o"]).arg(&draft).status().unwrap().success()
        );
        fs::rename(draft, folder.join("suite")).unwrap();
    }
    Ok(folder.join("suite").to_str().unwrap().to_owned())
}
