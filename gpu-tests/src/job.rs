//! Starts the ranks of a job, and reads their logs.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fmt::{self, Display};
use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Stdio;

use ringlab_testkit::{Missing, need};

use crate::rank::{self, Rank, RankInfo};
use crate::test_machine::{TestMachine, variable};

const SECONDS: u32 = 150;
const MPIRUN_FLAGS: &str = "--allow-run-as-root --oversubscribe --bind-to none --mca oob_tcp_if_include lo";
const IS_RANK: &str = "RINGLAB_GPU_RANK_OF_TEST";
/// How many GPUs the processes are spread over, each seeing one. If the variable is unset, each process sees all GPUs.
const PIN: &str = "RINGLAB_GPU_PIN";
const DONE: &str = "this rank has done its part";
const LACKS: &str = "this rank lacks: ";

/// Whether ranks are processes or threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RankMode {
    /// Processes, each of which sees one GPU.
    Processes,
    /// Threads of one process.
    Threads,
}

/// A set of ranks to start. If there are more ranks than GPUs, the ranks share the GPUs.
#[derive(Clone)]
pub struct Job {
    ranks: usize,
    mode: RankMode,
    variables: BTreeMap<&'static str, String>,
    files: Vec<(&'static str, &'static str)>,
    part: &'static str,
    under_mpirun: bool,
    virtual_gpus: Option<usize>,
    is_strict: bool,
}

/// The result and the output of a job.
pub struct Logs {
    /// Whether the launcher reported success.
    pub succeeded: bool,
    /// The launcher's own output.
    pub launcher: String,
    /// Each process's output, after its command.
    pub ranks: Vec<String>,
    folder: PathBuf,
}

fn test_name() -> String {
    std::thread::current().name().expect("the harness names a test's thread").to_owned()
}

/// The command that runs only the calling test.
pub(crate) fn this_test() -> Vec<OsString> {
    let binary = std::env::current_exe().expect("a test has a path");
    vec![binary.into(), "--exact".into(), test_name().into(), "--nocapture".into()]
}

impl Job {
    /// Processes under `ringlab run`, or under mpirun if `RINGLAB_GPU_LAUNCHER` says so.
    pub fn new(ranks: usize) -> Self {
        let under_mpirun = match variable("RINGLAB_GPU_LAUNCHER").as_deref() {
            None | Some("ringlab") => false,
            Some("mpirun") => true,
            Some(other) => panic!("RINGLAB_GPU_LAUNCHER={other}: it must be ringlab or mpirun"),
        };
        let job = Self {
            ranks,
            mode: RankMode::Processes,
            variables: BTreeMap::new(),
            files: Vec::new(),
            part: "",
            under_mpirun,
            virtual_gpus: None,
            is_strict: true,
        };
        // The limit of the host's calls is fixed, so that one count is above it for any number of ranks.
        job.set("RINGLAB_GPU_HOST_BYTES", 262_144).set("NCCL_SOCKET_IFNAME", "lo").set("RINGLAB_TIMEOUT", SECONDS / 2)
    }

    /// Sets whether ranks are processes or threads.
    #[must_use]
    pub fn with_mode(self, mode: RankMode) -> Self {
        // Streams that share a hardware queue wait for each other's words, so each rank of a process needs its own.
        let queues =
            ["CUDA_DEVICE_MAX_CONNECTIONS", "GPU_MAX_HW_QUEUES"].into_iter().filter(|_| mode == RankMode::Threads);
        queues.fold(Self { mode, ..self }, |job, name| job.set(name, 16))
    }

    /// Sets a variable for every rank.
    #[must_use]
    pub fn set(mut self, name: &'static str, value: impl Display) -> Self {
        self.variables.insert(name, value.to_string());
        self
    }

    /// Makes each group of `ranks` ranks appear to be on a separate host.
    #[must_use]
    pub fn on_hosts_of(self, ranks: usize) -> Self {
        self.set("RINGLAB_GPU_RANKS_PER_HOST", ranks)
    }

    /// Lets the ranks see only the first GPU.
    #[must_use]
    pub fn on_one_gpu(self) -> Self {
        self.set(PIN, 1)
    }

