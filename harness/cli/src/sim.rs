//! `ringlab sim`.

mod host;
mod json;
mod replay;
mod text;

use std::num::NonZeroU64;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use ringlab_fake_cluster::{
    Campaign, Collective, Device, Effect, Fault, Machine, Network, Options, Scenario, Simulation, Source, Summary,
    parse_fault,
};
use ringlab_input::{Invalid, Shard, Size, pick, unknown, write_atomically};

use replay::Replay;

const EXAMPLES: &str = "\
Examples:
  ringlab sim                                   every collective on 16 ranks
  ringlab sim --fault 'net.isend@7#2=crash'     kill rank 7 in its second send
  ringlab sim --sweep                           fail each call in turn
  ringlab sim random --seeds 1000               a thousand random clusters, workloads and faults
  ringlab sim my-job.yaml --trace job.json      a scenario file, with a timeline for Perfetto";

/// Run the core on a simulated cluster, one rank per GPU, and check it
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub(crate) struct Args {
    /// A YAML file, or collectives, abort, split, mismatch or random [default: collectives]
    scenario: Option<PathBuf>,
    /// What each node is made of: a preset, a YAML file or topology XML [default: mi300x-8]
    #[arg(long, value_name = "M")]
    machine: Option<PathBuf>,
    /// How many nodes [default: 2]
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
    /// What carries data between nodes: plugin (a fake) or socket [default: plugin]
    #[arg(long)]
    network: Option<Network>,
    /// The seed, which decides every interleaving and delay
    #[arg(long, value_name = "S", default_value_t = 0)]
    seed: u64,
    /// Run this many seeds, from --seed on, on every core
    #[arg(long, value_name = "K")]
    seeds: Option<NonZeroU64>,
    /// Run only part K (from 0) of N of the seeds, or of a sweep's points
    #[arg(long, value_name = "K/N")]
    shard: Option<Shard>,
    /// Run only this collective
    #[arg(long, value_name = "C", value_parser = collective)]
    collective: Option<Collective>,
    /// A rank's largest buffer [default: 128K]
    #[arg(long, value_name = "B")]
    bytes: Option<Size>,
    /// Where the buffers lie: host, gpu, gpu-registered or gpu-graph
    #[arg(long)]
    device: Option<Device>,
    /// CALL[@RANK][#N[+]]=EFFECT, where EFFECT is error[:STATUS], delay:DURATION, hang, crash or corrupt
    #[arg(long = "fault", value_name = "F", value_parser = parse_fault)]
    faults: Vec<Fault>,
    /// Run again with the first, second and last use of each call failing, on two ranks
    #[arg(long)]
    sweep: bool,
    /// What a sweep does to each use: error, crash or hang [default: error]
    #[arg(long, value_name = "EFFECT", requires = "sweep", value_parser = effect)]
    sweep_effect: Option<Effect>,
    /// Write a timeline that Perfetto opens (of the first failure, if there are many runs)
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Write the scenario as a file (that of the first failure, if there are many runs)
    #[arg(long, value_name = "FILE")]
    save: Option<PathBuf>,
    /// Name the built-in scenarios and every call that can be failed
    #[arg(long)]
    list: bool,
}

pub(crate) fn collective(text: &str) -> Result<Collective, Invalid> {
    Collective::from_name(text.trim()).ok_or_else(|| unknown("collective", text, Collective::ALL.map(Collective::name)))
}

fn effect(text: &str) -> Result<Effect, Invalid> {
    pick("effect", text, [Effect::Error(None), Effect::Crash, Effect::Hang].map(|effect| (effect.name(), effect)))
}

