//! Two pieces of a training framework. They use only ringlab's core, and `tests/` puts them on its fakes.

use ringlab_base::Result;
use ringlab_comm::polled::Member;
use ringlab_comm::{Buffers, Collective, DataType, Operation, ReduceOp, Spec};
use ringlab_gpu::{DeviceMemory, Gpu, Placement};

/// The mean of every rank's loss.
pub async fn mean_loss(member: &mut Member, loss: f32) -> Result<f32> {
    let mut bytes = loss.to_ne_bytes();
    let mean = Spec::new(Collective::AllReduce, 1, DataType::F32).with_op(ReduceOp::Avg);
    member.run(&[Operation::collective(mean, Buffers::in_place(&mut bytes))]).await?;
    Ok(f32::from_ne_bytes(bytes))
}

/// Memory for a batch, which is halved until the GPU has room for it. Gives the batch's size too.
pub fn allocate_batch(gpu: &Gpu, mut samples: usize, sample_bytes: usize) -> Result<(usize, DeviceMemory)> {
    loop {
        match gpu.allocate(samples * sample_bytes, Placement::Ordinary) {
            Err(_) if samples > 1 => samples /= 2,
            outcome => return outcome.map(|memory| (samples, memory)),
        }
    }
}
