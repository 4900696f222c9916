//! `ringlab run --machine`: the drop-in libraries and the machine's files, under real processes.

mod collectives;
mod contracts;
mod drills;
mod exports;
mod faults;
mod files;
mod findings;
mod hip;
mod lab;
mod smi;

use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;

const RINGLAB: &str = env!("CARGO_BIN_EXE_ringlab");

static LIBS: LazyLock<PathBuf> = LazyLock::new(|| Ran::of(ringlab().arg("libs")).succeeded().trim_end().into());

/// What a command did.
#[derive(Debug)]
struct Ran {
    code: Option<i32>,
    out: String,
    err: String,
}

impl Ran {
    fn of(command: &mut Command) -> Self {
        let output = command.stdin(Stdio::null()).output().unwrap();
        let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Self { code: output.status.code(), out, err }
    }

    /// Its standard output.
    #[track_caller]
    fn succeeded(self) -> String {
        assert_eq!(self.code, Some(0), "{}{}", self.out, self.err);
        self.out
    }

    /// The launcher's own lines, but for those about what the host allows.
    fn report(&self) -> Vec<&str> {
        let own = self.err.lines().filter_map(|line| line.strip_prefix("ringlab: "));
        own.filter(|line| !line.starts_with("no mount namespace") && !line.contains("is not the machine's")).collect()
    }

    #[track_caller]
    fn json(&self) -> serde_json::Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }
}

fn ringlab() -> Command {
    let mut command = Command::new(RINGLAB);
    command.env("XDG_CACHE_HOME", env!("CARGO_TARGET_TMPDIR")).env("RINGLAB_TIMEOUT", "60");
    for name in ["RANK", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", "NCCL_SOCKET_IFNAME"] {
        command.env_remove(name);
    }
    command
}

/// `ringlab run --machine OPTIONS -- PROGRAM`, waiting for the program's arguments.
fn on(options: &str, program: impl AsRef<OsStr>) -> Command {
    let mut command = ringlab();
    command.args(["run", "--machine"]).args(options.split(' '));
    command.args(["--timeout", "120s"].iter().filter(|_| !options.contains("--timeout"))).arg("--").arg(program);
    command
}

/// Builds one of `programs/` against the drop-in libraries.
fn compile(name: &str, library: &str) -> PathBuf {
    compile_as(name, name, library)
}

fn compile_as(name: &str, source: &str, library: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let (program, draft) =
        (folder.join(format!("dropin-{name}")), folder.join(format!("dropin-{name}-{}", std::process::id())));
    let mut cc = Command::new("cc");
    cc.arg(format!("{}/tests/dropin/programs/{source}.c", env!("CARGO_MANIFEST_DIR")));
    Ran::of(
        cc.args(["-Wall", "-Werror", "-pthread", "-L"])
            .arg(&*LIBS)
            .arg("-I")
            .arg(LIBS.join("../include"))
            .args(library.split(' '))
            .arg("-o")
            .arg(&draft),
    )
    .succeeded();
    // Another process may be running the same tests.
    std::fs::rename(draft, &program).unwrap();
    program
}
