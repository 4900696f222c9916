//! Checks an operation's buffers, and has the fake GPU's races with them found.

use ringlab_comm::Collective;
use ringlab_monitor::{Buffer, Call, checks};

use super::{Place, Request};
use crate::comm::Comm;

#[inline]
pub(super) fn check(comm: &Comm, at: ringlab_monitor::Place, place: Place, request: &Request) {
    let is_all_to_all =
        matches!(request, Request::Collective(spec) if spec.collective == Collective::AllToAll && spec.count > 0);
    if is_all_to_all && place.input == place.output {
        Call::current().misuse(Some(&comm.watched), "NCCL has no all-to-all in place");
    }
    if comm.usage.is_on_fake_gpu
        && checks()
        && let Some(identity) = comm.core.identity()
    {
        Call::current().use_buffers(
            &comm.watched,
            at,
            (comm.device, place.stream.addr()),
            buffers(place, request, identity),
        );
    }
}

/// The memory that an operation reads and writes.
#[cold]
fn buffers(place: Place, request: &Request, (rank, ranks): (usize, usize)) -> Vec<Buffer> {
    let whole = |count: Option<usize>| vec![(0, count.unwrap_or(0))];
    let blocks = |blocks: &[ringlab_comm::Block]| blocks.iter().map(|block| (block.offset, block.count)).collect();
    let (datatype, inputs, outputs) = match *request {
        Request::Collective(spec) => {
            let (collective, is_root) = (spec.collective, rank == spec.root);
            let counts = [Collective::input_count, Collective::output_count]
                .map(|of| of(collective, spec.count, ranks, is_root));
            // In place, a rank's own block is where it belongs already, and is not written.
            let (input, output, count) = (place.input.addr(), place.output.addr(), spec.count);
            let own_bytes = rank.saturating_mul(count).saturating_mul(spec.datatype.size_bytes());
            let outputs = match (collective, counts[1]) {
                (Collective::Broadcast, _) if is_root && input == output => Vec::new(),
                (Collective::Scatter, _) if is_root && output.wrapping_sub(input) == own_bytes => Vec::new(),
                (Collective::AllGather | Collective::Gather, Some(all)) if input.wrapping_sub(output) == own_bytes => {
                    let after = count.saturating_mul(rank + 1);
                    vec![(0, after - count), (after, all.saturating_sub(after))]
                }
                (_, all) => whole(all),
            };
            (spec.datatype, whole(counts[0]), outputs)
        }
        Request::AllToAllV { datatype, ref send, ref recv } => (datatype, blocks(send), blocks(recv)),
        Request::Send { datatype, count, .. } => (datatype, whole(Some(count)), Vec::new()),
        Request::Recv { datatype, count, .. } => (datatype, Vec::new(), whole(Some(count))),
    };
    let bytes = |count: usize| count.saturating_mul(datatype.size_bytes()) as u64;
    let of = |base: usize, is_output, (offset, count)| {
        let start = bytes(offset).saturating_add(base as u64);
        Buffer { range: start..start.saturating_add(bytes(count)), is_output }
    };
    let inputs = inputs.into_iter().map(|part| of(place.input.addr(), false, part));
    inputs
        .chain(outputs.into_iter().map(|part| of(place.output.addr(), true, part)))
        .filter(|it| !it.range.is_empty())
        .collect()
}
