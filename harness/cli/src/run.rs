//! `ringlab run`.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::Path;
use std::process::{Command, ExitCode};

use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_input::Span;
use ringlab_launch::{Job, Rendezvous, Report, Signals, Sinks, keep_on_loopback, nvidia_gpus, use_libraries};
use ringlab_topo::{Seams, Topology};

const NCCL: &str = "libnccl.so.2";
const RCCL: &str = "librccl.so.1";
const RANKS_MAX: i64 = 1024;

/// Run a program on ringlab's collective library
#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  ringlab run -n 4 -- python train.py\n  ringlab run -n 2 --shared-id -- ./all_reduce"
)]
pub(crate) struct Args {
    /// Start this many ranks, with torchrun's variables and labelled output
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=RANKS_MAX))]
    ranks: Option<u16>,
    /// Set NCCL_COMM_ID, so that every rank gets the same id from ncclGetUniqueId
    #[arg(long, requires = "ranks")]
    shared_id: bool,
    /// After a failure or a signal, the time until SIGTERM, and from then until SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "3s")]
    grace: Span,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
}

pub(crate) fn run(args: Args, _json: bool) -> crate::Outcome {
    let folder = crate::libs::unpack()?.lib;
    let signals = Signals::catch()?;
    let report = match args.ranks {
        None => {
            let mut command = command(&args.program, &folder);
            keep_on_loopback(&mut command);
            Job::alone(command).grace(args.grace.0).passing(&signals).run()?
        }
        Some(ranks) => {
            let rendezvous = rendezvous(ranks.into())?;
            let commands = (0..ranks.into()).map(|rank| {
                let mut command = command(&args.program, &folder);
                rendezvous.enrol(&mut command, rank);
                command.envs(args.shared_id.then(|| ("NCCL_COMM_ID", rendezvous.comm_id())));
                command
            });
            Job::ranks(commands.collect(), Sinks::standard()).grace(args.grace.0).passing(&signals).run()?
        }
    };
    Ok(status(&report))
}

fn command(program: &[OsString], folder: &Path) -> Command {
    let mut command = Command::new(&program[0]);
    command.args(&program[1..]);
    use_libraries(&mut command, folder, &[NCCL, RCCL]);
    // These loaders open a path, which no preloading changes.
    command.envs(["NCCL_LIBRARY", "VLLM_NCCL_SO_PATH"].map(|name| (name, folder.join(NCCL))));
    command
}

fn rendezvous(ranks: usize) -> Result<Rendezvous, ringlab_launch::Error> {
    let gpus = visible_gpus();
    if (1..ranks).contains(&gpus) {
        eprintln!("ringlab: {ranks} ranks share {gpus} GPU(s), so LOCAL_RANK wraps round at {gpus}");
    }
    if let Some(names) = variable("NCCL_SOCKET_IFNAME").filter(|names| !["", "lo", "=lo"].contains(&names.as_str())) {
        eprintln!("ringlab: ranks use loopback only, so NCCL_SOCKET_IFNAME={names} is replaced");
    }
    Rendezvous::new(ranks, gpus)
}

fn visible_gpus() -> usize {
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

fn status(report: &Report) -> ExitCode {
    // A reader that has had enough, such as `head`, is no failure.
    let lost = report.output_error.as_ref().filter(|error| error.kind() != ErrorKind::BrokenPipe);
    if let Some(error) = lost {
        eprintln!("ringlab: cannot write the ranks' output: {error}");
    }
    report.failure.map_or(u8::from(lost.is_some()), |failure| failure.code()).into()
}
