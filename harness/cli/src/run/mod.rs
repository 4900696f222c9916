//! `ringlab run`.

mod faults;
mod launcher;
mod machine;
mod record;
mod report;
mod sweep;
mod trace;

use std::ffi::OsString;
use std::path::PathBuf;

use ringlab_fake_machine::Machine;
use ringlab_input::{Span, write_atomically};

use self::launcher::Launcher;
use crate::libs::Release;

const RANKS_MAX: i64 = 1024;

/// Run a program on ringlab's collective library, and on a fake machine
#[derive(clap::Args)]
#[command(after_help = format!("\
Presets: {}

Examples:
  ringlab run -n 4 -- python train.py
  ringlab run -n 2 --shared-id -- ./all_reduce
  ringlab run -n 4 --fault 'ncclAllReduce@1#5=crash' -- python train.py
  ringlab run -n 4 --nodes 2 --record job.yaml -- python train.py
  ringlab run --machine mi300x-8 -- rocm-smi
  ringlab run --machine mi300x-8 -n 2 --fault 'hipMalloc@1#3=error' -- python train.py
  ringlab run --machine mi250x-8 --sweep -- ./monitor",
    Machine::preset_names().collect::<Vec<_>>().join(", ")))]
pub(crate) struct Args {
    /// Start this many ranks, with torchrun's variables and labelled output
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=RANKS_MAX))]
    ranks: Option<u16>,
    /// Spread the ranks over this many pretend hosts, which use the network between them
    #[arg(long, value_name = "K", requires = "ranks", value_parser = clap::value_parser!(u8).range(1..))]
    nodes: Option<u8>,
    /// Set NCCL_COMM_ID, so that every rank gets the same id from ncclGetUniqueId
    #[arg(long, requires = "ranks")]
    shared_id: bool,
    /// The release of NCCL that the program is given
    #[arg(long, value_name = "RELEASE", default_value = "2.32")]
    nccl: Release,
    /// After a failure or a signal, the time until SIGTERM, and from then until SIGKILL
    #[arg(long, value_name = "DURATION", default_value = "3s")]
    grace: Span,
    /// End a program that runs longer. In a sweep it is ten times the clean run, and at least 5s, unless given
    #[arg(long, value_name = "DURATION")]
    timeout: Option<Span>,
    /// Count a leak, a misuse, a difference of order or a call that is not modelled as a failure
    #[arg(long)]
    strict: bool,
    /// Delay some operations, and some completions that PyTorch sees, as this number decides
    #[arg(long, value_name = "S")]
    seed: Option<u64>,
    /// Write a timeline of the program's calls, for Perfetto
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write the program's calls as a scenario, for `ringlab sim`
    #[arg(long, value_name = "FILE")]
    record: Option<PathBuf>,
    /// The program and its arguments
    #[arg(required_unless_present = "list", trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
    #[command(flatten)]
    drills: faults::Args,
    #[command(flatten)]
    fake: machine::Args,
}

pub(crate) fn run(args: Args, json: bool) -> crate::Outcome {
    if args.drills.list {
        return faults::list(json);
    }
    let faults = args.drills.faults(&args)?;
    if let Some((ranks, nodes)) = args.ranks.zip(args.nodes).filter(|&(ranks, nodes)| ranks % u16::from(nodes) != 0) {
        return Err(format!("{ranks} ranks do not divide among {nodes} hosts").into());
    }
    [&args.trace, &args.record].into_iter().flatten().try_for_each(|path| check_writable(path))?;
    let launcher = Launcher::new(&args)?;
    if args.drills.sweep {
        return sweep::run(&launcher, &faults, json);
    }
    let (job, findings) = launcher.run_in_foreground(&faults, json)?;
    launcher.explain_start(&job);
    let nodes = args.nodes.map_or(1, usize::from);
    let written = [
        args.trace.as_ref().map(|path| (path, Ok(trace::render(&job)))),
        args.record.as_ref().map(|path| (path, record::render(&job, nodes))),
    ];
    let write = |(path, text): (&PathBuf, Result<String, String>)| {
        let written = text.and_then(|text| write_atomically(path, text).map_err(|error| error.to_string()));
        written.inspect_err(|error| report::say(format_args!("{} was not written: {error}", path.display()))).is_ok()
    };
    let is_written = written.into_iter().flatten().map(write).fold(true, std::ops::BitAnd::bitand);
    Ok(report::close(&args, &faults, (&job, &findings), is_written, json))
}

/// Refuses a file that could not be written after the run.
fn check_writable(path: &std::path::Path) -> Result<(), String> {
    let folder = path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(".".as_ref());
    let checked =
        if path.is_dir() { Err(std::io::ErrorKind::IsADirectory.into()) } else { tempfile::tempfile_in(folder) };
    checked.map(drop).map_err(|error| format!("cannot write {}: {error}", path.display()))
}
