//! One process of a benchmark.
//!
//! A sample is the slowest rank's mean over a batch of back-to-back calls, and the figure is the median of the samples.
//! Short calls are batched so that neither the clock nor the skew out of the barrier counts.

use std::error::Error;
use std::io::{Read, Write};
use std::process::ExitCode;
use std::time::Instant;

use ringlab_comm::{Buffers, Collective, Communicator, DataType, Operation, Platform, ReduceOp, Spec, UniqueId};
use serde::{Deserialize, Serialize};

use super::Args;
use super::data::{Data, POISON};

const WARM_UP_CALLS: usize = 3;
const BATCH_SECONDS: f64 = 200e-6;
const BATCH_MAX: usize = 1000;
const SAMPLES_MIN: usize = 5;
const SAMPLES_MAX: usize = 1001;

/// A line that a rank writes to the launcher.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    Id(Vec<u8>),
    Net(String),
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
    /// Elements, over all ranks.
    pub(super) wrong: u64,
}

pub(super) fn main(args: &Args, rank: usize, sizes: &[usize]) -> ExitCode {
    let Err(error) = run(args, rank, sizes) else { return ExitCode::SUCCESS };
    // If the launcher is gone, so is anyone who could be told.
    let _ = tell(&Note::Failed(error.to_string()));
    ExitCode::FAILURE
}

fn run(args: &Args, rank: usize, sizes: &[usize]) -> Result<(), Box<dyn Error>> {
    rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
    let platform = Platform::real();
    if rank == 0 {
        tell(&Note::Id(Communicator::unique_id(&platform)?.to_bytes().into()))?;
    }
    let mut id = [0; UniqueId::BYTES];
    std::io::stdin().read_exact(&mut id).map_err(|_| "rank 0 made no unique id")?;
    let communicator = Communicator::init(&platform, &UniqueId::from_bytes(id), rank, args.ranks())?;
    let report = |note| if rank == 0 { tell(&note) } else { Ok(()) };
    report(Note::Net(communicator.net_name()?))?;
    for &bytes in sizes {
        report(Note::Row(measure(args, &communicator, rank, bytes)?))?;
    }
    Ok(communicator.destroy()?)
}

fn tell(note: &Note) -> std::io::Result<()> {
    writeln!(std::io::stdout(), "{}", serde_json::to_string(note)?)
}

fn measure(args: &Args, communicator: &Communicator, rank: usize, bytes: usize) -> ringlab_comm::Result<Row> {
    let data = Data::new(args.collective, bytes, args.datatype, args.op, args.ranks());
    let (input, mut output) = (data.input(rank), vec![POISON; data.output_bytes(rank)]);
    let sample = |output: &mut [u8], calls: usize| {
        let operations = [Operation::collective(data.spec, Buffers::separate(&input, output))];
        communicator.run(&[Operation::barrier()])?;
        let start = Instant::now();
        (0..calls).try_for_each(|_| communicator.run(&operations))?;
        over_all_ranks(communicator, ReduceOp::Max, start.elapsed().as_secs_f64() / calls as f64)
    };

    sample(&mut output, 1)?;
    let wrong_at_first = data.wrong(rank, &output);
    output.fill(POISON);
    let estimate = sample(&mut output, WARM_UP_CALLS)?;
    let batch = ((BATCH_SECONDS / estimate) as usize).clamp(1, BATCH_MAX);
    let count = ((args.time.0.as_secs_f64() / (batch as f64 * estimate)) as usize).clamp(SAMPLES_MIN, SAMPLES_MAX);
    let mut samples = (0..count).map(|_| sample(&mut output, batch)).collect::<Result<Vec<f64>, _>>()?;
    samples.sort_by(f64::total_cmp);

    let wrong = over_all_ranks(communicator, ReduceOp::Sum, wrong_at_first.max(data.wrong(rank, &output)) as f64)?;
    let buffer_bytes = input.len().max(output.len());
    Ok(Row { bytes, count: data.spec.count, buffer_bytes, time_us: samples[count / 2] * 1e6, wrong: wrong as u64 })
}

fn over_all_ranks(communicator: &Communicator, op: ReduceOp, value: f64) -> ringlab_comm::Result<f64> {
    let (mut bytes, spec) = (value.to_ne_bytes(), Spec::new(Collective::AllReduce, 1, DataType::F64).with_op(op));
    communicator.run(&[Operation::collective(spec, Buffers::in_place(&mut bytes))])?;
    Ok(f64::from_ne_bytes(bytes))
}