    /// Shows the job the real GPUs as so many.
    #[must_use]
    pub fn on_virtual_gpus(self, count: usize) -> Self {
        Self { virtual_gpus: Some(count), ..self }
    }

    /// Lets the job do what NCCL refuses and ringlab allows. The test must then look at the findings itself.
    #[must_use]
    pub fn allowing_misuse(self) -> Self {
        Self { is_strict: false, ..self }
    }

    /// Chooses the launcher, overriding `RINGLAB_GPU_LAUNCHER`.
    #[must_use]
    pub fn under_mpirun(self, under_mpirun: bool) -> Self {
        Self { under_mpirun, ..self }
    }

    /// Puts a file in the folder in which the ranks run.
    #[must_use]
    pub fn with_file(mut self, name: &'static str, text: &'static str) -> Self {
        self.files.push((name, text));
        self
    }

    /// Names one of a test's several jobs. The jobs must have the same body, as a rank runs the first job that it
    /// reaches.
    #[must_use]
    pub fn part(self, part: &'static str) -> Self {
        Self { part, ..self }
    }

    /// Runs `body` on every rank of a communicator, and asserts that each rank finished.
    pub fn run(&self, body: impl Fn(&mut Rank) + Sync) -> Result<Logs, Missing> {
        self.attempt(body).inspect(Logs::assert_all_done)
    }

    /// As [`Self::run`], for a job in which some rank does not finish.
    pub fn attempt(&self, body: impl Fn(&mut Rank) + Sync) -> Result<Logs, Missing> {
        self.run_rank_or_launch(|| {
            rank::run_ranks(self.ranks, self.mode, &body);
            Ok(())
        })
    }

    /// Runs `body` in every process, with no communicator. Its `Err` says what the GPU lacks, and makes a skip.
    pub fn run_bare(&self, body: impl FnOnce(&RankInfo) -> Result<(), &'static str>) -> Result<Logs, Missing> {
        self.run_without_runtime(|| body(&RankInfo::of_process(self.ranks)))
    }

    /// As [`Self::run_bare`], in processes that have not started the GPU's runtime.
    pub fn run_without_runtime(&self, body: impl FnOnce() -> Result<(), &'static str>) -> Result<Logs, Missing> {
        self.run_rank_or_launch(body).inspect(Logs::assert_all_done)
    }

    /// Runs a program that chooses its GPU by `LOCAL_RANK`, as under torchrun.
    pub fn run_unpinned(&self, words: &[&str]) -> Result<Logs, Missing> {
        self.clone().under_mpirun(false).launch(words.iter().map(Into::into).collect())
    }

    /// Runs a program that uses the first GPU that it sees.
    pub fn run_program(&self, words: Vec<OsString>) -> Result<Logs, Missing> {
        let is_spread = self.mode == RankMode::Processes && !self.variables.contains_key(PIN);
        let gpus = self.virtual_gpus.unwrap_or(TestMachine::get()?.gpus);
        if is_spread { self.clone().set(PIN, gpus).launch(words) } else { self.launch(words) }
    }

    /// Whether this process is one of a job's ranks, and so has no prerequisites left to check.
    pub fn is_rank() -> bool {
        variable(IS_RANK).is_some()
    }

    fn run_rank_or_launch(&self, run_rank: impl FnOnce() -> Result<(), &'static str>) -> Result<Logs, Missing> {
        if Self::is_rank() {
            println!("\n{}", run_rank().map_or_else(|lack| format!("{LACKS}{lack}"), |()| DONE.into()));
            std::process::exit(0);
        }
        let logs = self.clone().set(IS_RANK, 1).run_program(this_test())?;
        let lack = logs.ranks.iter().flat_map(|log| log.lines()).find_map(|line| line.strip_prefix(LACKS));
        lack.map(Missing::hardware).map_or(Ok(()), Err).map(|()| logs)
    }

