//! `ringlab bench`: times a collective between real processes, and checks every result.

mod launch;
mod memory;
mod rank;
mod report;

use std::process::ExitCode;

use ringlab_comm::{Collective, DataType, ReduceOp};
use ringlab_input::{Invalid, Size, Span, pick};

const RANKS_MAX: i64 = 256;

/// Time a collective between real processes on this machine, and check every result
#[derive(clap::Args)]
#[command(after_help = "Example:\n  ringlab bench all-reduce -n 2 -b 8 -e 64M -f 8")]
pub(crate) struct Args {
    /// all-reduce, all-gather, reduce-scatter, broadcast, reduce, all-to-all, gather, scatter or send-recv
    #[arg(value_parser = crate::sim::collective)]
    collective: Collective,
    /// The number of processes
    #[arg(short = 'n', long, default_value_t = 2, value_parser = clap::value_parser!(u16).range(1..=RANKS_MAX))]
    ranks: u16,
    /// The first size of a rank's largest buffer
    #[arg(short = 'b', long, value_name = "MIN", default_value = "8")]
    min_bytes: Size,
    /// The last size [default: 4M, or MIN if that is more]
    #[arg(short = 'e', long, value_name = "MAX")]
    max_bytes: Option<Size>,
    /// From one size to the next
    #[arg(short = 'f', long, default_value_t = 2, value_parser = clap::value_parser!(u64).range(2..))]
    factor: u64,
    /// The type of the elements
    #[arg(short = 'd', long, value_name = "TYPE", default_value = "float32", value_parser = datatype)]
    datatype: DataType,
    /// sum, prod, max, min or avg
    #[arg(short = 'o', long, default_value = "sum")]
    #[arg(value_parser = |text: &str| pick("reduction", text, ReduceOp::BUILT_IN.map(|it| (it.name(), it))))]
    op: ReduceOp,
    /// What carries the data
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    transport: Transport,
    /// Where the buffers lie
    #[arg(long, value_enum, default_value_t, ignore_case = true)]
    device: Device,
    /// About how long to measure each size
    #[arg(long, value_name = "DURATION", default_value = "100ms")]
    time: Span,
    /// Be this rank of a benchmark that is already running
    #[arg(long, hide = true)]
    as_rank: Option<usize>,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Transport {
    /// Shared memory
    #[default]
    Shm,
    /// The NET transport: TCP on loopback, or the plugin that NCCL_NET_PLUGIN names
    Socket,
}

#[derive(Clone, Copy, Default, PartialEq, clap::ValueEnum, serde::Serialize)]
#[serde(rename_all = "lowercase")]
enum Device {
    /// In host memory
    #[default]
    Host,
    /// On a GPU, through HIP or CUDA. More ranks than GPUs share them
    Gpu,
}

pub(crate) fn run(args: Args, json: bool) -> crate::Outcome {
    let sizes = args.sizes()?;
    if let Some(rank) = args.as_rank {
        return Ok(rank::main(&args, rank, &sizes));
    }
    let mut report = report::Report::new(&args, json);
    launch::run(&args, &mut report)?;
    Ok(if report.finish() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Takes nccl-tests' spellings too.
fn datatype(text: &str) -> Result<DataType, Invalid> {
    let others = [("half", DataType::F16), ("float", DataType::F32), ("double", DataType::F64), ("int", DataType::I32)];
    pick("data type", text, DataType::ALL.map(|it| (it.name(), it)).into_iter().chain(others))
}

impl Args {
    fn ranks(&self) -> usize {
        self.ranks.into()
    }

    fn sizes(&self) -> Result<Vec<usize>, Invalid> {
        let first = self.min_bytes;
        let last = self.max_bytes.unwrap_or(Size(first.0.max(4 << 20)));
        if first.0 > last.0 {
            return Err(Invalid::new(format_args!("-b {first} is more than -e {last}")));
        }
        let sizes = std::iter::successors(Some(first.0), |&size| size.checked_mul(self.factor).map(|next| next.max(1)));
        let sizes: Vec<u64> = sizes.take_while(|&size| size <= last.0).collect();
        let system = rustix::system::sysinfo();
        let (largest, memory) = (sizes[sizes.len() - 1], system.totalram * u64::from(system.mem_unit));
        if largest.saturating_mul(2 * u64::from(self.ranks)) > memory {
            let (ranks, largest, gib) = (self.ranks, Size(largest), memory >> 30);
            return Err(Invalid::new(format_args!(
                "{ranks} ranks with two buffers of {largest} each do not fit in {gib} GiB of memory"
            )));
        }
        Ok(sizes.into_iter().map(|size| size as usize).collect())
    }
}
