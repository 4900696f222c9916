//! `ringlab run`.

mod launcher;
mod machine;
mod report;
mod sweep;

use std::ffi::OsString;

use ringlab_fake_machine::Machine;
use ringlab_input::Span;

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
  ringlab run --machine mi300x-8 -- rocm-smi
  ringlab run --machine mi300x-8 -n 2 --fault 'hipMalloc@1#3=error' -- python train.py
  ringlab run --machine mi250x-8 --sweep -- ./monitor",
    Machine::preset_names().collect::<Vec<_>>().join(", ")))]
pub(crate) struct Args {
    /// Start this many ranks, with torchrun's variables and labelled output
    #[arg(short = 'n', long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=RANKS_MAX))]
    ranks: Option<u16>,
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
    /// The program and its arguments
    #[arg(required_unless_present = "list", trailing_var_arg = true, value_name = "PROGRAM")]
    program: Vec<OsString>,
    #[command(flatten)]
    fake: machine::Args,
}

pub(crate) fn run(args: Args, json: bool) -> crate::Outcome {
    if args.fake.list {
        return machine::list(json);
    }
    let faults = args.fake.faults(args.ranks)?;
    let launcher = Launcher::new(&args)?;
    if args.fake.sweep {
        return sweep::run(&launcher, &faults, json);
    }
    let (job, findings) = launcher.run_in_foreground(&faults, json)?;
    launcher.explain_start(&job);
    Ok(report::close(&job, &findings, args.fake.strict, json))
}
