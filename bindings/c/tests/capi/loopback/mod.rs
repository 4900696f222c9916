mod calls;
mod field_reports;
mod namespaces;
mod one_sided;
mod soak;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;
use std::time::Duration;

use ringlab_run::{Job, Rendezvous, Sinks, use_libraries};

const LIBRARY: &str = "libringlab_c.so";
/// Far below the library's own timeout, so a job that ends in time did not end by that.
const TIME_LIMIT: Duration = Duration::from_secs(120);

static CALLS: LazyLock<String> = LazyLock::new(|| compile("tests/programs/calls.c"));
static CONTROL: LazyLock<String> = LazyLock::new(|| compile("tests/programs/control.c"));
static FAULTS: LazyLock<String> = LazyLock::new(|| compile("tests/programs/faults.c"));
static EXAMPLE: LazyLock<String> = LazyLock::new(|| compile("examples/collectives.c"));

/// Cargo leaves the library beside the test binary.
fn library_folder() -> PathBuf {
    std::env::current_exe().unwrap().parent().unwrap().to_owned()
}

fn compile(source: &str) -> String {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR"));
    let fresh = tempfile::NamedTempFile::new_in(folder).unwrap().into_temp_path();
    let mut cc = Command::new("cc");
    cc.current_dir(env!("CARGO_MANIFEST_DIR")).args(["-Wall", "-Wextra", "-pthread", "-Iinclude", source]);
    let output = cc.arg(library_folder().join(LIBRARY)).arg("-o").arg(&fresh).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let program = folder.join(Path::new(source).file_stem().unwrap());
    fresh.persist(&program).unwrap();
    program.to_str().unwrap().to_owned()
}

/// What a job wrote.
#[derive(Debug)]
struct Run {
    status: u8,
    failed_ranks: Vec<usize>,
    out: String,
    log: String,
}

/// Runs ranks in a folder of their own. `settings` are `NAME=VALUE`, where `{id}` stands for a free address.
fn run(ranks: usize, settings: &[&str], words: &[&str]) -> Run {
    let (folder, rendezvous) = (tempfile::tempdir().unwrap(), Rendezvous::new(ranks, 0).unwrap());
    let commands = (0..ranks).map(|rank| {
        let mut command = Command::new(words[0]);
        command.args(&words[1..]).current_dir(&folder).env_clear().env("PATH", std::env::var_os("PATH").unwrap());
        // These programs are written for a machine with no GPU.
        command.env("RINGLAB_GPU_RUNTIME", "none");
        rendezvous.set_rank_variables(&mut command, rank);
        use_libraries(&mut command, &library_folder(), &[LIBRARY]);
        for (name, value) in settings.iter().map(|setting| setting.split_once('=').unwrap()) {
            command.env(name, value.replace("{id}", &rendezvous.comm_id()));
        }
        command
    });
    let (mut out, mut log) = (Vec::new(), Vec::new());
    let sinks = Sinks::new(&mut out, &mut log);
    let report = Job::ranks(commands.collect(), sinks).grace(TIME_LIMIT / 4).time_limit(TIME_LIMIT).run().unwrap();
    let [out, log] = [out, log].map(|bytes| String::from_utf8(bytes).unwrap());
    assert!(report.endings.iter().all(|ending| !ending.forced), "a rank hung:\n{out}{log}");
    let failed = report.endings.iter().filter(|ending| !ending.status.success());
    let failed_ranks = failed.map(|ending| ending.rank).collect();
    Run { failed_ranks, status: report.failure.map_or(0, |failure| failure.code()), out, log }
}

impl Run {
    /// Asserts that exactly `count` ranks reported, each with this result and all these texts in its message.
    #[track_caller]
    fn expect(&self, count: usize, result: i32, texts: &[&str]) {
        let prefix = format!("result {result}: ");
        let is_right = |line: &str| {
            // A message starts with the rank that saw the error, which proves nothing about whom it blames.
            let own_label = |message: &str| message.find(": ").filter(|_| message.starts_with("rank ")).unwrap_or(0);
            let message = line.split_once(&prefix).map(|(_, message)| &message[own_label(message)..]);
            message.is_some_and(|message| texts.iter().all(|text| message.contains(text)))
        };
        assert!(self.out.lines().count() == count && self.out.lines().all(is_right), "{}{}", self.out, self.log);
    }
}
