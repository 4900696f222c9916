//! Starting the program, once or many times.

use std::cell::Cell;
use std::error::Error;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::Duration;

use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_fake_dropin::Findings;
use ringlab_fake_machine::{Fault, Lab};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_findings::{SETTINGS_VARIABLE, Settings};
use ringlab_process::Signals;
use ringlab_run::{
    FakeMachine, Job, Rendezvous, Report, Sinks, keep_on_loopback, nvidia_gpus, put_first, undefined_nccl_symbol,
    use_libraries,
};
use ringlab_topo::{Seams, Topology};

use super::Args;
use super::faults::Library;
use super::report::say;
use crate::libs::Release;

const NCCL: &str = "libnccl.so.2";
const RCCL: &str = "librccl.so.1";
const PLUGIN: &str = "libnccl-net-ringlab.so";

type Ran = Result<(Report, Findings), ringlab_run::Error>;

pub(super) struct Launcher<'a> {
    pub(super) args: &'a Args,
    libraries: PathBuf,
    /// The folder with the `sitecustomize` of ringlab's Python package.
    python_site: PathBuf,
    /// A value for `RINGLAB_TIMEOUT`, where the user has given none.
    pub(super) library_timeout: Cell<Option<u64>>,
    fake_machine: Option<FakeMachine>,
    rendezvous: Option<Rendezvous>,
    signals: Signals,
}

impl<'a> Launcher<'a> {
    /// Prepares the launch. The process must still have one thread, because it may enter a mount namespace.
    pub(super) fn new(args: &'a Args) -> Result<Self, Box<dyn Error>> {
        let (machine, folders) = (args.fake.machine()?, crate::libs::unpack(args.nccl)?);
        // Signals are caught before any temporary folder exists, because an uncaught signal would leave the folder
        // behind.
        let signals = Signals::catch().map_err(|error| format!("cannot catch signals: {error}"))?;
        let set_up = |machine| {
            FakeMachine::set_up(machine, &folders.root, &folders.release, args.fake.files.unwrap_or_default())
        };
        let fake_machine = machine.map(set_up).transpose()?;
        fake_machine.iter().flat_map(FakeMachine::gaps).for_each(say);
        let nodes = args.nodes.map_or(1, usize::from);
        let rendezvous =
            args.ranks.map(|ranks| rendezvous(ranks.into(), nodes, visible_gpus(fake_machine.as_ref()))).transpose()?;
        let (python_site, library_timeout) = (folders.root.join("python/ringlab/_site"), Cell::new(None));
        Ok(Self {
            args,
            libraries: folders.collectives,
            python_site,
            library_timeout,
            fake_machine,
            rendezvous,
            signals,
        })
    }

    /// Runs the program with the user's input and output. With `spares_output`, its standard output goes to standard
    /// error, to keep standard output free for a report.
    pub(super) fn run_in_foreground(
        &self,
        faults: &[Fault],
        spares_output: bool,
    ) -> Result<(Report, Findings), Box<dyn Error>> {
        let mut commands = self.commands(faults);
        let job = if self.rendezvous.is_none() {
            let mut command = commands.remove(0);
            command.stdout(if spares_output { io::stderr().into() } else { Stdio::inherit() });
            Job::alone(command)
        } else {
            let mut sinks = Sinks::standard();
            if spares_output {
                (sinks.out, sinks.merged) = (Box::new(io::stderr()), true);
            }
            Job::ranks(commands, sinks)
        };
        let output = if spares_output {
            io::stderr().as_fd().try_clone_to_owned()
        } else {
            io::stdout().as_fd().try_clone_to_owned()
        };
        Ok(self.run(job.sparing_descendants(output?), faults, self.args.timeout.map(|timeout| timeout.0))?)
    }

