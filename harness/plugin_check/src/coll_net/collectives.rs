//! Checks of what the collectives compute.

use ringlab_coll_net::plugin::raw as coll;
use ringlab_coll_net::seam::{Buffer, Reduction, Region, Request, Window};
use ringlab_net::plugin::abi::Slot;
use ringlab_reduce::ReduceOp;

use super::group::{self, Member, RANKS};
use crate::memory;
use crate::probe::{Probe, raw};
use crate::rule::{Step, Stop, demand, only_if};

/// An address that cannot be read or written.
const INVALID_BUFFER: Buffer = Buffer { address: 8, bytes: 0 };
const SHARE_BYTES: usize = 1024;

/// An element of a member's input: 1 or 2, so that every result is exact in every type.
fn input(rank: usize, index: usize) -> f64 {
    (1 + ((index as u32).wrapping_mul(0x9E37_79B1) >> (20 + rank) & 1)).into()
}

fn reduced(op: ReduceOp, index: usize) -> f64 {
    let combine = |a: f64, b: f64| match op {
        ReduceOp::Prod => a * b,
        ReduceOp::Max => a.max(b),
        ReduceOp::Min => a.min(b),
        _ => a + b,
    };
    (1..RANKS).map(|rank| input(rank, index)).fold(input(0, index), combine)
}

/// A region that holds this member's input from element `first` on.
fn inputs(member: &mut Member, Reduction { datatype, .. }: Reduction, first: usize, bytes: usize) -> Step<Region> {
    let region = member.region(bytes)?;
    for (index, element) in (first..).zip(memory::bytes(region.buffer).chunks_mut(datatype.size_bytes())) {
        datatype.encode(input(member.rank, index), element);
    }
    Ok(region)
}

fn demand_reduced(result: Buffer, Reduction { datatype, op }: Reduction, first: usize) -> Step {
    for (index, element) in memory::bytes(result).chunks(datatype.size_bytes()).enumerate() {
        let (got, right) = (datatype.decode(element), reduced(op, first + index));
        demand!(got == right, "element {index} of a {datatype} {op} of {} bytes is {got}, not {right}", result.bytes);
    }
    demand_guard_intact(result)
}

fn demand_guard_intact(result: Buffer) -> Step {
    demand!(!memory::is_overrun(result), "the plugin wrote past the end of a result of {} bytes", result.bytes);
    Ok(())
}

fn first_reduction(member: &Member) -> Step<Reduction> {
    member.reductions.first().copied().ok_or_else(|| Stop::Skip("the plugin supports no reduction".to_owned()))
}

/// Starts an all-reduce of about this many elements, and gives where its result goes.
fn start_all_reduce(
    member: &mut Member,
    reduction: Option<Reduction>,
    (first, count): (usize, usize),
    pending: &mut Vec<Request>,
) -> Step<Buffer> {
    let reduction = reduction.map_or_else(|| first_reduction(member), Ok)?;
    let size = reduction.datatype.size_bytes();
    let bytes = count.min(member.bytes_max / size) * size;
    let (send, recv, Member { probe, comm, .. }) =
        (inputs(member, reduction, first, bytes)?, member.region(bytes)?, &*member);
    let call = || raw!(probe, Slot::Iallreduce, coll::iallreduce(&probe.table, *comm, send, recv, reduction));
    member.start(Slot::Iallreduce, pending, call).map(|()| recv.buffer)
}

pub(super) fn all_reduce_once(member: &mut Member, reduction: Option<Reduction>, count: usize) -> Step {
    let mut pending = Vec::new();
    let result = start_all_reduce(member, reduction, (0, count), &mut pending)?;
    member.finish(&mut pending)?;
    demand_reduced(result, reduction.map_or_else(|| first_reduction(member), Ok)?, 0)
}

pub(super) fn all_reduce(probe: &'static Probe) -> Step {
    group::run(probe, |member| {
        [1, 70_001].into_iter().try_for_each(|count| all_reduce_once(member, None, count))?;
        member.reductions.clone().into_iter().try_for_each(|reduction| all_reduce_once(member, Some(reduction), 259))
    })
}

