//! Checks of the data that a transfer delivers.

use std::time::Duration;

use ringlab_base::ErrorKind;

use super::connect;
use super::connection::{ARENA_BYTES, Connection, GROUP_MAX, Net, Posted, Side, UNWRITTEN};
use crate::memory;
use crate::probe::Probe;
use crate::rule::{Step, Stop, demand, only_if};

/// Long enough for a plugin to do what it can without the other end.
pub(super) const HEAD_START: Duration = Duration::from_millis(10);

pub(super) fn registration(probe: &Probe) -> Step {
    let connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    for endpoint in &connection.endpoints {
        for range in [0..4096, 1..2, 4093..70_000] {
            probe.register(endpoint.comm, memory::within(endpoint.arena, range))?;
        }
    }
    Ok(())
}

pub(super) fn delivery(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    let attempts = connect::several(&net)?;
    let mut connections =
        attempts.iter().map(|attempt| net.connection_of(attempt, ARENA_BYTES)).collect::<Step<Vec<_>>>()?;
    for (earlier, connection) in connections.iter_mut().enumerate() {
        (connection.messages, connection.options.consumes) = (earlier, false);
        connection.queue(4096);
        probe.until("irecv to take a receive", || connection.post_all(Side::Recv))?;
    }
    probe.until("a message on each connection", || {
        connections.iter_mut().try_fold(true, |all, connection| {
            Ok(all & connection.progress(Side::Recv)? & connection.progress(Side::Send)?)
        })
    })
}

pub(super) fn order(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    // Equal sizes first, so that a swap shows as wrong data. Then small messages, which may take a quicker path.
    for bytes in [[4096; 8], [200_000, 8, 64, 200_000, 8, 4096, 8, 8]] {
        bytes.into_iter().for_each(|bytes| _ = connection.queue(bytes));
        connection.drain()?;
    }
    Ok(())
}

fn queue_short(connection: &mut Connection, sizes: &[(usize, usize)]) {
    for &(bytes, capacity) in sizes {
        let message = connection.message(bytes, capacity, 0);
        connection.queue_group(&[message]);
    }
}

const SHORT_SENDS: [(usize, usize); 4] = [(1, 4096), (4095, 4096), (100, 300_000), (64, 64)];

pub(super) fn short_send(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    queue_short(&mut connection, &SHORT_SENDS);
    connection.drain()
}

pub(super) fn true_sizes(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    queue_short(&mut connection, &SHORT_SENDS);
    connection.drain()?;
    demand_true_sizes(&mut connection)
}

fn demand_true_sizes(connection: &mut Connection) -> Step {
    for side in Side::BOTH {
        for Posted { messages, sizes, .. } in &connection.endpoint(side).done {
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
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    queue_short(&mut connection, &[(0, 64), (64, 64), (0, 0), (0, 64), (32, 64)]);
    connection.drain()?;
    demand_true_sizes(&mut connection)
}

pub(super) fn message_sizes(probe: &Probe) -> Step {
    const LARGEST: usize = (16 << 20) + 3;
    let mut connection = Net::start(probe)?.connection(LARGEST + (8 << 20))?;
    let around_powers =
        [1, 2, 3, 6, 8, 10, 12, 13, 14, 16, 17, 20].into_iter().flat_map(|power| (1 << power) - 1..=(1 << power) + 1);
    for bytes in around_powers.chain([LARGEST]) {
        connection.queue(bytes);
        connection.drain()?;
    }
    Ok(())
}

pub(super) fn grouped_receive(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    let width = (net.properties.max_recvs as usize).min(GROUP_MAX);
    only_if!(width > 1, "maxRecvs is 1");
    let mut connection = net.connection(ARENA_BYTES)?;
    // The second receive has the same tags as the first, and the last has the tag that is sent first.
    for width in [width, width, 2, 1] {
        let group: Vec<_> = (0..width).map(|part| connection.message(1000 + part, 2000, 7 * part as i32)).collect();
        connection.queue_group(&group);
    }
    let held_back = connection.endpoint(Side::Send).waiting.split_off(width - 1);
    probe
        .poll_for(HEAD_START, || connection.progress(Side::Recv).and(connection.progress(Side::Send)).map(|_| false))?;
    connection.endpoint(Side::Send).waiting.extend(held_back);
    connection.drain()?;
    demand_true_sizes(&mut connection)
}

pub(super) fn either_end_first(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    for first in [Side::Send, Side::Recv] {
        connection.queue(4096);
        probe.poll_for(HEAD_START, || connection.progress(first))?;
        if !connection.endpoint(Side::Send).waiting.is_empty() && first == Side::Send {
            probe.note("isend refuses until the receive is posted");
        }
        connection.drain()?;
    }
    Ok(())
}

pub(super) fn oversized_send(probe: &Probe) -> Step {
    const CAPACITY: usize = 100;
    let net = Net::start(probe)?;
    only_if!(net.properties.max_p2p_bytes > CAPACITY, "maxP2pBytes is too small to try it");
    let mut connection = net.connection(ARENA_BYTES)?;
    let message = connection.message(4096, CAPACITY, 0);
    connection.options.verifies = false;
    connection.queue_group(&[message]);
    match connection.drain() {
        Err(Stop::Call(failure)) if failure.kind() == Some(ErrorKind::InvalidUsage) => {}
        Err(Stop::Call(failure)) => probe.note(format_args!("{failure}; ncclInvalidUsage would say more")),
        Err(stop) => return Err(stop),
        Ok(()) => {
            let size = connection.endpoint(Side::Recv).done[0].sizes[0];
            message.demand_guard_intact()?;
            demand!(size <= CAPACITY as i32, "a receive of {CAPACITY} bytes was done with size {size}");
            probe.note("the send was silently cut short, as NCCL's IB plugin does; an error would be safer");
        }
    }
    message.demand_guard_intact()
}

pub(super) fn done_frees_the_buffer(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    for bytes in [64, 300_000] {
        let message = connection.queue(bytes);
        // The sender runs ahead, so that it may finish before the receiver has looked at all.
        probe.poll_for(HEAD_START, || connection.post_all(Side::Recv).and(connection.progress(Side::Send)))?;
        probe.until("the transfer", || {
            let is_sent = connection.progress(Side::Send)?;
            if is_sent {
                memory::bytes(message.send.buffer).fill(0xFF);
            }
            Ok(connection.progress(Side::Recv)? && is_sent)
        })?;
    }
    Ok(())
}
