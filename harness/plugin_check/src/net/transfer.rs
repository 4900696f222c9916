//! Checks of what arrives.

use std::time::Duration;

use ringlab_base::ErrorKind;

use super::connect;
use super::link::{ARENA_BYTES, GROUP_MAX, Link, Net, Posted, Side, UNWRITTEN};
use crate::memory;
use crate::probe::Probe;
use crate::rule::{Step, Stop, demand, only_if};

/// Long enough for a plugin to do what it can without the other end.
pub(super) const HEAD_START: Duration = Duration::from_millis(10);

pub(super) fn registration(probe: &Probe) -> Step {
    let link = Net::start(probe)?.link(ARENA_BYTES)?;
    for lane in &link.lanes {
        for range in [0..4096, 1..2, 4093..70_000] {
            probe.register(lane.comm, memory::within(lane.arena, range))?;
        }
    }
    Ok(())
}

pub(super) fn delivery(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    let attempts = connect::several(&net)?;
    let mut links = attempts.iter().map(|attempt| net.link_of(attempt, ARENA_BYTES)).collect::<Step<Vec<_>>>()?;
    for (earlier, link) in links.iter_mut().enumerate() {
        (link.messages, link.manner.consumes) = (earlier, false);
        link.queue(4096);
        probe.until("irecv to take a receive", || link.post_all(Side::Recv))?;
    }
    probe.until("a message on each connection", || {
        links.iter_mut().try_fold(true, |all, link| Ok(all & link.turn(Side::Recv)? & link.turn(Side::Send)?))
    })
}

pub(super) fn order(probe: &Probe) -> Step {
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    // Equal sizes first, so that a swap shows as wrong data. Then small messages, which may take a quicker path.
    for bytes in [[4096; 8], [200_000, 8, 64, 200_000, 8, 4096, 8, 8]] {
        bytes.into_iter().for_each(|bytes| _ = link.queue(bytes));
        link.drain()?;
    }
    Ok(())
}

fn queue_short(link: &mut Link, sizes: &[(usize, usize)]) {
    for &(bytes, capacity) in sizes {
        let message = link.message(bytes, capacity, 0);
        link.queue_group(&[message]);
    }
}

const SHORT_SENDS: [(usize, usize); 4] = [(1, 4096), (4095, 4096), (100, 300_000), (64, 64)];

pub(super) fn short_send(probe: &Probe) -> Step {
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    queue_short(&mut link, &SHORT_SENDS);
    link.drain()
}

pub(super) fn true_sizes(probe: &Probe) -> Step {
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    queue_short(&mut link, &SHORT_SENDS);
    link.drain()?;
    demand_true_sizes(&mut link)
}

fn demand_true_sizes(link: &mut Link) -> Step {
    for side in Side::BOTH {
        for Posted { messages, sizes, .. } in &link.lane(side).done {
            let (own, beyond) = sizes.split_at(messages.len());
            let call = side.slot();
            demand!(
                beyond.iter().all(|&size| size == UNWRITTEN),
                "test wrote more than {} sizes for an {call}",
                own.len()
            );
            for (message, &size) in messages.iter().zip(own) {
                let bytes = message.send.buffer.bytes;
                // The core never reads the size of a send, and NCCL's own plugins have not always given one.
                demand!(size != UNWRITTEN || side == Side::Send, "test gave no size for an {call} of {bytes} bytes");
                demand!(
                    size == UNWRITTEN || size as usize == bytes,
                    "test gave size {size} for an {call} of {bytes} bytes"
                );
            }
        }
    }
    Ok(())
}

pub(super) fn empty_message(probe: &Probe) -> Step {
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    queue_short(&mut link, &[(0, 64), (64, 64), (0, 0), (0, 64), (32, 64)]);
    link.drain()?;
    demand_true_sizes(&mut link)
}

pub(super) fn message_sizes(probe: &Probe) -> Step {
    const LARGEST: usize = (16 << 20) + 3;
    let mut link = Net::start(probe)?.link(LARGEST + (8 << 20))?;
    let around_powers =
        [1, 2, 3, 6, 8, 10, 12, 13, 14, 16, 17, 20].into_iter().flat_map(|power| (1 << power) - 1..=(1 << power) + 1);
    for bytes in around_powers.chain([LARGEST]) {
        link.queue(bytes);
        link.drain()?;
    }
    Ok(())
}

pub(super) fn grouped_receive(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    let width = (net.properties.max_recvs as usize).min(GROUP_MAX);
    only_if!(width > 1, "maxRecvs is 1");
    let mut link = net.link(ARENA_BYTES)?;
    // The second receive has the same tags as the first, and the last has the tag that is sent first.
    for width in [width, width, 2, 1] {
        let group: Vec<_> = (0..width).map(|part| link.message(1000 + part, 2000, 7 * part as i32)).collect();
        link.queue_group(&group);
    }
    let held_back = link.lane(Side::Send).waiting.split_off(width - 1);
    probe.poll_for(HEAD_START, || link.turn(Side::Recv).and(link.turn(Side::Send)).map(|_| false))?;
    link.lane(Side::Send).waiting.extend(held_back);
    link.drain()?;
    demand_true_sizes(&mut link)
}

pub(super) fn either_end_first(probe: &Probe) -> Step {
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    for first in [Side::Send, Side::Recv] {
        link.queue(4096);
        probe.poll_for(HEAD_START, || link.turn(first))?;
        if !link.lane(Side::Send).waiting.is_empty() && first == Side::Send {
            probe.note("isend refuses until the receive is posted");
        }
        link.drain()?;
    }
    Ok(())
}

pub(super) fn oversized_send(probe: &Probe) -> Step {
    const CAPACITY: usize = 100;
    let net = Net::start(probe)?;
    only_if!(net.properties.max_p2p_bytes > CAPACITY, "maxP2pBytes is too small to try it");
    let mut link = net.link(ARENA_BYTES)?;
    let message = link.message(4096, CAPACITY, 0);
    link.manner.verifies = false;
    link.queue_group(&[message]);
    match link.drain() {
        Err(Stop::Call(failure)) if failure.kind() == Some(ErrorKind::InvalidUsage) => {}
        Err(Stop::Call(failure)) => probe.note(format_args!("{failure}; ncclInvalidUsage would say more")),
        Err(stop) => return Err(stop),
        Ok(()) => {
            let size = link.lane(Side::Recv).done[0].sizes[0];
            message.demand_guard_intact()?;
            demand!(size <= CAPACITY as i32, "a receive of {CAPACITY} bytes was done with size {size}");
            probe.note("the send was silently cut short, as NCCL's IB plugin does; an error would be safer");
        }
    }
    message.demand_guard_intact()
}

pub(super) fn done_frees_the_buffer(probe: &Probe) -> Step {
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    for bytes in [64, 300_000] {
        let message = link.queue(bytes);
        // The sender runs ahead, so that it may finish before the receiver has looked at all.
        probe.poll_for(HEAD_START, || link.post_all(Side::Recv).and(link.turn(Side::Send)))?;
        probe.until("the transfer", || {
            let is_sent = link.turn(Side::Send)?;
            if is_sent {
                memory::bytes(message.send.buffer).fill(0xFF);
            }
            Ok(link.turn(Side::Recv)? && is_sent)
        })?;
    }
    Ok(())
}