pub(crate) fn run(args: Args, json: bool) -> crate::Outcome {
    if args.list {
        crate::print(if json { json::list() } else { text::list() });
        return Ok(ExitCode::SUCCESS);
    }
    let source = args.scenario.as_ref().map_or(Ok(Source::BuiltIn(Default::default())), Source::load)?;
    let options = args.options()?;
    let is_single = args.seeds.is_none_or(|seeds| seeds.get() == 1) && args.shard.is_none() && !args.sweep;
    let summary = if is_single {
        run_one(
            &args,
            &source.scenario(&options, args.seed)?,
            args.seed,
            options.environment.contains_key("NCCL_DEBUG"),
        )?
    } else {
        run_many(&args, &source, &options)?
    };
    let replay = Replay::new(&args, &options);
    crate::print(if json { json::summary(&args, &summary, &replay) } else { text::summary(&args, &summary, &replay) });
    Ok(if summary.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

impl Args {
    fn options(&self) -> Result<Options, Invalid> {
        let mut options = Options::default();
        options.machine = self.machine.as_ref().map(Machine::load).transpose()?.map(Arc::new);
        options.nodes = self.nodes;
        options.network = self.network;
        options.device = self.device;
        options.collective = self.collective;
        options.bytes = self.bytes.map(|size| size.0);
        options.faults = self.faults.clone();
        options.environment = host::variables();
        options.memory_bytes_max = host::memory_bytes();
        options.address_bytes_max = host::address_bytes();
        Ok(options)
    }
}

fn run_one(args: &Args, scenario: &Scenario, seed: u64, show_log: bool) -> Result<Summary, Invalid> {
    if let Some(path) = &args.save {
        save(args, scenario, path)?;
    }
    let bar = progress_bar("{spinner} {elapsed}: the ranks have ended {pos} calls in {msg} of virtual time");
    let observer = |calls, time: Duration| {
        bar.set_position(calls);
        bar.set_message(format!("{time:.2?}"));
    };
    let simulation = Simulation::new(scenario, seed).observed_by(&observer);
    let mut report = if args.trace.is_some() { simulation.with_trace() } else { simulation }.run()?;
    bar.finish_and_clear();
    if show_log {
        eprint!("{}", report.log);
    }
    if let Some((path, trace)) = args.trace.as_ref().zip(report.trace.take()) {
        write_atomically(path, trace)?;
    }
    Ok(Summary::of(report))
}

fn run_many(args: &Args, source: &Source, options: &Options) -> Result<Summary, Invalid> {
    let bar = progress_bar("{bar:30} {pos}/{len} runs in {elapsed}, {eta} to go");
    let observer = |done, total| {
        bar.set_length(total);
        bar.set_position(done);
    };
    let campaign = Campaign::new(source.clone(), options.clone())
        .seeds(args.seed, args.seeds.map_or(1, NonZeroU64::get))
        .shard(args.shard.unwrap_or_default())
        .observed_by(&observer);
    let effect = args.sweep_effect.unwrap_or(Effect::Error(None));
    let summary = if args.sweep { campaign.sweep(effect) } else { campaign }.run();
    bar.finish_and_clear();
    let summary = summary?;
    if args.trace.is_some() || args.save.is_some() {
        let (seed, point) =
            summary.failures.first().map_or((args.seed, None), |first| (first.report.seed, first.fault));
        let mut scenario = source.scenario(options, seed)?;
        scenario.faults.extend(point);
        run_one(args, &scenario, seed, false)?;
    }
    Ok(summary)
}

fn save(args: &Args, scenario: &Scenario, path: &Path) -> Result<(), Invalid> {
    let machine = match args.machine.as_ref().and_then(|file| file.canonicalize().ok()) {
        Some(file) => file.to_string_lossy().into_owned(),
        None if Machine::preset_names().any(|name| name == scenario.machine.name) => scenario.machine.name.clone(),
        None => return Err(Invalid::new("--save must name the machine's file, so give that with --machine too")),
    };
    write_atomically(path, scenario.to_yaml(&machine))
}

/// Makes a progress bar, which is drawn on standard error, and only if that is a terminal.
fn progress_bar(template: &str) -> ProgressBar {
    ProgressBar::no_length().with_style(ProgressStyle::with_template(template).expect("the template is valid"))
}
