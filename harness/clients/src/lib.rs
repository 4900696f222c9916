//! Real third-party programs, run unmodified on ringlab's libraries.
//!
//! `scripts/install-clients` puts each family of clients in a folder of its own. The tests skip, with that command as
//! their reason, where a family is missing.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ringlab_testkit::{Missing, need};
use tempfile::TempDir;

/// How long a whole command may take, as `timeout` reads it.
const TIME_LIMIT: &str = "180";

/// Open MPI's flags for a run that stays on loopback, on any number of cores and as any user.
const MPIRUN_FLAGS: &str = "--allow-run-as-root --oversubscribe --bind-to none --mca pml ob1 --mca btl self,vader \
                            --mca btl_tcp_if_include lo --mca oob_tcp_if_include lo";

/// The folder in which `scripts/install-clients FAMILY` has put a family.
pub fn installed(family: &str) -> Result<PathBuf, Missing> {
    let clients = std::env::var_os("RINGLAB_CLIENTS").map(PathBuf::from);
    let folder = clients.unwrap_or_else(|| crate_folder().join("../../target/clients")).join(family);
    let missing =
        || Missing::tool(format!("the `{family}` family of clients"), &format!("scripts/install-clients {family}"));
    folder.join(".installed").is_file().then_some(folder).ok_or_else(missing)
}

/// The interpreter of a family that is a Python environment.
pub fn python(family: &str) -> Result<PathBuf, Missing> {
    installed(family).map(|folder| folder.join("bin/python"))
}

/// A file under `harness/clients/programs`.
pub fn program(name: &str) -> PathBuf {
    crate_folder().join("programs").join(name)
}

fn crate_folder() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// The built `ringlab` program, and an empty folder in which one test's commands run.
pub struct Lab {
    ringlab: PathBuf,
    folder: TempDir,
}

impl Lab {
    /// Takes the program from `RINGLAB`, or else from the build that holds this test.
    pub fn new() -> Result<Self, Missing> {
        let beside =
            || std::env::current_exe().expect("a test has a path").ancestors().nth(2).map(|to| to.join("ringlab"));
        let ringlab = std::env::var_os("RINGLAB").map(PathBuf::from).or_else(beside).unwrap_or_default();
        need::working("`ringlab` with its libraries", Command::new(&ringlab).arg("libs"), "cargo build -p ringlab")?;
        let ringlab = ringlab.canonicalize().expect("it has just run");
        Ok(Self { ringlab, folder: TempDir::new().expect("a temporary folder") })
    }

    /// The `ringlab` program.
    pub fn program(&self) -> &Path {
        &self.ringlab
    }

    /// The folder in which commands run.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The folder of the shared libraries.
    pub fn libs(&self) -> PathBuf {
        self.succeed(self.ringlab().arg("libs")).trim_end().into()
    }

    /// A command that is bounded in time, stays on loopback, and finds `ringlab` on its path.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let path = std::env::var_os("PATH").unwrap_or_default();
        let path = self.ringlab.parent().map(Path::to_owned).into_iter().chain(std::env::split_paths(&path));
        let mut command = Command::new("timeout");
        command.args(["--kill-after=5", TIME_LIMIT]).arg(program).current_dir(self.folder());
        command.env("PATH", std::env::join_paths(path).expect("the folders came from a path"));
        command.envs([("NCCL_SOCKET_IFNAME", "lo"), ("GLOO_SOCKET_IFNAME", "lo"), ("RINGLAB_TIMEOUT", "60")]);
        command.envs([("OMP_NUM_THREADS", "1"), ("PYTHONUNBUFFERED", "1")]);
        command
    }

    /// A `ringlab` command, to which the caller adds arguments.
    pub fn ringlab(&self) -> Command {
        self.command(&self.ringlab)
    }

    /// `ringlab run -n RANKS --`, to which the caller adds the program.
    pub fn run(&self, ranks: usize) -> Command {
        let mut command = self.ringlab();
        command.args(["run", "-n", &ranks.to_string(), "--"]);
        command
    }

    /// Open MPI's `mpirun -n RANKS`, to which the caller adds the program.
    pub fn mpirun(&self, ranks: usize) -> Result<Command, Missing> {
        let mut command = self.command(need::program("mpirun.openmpi", "scripts/install-clients mpi")?);
        command.args(MPIRUN_FLAGS.split_whitespace()).args(["-n", &ranks.to_string()]);
        Ok(command)
    }

    /// Runs a command, and gives its exit code and all that it printed.
    pub fn outcome(&self, command: &mut Command) -> (Option<i32>, String) {
        let log = self.folder().join("output.log");
        let file = File::create(&log).expect("a log in the test's own folder");
        command.stdin(Stdio::null()).stdout(file.try_clone().expect("a second descriptor")).stderr(file);
        let status = command.status().expect("`timeout` is installed");
        (status.code(), String::from_utf8_lossy(&fs::read(log).expect("the log is there")).into_owned())
    }

    /// Runs a command that must succeed, and gives all that it printed.
    #[track_caller]
    pub fn succeed(&self, command: &mut Command) -> String {
        let (code, output) = self.outcome(command);
        assert_eq!(code, Some(0), "{command:?} printed:\n{output}");
        output
    }

    /// Runs a job whose program checks its own results and then prints `rank R of N is right`, and asserts that every
    /// rank printed it.
    #[track_caller]
    pub fn all_ranks_are_right(&self, ranks: usize, command: &mut Command) -> String {
        let output = self.succeed(command);
        for rank in 0..ranks {
            assert_eq!(output.matches(&format!("rank {rank} of {ranks} is right")).count(), 1, "{output}");
        }
        output
    }
}