    /// Prints a hint if the program failed because the chosen NCCL release lacks a function.
    pub(super) fn explain_start(&self, job: &Report) {
        /// What the dynamic loader exits with.
        const NOT_LOADED: u8 = 127;
        let Some(failure) = job.failure else { return };
        let ask_the_loader = || {
            let mut ldd = Command::new("sh");
            ldd.args(["-c", r#"ldd -r "$(command -v "$0")" 2>&1"#]).arg(&self.args.program[0]);
            use_libraries(&mut ldd, &self.libraries, &[NCCL, RCCL]);
            undefined_nccl_symbol(&ldd.output().ok()?.stdout)
        };
        let asked = || (self.rendezvous.is_none() && failure.code() == NOT_LOADED).then(ask_the_loader).flatten();
        let Some(name) = job.undefined_symbol.clone().or_else(asked) else { return };
        match self.args.nccl {
            Release::V2_28 => {
                say(format_args!("the program needs {name}, which NCCL 2.28 lacks: try it without --nccl 2.28"))
            }
            Release::V2_32 => say(format_args!(
                "the program needs {name}, which is not in NCCL 2.32, the newest that this ringlab has: \
                 use a newer ringlab, or a build of the program for NCCL 2.32"
            )),
        }
    }

    /// Runs the program with no input, and its output going to `sinks`.
    pub(super) fn run_captured(&self, faults: &[Fault], sinks: Sinks<'_>, limit: Option<Duration>) -> Ran {
        let mut commands = self.commands(faults);
        commands[0].stdin(Stdio::null());
        self.run(Job::ranks(commands, sinks), faults, limit)
    }

    fn run<'b>(&'b self, job: Job<'b>, faults: &[Fault], limit: Option<Duration>) -> Ran {
        let job = limit.into_iter().fold(job.grace(self.args.grace.0).passing(&self.signals), Job::time_limit);
        match &self.fake_machine {
            Some(fake_machine) => fake_machine.audit(&Library::Machine.share(faults), || job.run()),
            None => Ok((job.run()?, Findings::default())),
        }
    }

    /// Builds one command for each rank.
    fn commands(&self, faults: &[Fault]) -> Vec<Command> {
        let args = self.args;
        let notation = |library: Library| library.share(faults).iter().map(Fault::to_string).collect::<Vec<_>>();
        let network_faults = notation(Library::Network);
        let sweeps_network = args.drills.sweep && args.nodes > Some(1) && args.drills.cuts.is_empty();
        let settings = Settings {
            faults: notation(Library::Collectives),
            counts: args.drills.sweep,
            records: args.trace.is_some() || args.record.is_some(),
            seed: args.seed,
            node: 0,
            cuts: args.drills.cuts.clone(),
        };
        let command = |rank| {
            let mut command = Command::new(&self.args.program[0]);
            command.args(&self.args.program[1..]);
            use_libraries(&mut command, &self.libraries, &[NCCL, RCCL]);
            // These loaders open a path, which no preloading changes.
            command.envs(["NCCL_LIBRARY", "VLLM_NCCL_SO_PATH"].map(|name| (name, self.libraries.join(NCCL))));
            let node = self.rendezvous.as_ref().map_or(0, |rendezvous| rendezvous.node_of(rank) as u8);
            command.env(SETTINGS_VARIABLE, Settings { node, ..settings.clone() }.to_json());
            command.envs(self.library_timeout.get().map(|seconds| ("RINGLAB_TIMEOUT", seconds.to_string())));
            put_first(&mut command, "PYTHONPATH", &self.python_site);
            if sweeps_network || !network_faults.is_empty() {
                command
                    .env("NCCL_NET_PLUGIN", self.libraries.join(PLUGIN))
                    .env("RINGLAB_FAULTS", network_faults.join(","));
            }
            self.fake_machine.iter().for_each(|fake_machine| fake_machine.configure(&mut command));
            match &self.rendezvous {
                None => keep_on_loopback(&mut command),
                Some(rendezvous) => {
                    rendezvous.set_rank_variables(&mut command, rank);
                    command.envs(self.args.shared_id.then(|| ("NCCL_COMM_ID", rendezvous.comm_id())));
                }
            }
            command
        };
        (0..self.args.ranks.map_or(1, usize::from)).map(command).collect()
    }
}

fn rendezvous(ranks: usize, nodes: usize, gpus: usize) -> Result<Rendezvous, ringlab_run::Error> {
    if (1..ranks / nodes).contains(&gpus) {
        say(format_args!("{} ranks share {gpus} GPU(s), so LOCAL_RANK wraps round at {gpus}", ranks / nodes));
    }
    if let Some(names) = variable("NCCL_SOCKET_IFNAME").filter(|names| !["", "lo", "=lo"].contains(&names.as_str())) {
        say(format_args!("ranks use loopback only, so NCCL_SOCKET_IFNAME={names} is replaced"));
    }
    Ok(Rendezvous::new(ranks, gpus)?.on_nodes(nodes))
}

fn visible_gpus(fake_machine: Option<&FakeMachine>) -> usize {
    if let Some(fake_machine) = fake_machine {
        let process = Lab::new(fake_machine.machine().clone(), 0).spawn(0);
        return FakeRocm::new(&process, &*Os::real().environment).visible_gpus().len();
    }
    match nvidia_gpus(Path::new("/dev"), variable("CUDA_VISIBLE_DEVICES").as_deref()) {
        0 if Path::new("/dev/kfd").exists() => {
            Topology::discover(&Context::new(Os::real()), &Seams { amd_smi: None, runtime: None }).visible().len()
        }
        count => count,
    }
}

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}