    fn launch(&self, words: Vec<OsString>) -> Result<Logs, Missing> {
        let test_machine = TestMachine::get()?;
        let suite = [
            Some(test_machine.architecture.clone()),
            test_machine.machine.as_ref().map(|_| "fake".into()),
            variable("RINGLAB_GPU_MODE"),
        ];
        let suite = suite.into_iter().flatten().collect::<Vec<_>>().join("-");
        let folder = test_machine.out().join(suite).join(test_name().replace("::", ".")).join(self.part);
        // The logs of an earlier run must not be mistaken for this run's.
        let _ = fs::remove_dir_all(&folder);
        fs::create_dir_all(&folder).unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
        for (name, text) in self.files.iter().chain(&[("rank.sh", include_str!("rank.sh"))]) {
            fs::write(folder.join(name), text).expect("the folder has just been made");
        }

        let processes = if self.mode == RankMode::Threads { 1 } else { self.ranks };
        let mut command = test_machine.launcher();
        // On a fake machine, a leak or a misuse fails the job too.
        command.args(["--grace", "20s"]).args((self.is_strict && test_machine.machine.is_some()).then_some("--strict"));
        command.args(self.virtual_gpus.map(|count| format!("--gpus={count}")));
        if self.under_mpirun {
            command.arg("--").arg(need::program("mpirun", "apt-get install openmpi-bin")?);
            command.args(MPIRUN_FLAGS.split(' '));
        }
        command.args(["-n", &processes.to_string()]).args((!self.under_mpirun).then_some("--"));
        command.args(["sh", "rank.sh"]).args(&words).current_dir(&folder).envs(&self.variables);
        let quote = |word: &str| shlex::try_quote(word).expect("no word holds a zero byte").into_owned();
        let settings = self.variables.iter().map(|(name, value)| format!("{name}={}", quote(value)));
        let line: Vec<_> = settings.chain(words.iter().map(|word| quote(&word.to_string_lossy()))).collect();
        command.env("RINGLAB_GPU_COMMAND", line.join(" ")).env("WORLD_SIZE", processes.to_string());
        command.env("RINGLAB_GPU_SECONDS", variable("RINGLAB_GPU_SECONDS").unwrap_or_else(|| SECONDS.to_string()));

        let log = File::create(folder.join("launcher.log")).expect("the folder has just been made");
        command.stdin(Stdio::null()).stdout(log.try_clone().expect("a second descriptor")).stderr(log);
        let status = command.status().unwrap_or_else(|error| panic!("{command:?}: {error}"));
        let read =
            |name: String| String::from_utf8_lossy(&fs::read(folder.join(name)).unwrap_or_default()).into_owned();
        // A log's first line is the command. It is dropped, so that a search of the output cannot match it.
        let output = |rank| read(format!("rank-{rank}.log")).split_once('\n').unwrap_or_default().1.to_owned();
        let (launcher, ranks) = (read("launcher.log".into()), (0..processes).map(output).collect());
        Ok(Logs { succeeded: status.success(), launcher, ranks, folder })
    }
}

impl Logs {
    /// Whether a process's body finished.
    pub fn is_done(&self, rank: usize) -> bool {
        self.ranks[rank].contains(DONE)
    }

    /// Asserts that the job succeeded, and that every process printed `text`.
    #[track_caller]
    pub fn assert_all_say(&self, text: &str) {
        assert!(self.succeeded && self.ranks.iter().all(|log| log.contains(text)), "{self}");
    }

    /// What follows `label` on each of a process's lines that have it.
    pub fn values(&self, rank: usize, label: &str) -> Vec<&str> {
        self.ranks[rank].lines().filter_map(|line| Some(line.split_once(label)?.1)).collect()
    }

    #[track_caller]
    fn assert_all_done(&self) {
        self.assert_all_say(DONE);
    }
}

/// Shows the end of each log, and the folder that holds the full logs.
impl Display for Logs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const LINES: usize = 30;
        writeln!(f, "the logs are in {}\n{}", self.folder.display(), self.launcher)?;
        self.ranks.iter().enumerate().try_for_each(|(rank, log)| {
            let earlier = log.lines().count().saturating_sub(LINES);
            log.lines().skip(earlier).try_for_each(|line| writeln!(f, "[rank {rank}] {line}"))
        })
    }
}
