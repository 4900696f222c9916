//! One process of a benchmark.
//!
//! A sample is the slowest rank's mean over a batch of back-to-back calls, and the figure is the median of the samples.
//! Short calls are batched so that neither the clock nor the skew out of the barrier counts.

use std::error::Error;
use std::io::{Read, Write};
use std::process::ExitCode;
use std::time::Instant;

use ringlab_comm::{Buffers, Collective, Communicator, DataType, Operation, Platform, ReduceOp, Spec, UniqueId};
use ringlab_gpu::Gpu;
use ringlab_workload::Data;
use serde::{Deserialize, Serialize};

use super::memory::{Memory, gpu_of};
use super::{Args, Device};

const WARM_UP_CALLS: usize = 3;
const BATCH_SECONDS: f64 = 200e-6;
const BATCH_MAX: usize = 1000;
const SAMPLES_MIN: usize = 5;
const SAMPLES_MAX: usize = 1001;

/// A line that a rank writes to the launcher.
#[derive(Serialize, Deserialize)]
pub(super) enum RankMessage {
    Id(Vec<u8>),
    Start { net: String, gpu: Option<String> },
    Row(Row),
    Failed(String),
}

/// The result for one size.
#[derive(Serialize, Deserialize)]
pub(super) struct Row {
    /// The size that was asked for.
    pub(super) bytes: usize,
    /// NCCL's count, and the size of the largest buffer that it makes.
    pub(super) count: usize,
    pub(super) buffer_bytes: usize,
    pub(super) time_us: f64,
    /// The number of wrong elements, summed over all ranks.
    pub(super) wrong: u64,
}

pub(super) fn main(args: &Args, rank: usize, sizes: &[usize]) -> ExitCode {
    let Err(error) = run(args, rank, sizes) else { return ExitCode::SUCCESS };
    // If the launcher is gone, there is nowhere to report the error.
    let _ = send_to_launcher(&RankMessage::Failed(error.to_string()));
    ExitCode::FAILURE
}

fn run(args: &Args, rank: usize, sizes: &[usize]) -> Result<(), Box<dyn Error>> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let platform = Platform::real();
    let gpu = (args.device == Device::Gpu).then(|| gpu_of(&platform, rank)).transpose()?;
    let platform = gpu.iter().fold(platform, |platform, gpu| platform.on_device(gpu.index().0));
    if rank == 0 {
        send_to_launcher(&RankMessage::Id(Communicator::unique_id(&platform)?.to_bytes().into()))?;
    }
    let mut id = [0; UniqueId::BYTES];
    std::io::stdin().read_exact(&mut id).map_err(|_| "rank 0 made no unique id")?;
    let communicator = Communicator::init(&platform, &UniqueId::from_bytes(id), rank, args.ranks())?;
    let report = |note| if rank == 0 { send_to_launcher(&note) } else { Ok(()) };
    report(RankMessage::Start { net: communicator.net_name()?, gpu: gpu.as_ref().map(|gpu| gpu.info().name.clone()) })?;
    for &bytes in sizes {
        report(RankMessage::Row(measure(args, &communicator, gpu.as_ref(), rank, bytes)?))?;
    }
    Ok(communicator.destroy()?)
}

fn send_to_launcher(note: &RankMessage) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", serde_json::to_string(note)?)
}

fn measure(
    args: &Args,
    communicator: &Communicator,
    gpu: Option<&Gpu>,
    rank: usize,
    bytes: usize,
) -> ringlab_comm::Result<Row> {
    let data = Data::new(args.collective, bytes, args.datatype, args.op, args.ranks());
    let mut memory = Memory::new(gpu, data.input(rank), data.output_bytes(rank))?;
    let sample = |memory: &mut Memory, calls: usize| {
        communicator.run(&[Operation::barrier()])?;
        let start = Instant::now();
        memory.repeat(communicator, data.spec, calls)?;
        over_all_ranks(communicator, ReduceOp::Max, start.elapsed().as_secs_f64() / calls as f64)
    };

    memory.poison()?;
    sample(&mut memory, 1)?;
    let wrong_at_first = data.wrong(rank, memory.output()?);
    memory.poison()?;
    let estimate = sample(&mut memory, WARM_UP_CALLS)?;
    let batch = ((BATCH_SECONDS / estimate) as usize).clamp(1, BATCH_MAX);
    let count = ((args.time.0.as_secs_f64() / (batch as f64 * estimate)) as usize).clamp(SAMPLES_MIN, SAMPLES_MAX);
    let mut samples = (0..count).map(|_| sample(&mut memory, batch)).collect::<Result<Vec<f64>, _>>()?;
    samples.sort_by(f64::total_cmp);

    let wrong =
        over_all_ranks(communicator, ReduceOp::Sum, wrong_at_first.max(data.wrong(rank, memory.output()?)) as f64)?;
    let buffer_bytes = memory.largest_bytes();
    Ok(Row { bytes, count: data.spec.count, buffer_bytes, time_us: samples[count / 2] * 1e6, wrong: wrong as u64 })
}

fn over_all_ranks(communicator: &Communicator, op: ReduceOp, value: f64) -> ringlab_comm::Result<f64> {
    let (mut bytes, spec) = (value.to_ne_bytes(), Spec::new(Collective::AllReduce, 1, DataType::F64).with_op(op));
    communicator.run(&[Operation::collective(spec, Buffers::in_place(&mut bytes))])?;
    Ok(f64::from_ne_bytes(bytes))
}