pub(super) fn in_flight(probe: &'static Probe) -> Step {
    group::run(probe, |member| {
        let mut pending = Vec::new();
        let results = (0..8).map(|step| start_all_reduce(member, None, (1000 * step, 1000), &mut pending));
        let results = results.collect::<Step<Vec<_>>>()?;
        member.finish(&mut pending)?;
        (0..).zip(results).try_for_each(|(step, result)| demand_reduced(result, first_reduction(member)?, 1000 * step))
    })
}

pub(super) fn null_size(probe: &'static Probe) -> Step {
    group::run(probe, |member| {
        let (region, probe, comm) = (member.region(64)?, member.probe, member.comm);
        let request = raw!(probe, Slot::Iflush, coll::iflush(&probe.table, comm, region))?;
        only_if!(request.is_some(), "iflush gave no request");
        member.asks_size = false;
        member.finish(&mut request.into_iter().collect())
    })
}

/// Windows that touch every member's share: all of them, and all but their outer ends.
const WIDE: [(usize, usize); 2] = [(0, RANKS * SHARE_BYTES), (256, RANKS * SHARE_BYTES - 512)];
/// Windows that leave out a member: within the middle share, and across the first two.
const NARROW: [(usize, usize); 2] = [(SHARE_BYTES + 128, 512), (SHARE_BYTES - 256, 512)];

fn each_window(member: &mut Member, slot: Slot, ranges: [(usize, usize); 2]) -> Step {
    member.probe.since(8)?;
    only_if!(member.probe.table.has(slot), "the plugin has no {slot}");
    only_if!(member.bytes_max >= RANKS * SHARE_BYTES, "maxCollBytes is too small to try it");
    let run = if slot == Slot::Iallgather { gather_window } else { scatter_window };
    ranges
        .into_iter()
        .try_for_each(|(offset, bytes)| run(member, Window { bytes_per_rank: SHARE_BYTES, offset, bytes }))
}

/// Gives `region`, or for an empty region an invalid address, which the plugin must not use.
fn or_invalid(region: Region) -> Region {
    if region.buffer.bytes == 0 { Region { buffer: INVALID_BUFFER, ..region } } else { region }
}

fn gather_window(member: &mut Member, window: Window) -> Step {
    let (send, recv) = (member.region(window.piece(member.rank).len())?, member.region(window.bytes)?);
    memory::write_pattern(send.buffer, member.rank);
    let (Member { probe, comm, .. }, mut pending) = (&*member, Vec::new());
    let call =
        || raw!(probe, Slot::Iallgather, coll::iallgather(&probe.table, *comm, or_invalid(send), &[recv], window));
    member.start(Slot::Iallgather, &mut pending, call)?;
    member.finish(&mut pending)?;
    for rank in 0..RANKS {
        let wrong = memory::first_wrong_byte(memory::within(recv.buffer, window.piece(rank)), rank);
        demand!(wrong.is_none(), "in {window:?}, the piece of member {rank} is wrong from byte {}", wrong.unwrap_or(0));
    }
    demand_guard_intact(recv.buffer)
}

fn scatter_window(member: &mut Member, window: Window) -> Step {
    let (reduction, piece) = (first_reduction(member)?, window.piece(member.rank));
    let (send, recv) = (inputs(member, reduction, 0, window.bytes)?, member.region(piece.len())?);
    let (Member { probe, comm, .. }, mut pending, own) = (&*member, Vec::new(), or_invalid(recv));
    let slot = Slot::Ireducescatter;
    let call = || raw!(probe, slot, coll::ireducescatter(&probe.table, *comm, &[send], own, window, reduction));
    member.start(slot, &mut pending, call)?;
    member.finish(&mut pending)?;
    demand_reduced(recv.buffer, reduction, piece.start / reduction.datatype.size_bytes())
}

pub(super) fn all_gather(probe: &'static Probe) -> Step {
    group::run(probe, |member| each_window(member, Slot::Iallgather, WIDE))
}

pub(super) fn reduce_scatter(probe: &'static Probe) -> Step {
    group::run(probe, |member| each_window(member, Slot::Ireducescatter, WIDE))
}

pub(super) fn outside_window(probe: &'static Probe) -> Step {
    group::run(probe, |member| {
        match [Slot::Iallgather, Slot::Ireducescatter].map(|slot| each_window(member, slot, NARROW)) {
            [Ok(()), Err(Stop::Skip(_))] => Ok(()),
            [Ok(()) | Err(Stop::Skip(_)), second] => second,
            [first, _] => first,
        }
    })
}
