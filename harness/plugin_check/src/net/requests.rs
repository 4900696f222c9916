//! Checks of how requests are given, tested and counted.

use std::time::Duration;

use ringlab_base::ErrorKind;
use ringlab_net::plugin::abi::{OPTIONAL_COMPLETION, Slot};
use ringlab_net::seam::REQUESTS_MAX;

use super::connection::{ARENA_BYTES, Connection, GROUP_MAX, Net, Side, UNWRITTEN};
use super::transfer::HEAD_START;
use crate::memory;
use crate::probe::Probe;
use crate::rule::{Step, Stop, demand, only_if};

/// More than a socket buffers, so that a blocking write shows.
pub(super) const UNBUFFERED_BYTES: usize = 8 << 20;

/// A connection with one message queued, which is large if this end is to send it.
fn one_sided<'a>(net: &Net<'a>, side: Side) -> Step<Connection<'a>> {
    let bytes = if side == Side::Send { UNBUFFERED_BYTES } else { 4096 };
    let mut connection = net.connection(bytes + ARENA_BYTES)?;
    connection.options.verifies = false;
    connection.queue(bytes);
    Ok(connection)
}

/// Posts once. A call that fails because the other end is idle is ignored here, since another rule reports it.
fn offer(connection: &mut Connection, side: Side) -> Step<bool> {
    connection.post(side).or_else(|stop| if matches!(stop, Stop::Call(_)) { Ok(false) } else { Err(stop) })
}

fn request_limit(probe: &Probe) -> usize {
    if probe.table.version() >= 7 { REQUESTS_MAX } else { 8 }
}

pub(super) fn post_does_not_block(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    for side in Side::BOTH {
        let mut connection = one_sided(&net, side)?;
        for _ in 0..3 {
            connection.queue(64);
        }
        probe.call_while_idle(side.slot(), || offer(&mut connection, side).map(drop))?;
    }
    Ok(())
}

pub(super) fn test_does_not_block(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    for side in Side::BOTH {
        let mut connection = one_sided(&net, side)?;
        probe.poll_for(HEAD_START, || offer(&mut connection, side))?;
        probe.call_while_idle(Slot::Test, || {
            demand!(connection.test_with(side, UNWRITTEN)? != UNWRITTEN, "test succeeded without writing done");
            Ok(())
        })?;
        demand!(
            connection.endpoint(Side::Recv).done.is_empty(),
            "a receive was reported done although nothing had been sent"
        );
    }
    Ok(())
}

pub(super) fn irecv_consumed(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    only_if!(probe.table.has(Slot::IrecvConsumed), "the plugin has no irecvConsumed");
    let mut connection = net.connection(ARENA_BYTES)?;
    connection.options.consumes = false;
    for _ in 0..2 {
        for _ in 0..4 {
            connection.queue(64);
            connection.drain()?;
        }
        std::mem::take(&mut connection.endpoint(Side::Recv).done)
            .iter()
            .try_for_each(|receive| connection.consume(receive))?;
    }
    Ok(())
}

pub(super) fn oldest_suffices(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    connection.options.verifies = false;
    (0..8).for_each(|_| _ = connection.queue(65_536));
    connection.drain()
}

pub(super) fn request_is_written(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    // A plugin is most likely to leave the request unwritten when it refuses, so each end posts alone, and past its
    // limit.
    let count = request_limit(probe) * (net.properties.max_recvs as usize).min(GROUP_MAX) + 1;
    for (side, count) in [(Side::Recv, request_limit(probe) + 1), (Side::Send, count)] {
        let (mut connection, stale) = (net.connection(ARENA_BYTES)?, memory::allocate(4096).pointer().cast());
        (connection.options.preset, connection.options.depth) = (stale, usize::MAX);
        for nth in 1..=count {
            connection.queue(64);
            match connection.post(side) {
                // The rules on request limits judge whether this call may fail.
                Err(Stop::Call(_)) => break,
                outcome => outcome?,
            };
            let is_stale = connection.endpoint(side).pending.back().is_some_and(|posted| posted.request == stale);
            demand!(!is_stale, "call {nth} of {} succeeded, and left the request as it was", side.slot());
        }
    }
    Ok(())
}

pub(super) fn in_flight(probe: &Probe) -> Step {
    let (net, limit) = (Net::start(probe)?, request_limit(probe));
    let (mut connection, width) = (net.connection(ARENA_BYTES)?, (net.properties.max_recvs as usize).min(GROUP_MAX));
    // The data of a grouped receive is checked by the rule `grouped-receive`, and not here.
    (connection.options.depth, connection.options.verifies) = (usize::MAX, width == 1);
    for _ in 0..limit {
        let group: Vec<_> = (0..width).map(|part| connection.message(256, 256, part as i32)).collect();
        connection.queue_group(&group);
    }
    let posted =
        probe.until("irecv to take every receive", || connection.test(Side::Recv).and(connection.post_all(Side::Recv)));
    posted.map_err(|stop| connection.explain(stop))?;
    // No send is tested, so none makes room for another. But isend may refuse for reasons that cannot be seen from here.
    if !probe.poll_for(20 * HEAD_START, || connection.test(Side::Recv).and(connection.post_all(Side::Send)))? {
        probe.note(format_args!(
            "isend took only {} sends before one was tested",
            connection.endpoint(Side::Send).pending.len()
        ));
    }
    connection.drain()
}

pub(super) fn overrun(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    connection.options.depth = usize::MAX;
    (0..request_limit(probe) + 8).for_each(|_| _ = connection.queue(64));
    let outcome = probe.poll_for(HEAD_START, || connection.post_all(Side::Recv)).and_then(|_| connection.drain());
    match outcome {
        Err(Stop::Call(failure))
            if failure.kind() == Some(ErrorKind::Internal) && [Slot::Isend, Slot::Irecv].contains(&failure.slot) =>
        {
            Ok(())
        }
        outcome => outcome,
    }
}

pub(super) fn null_sizes(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    connection.options.asks_sizes = false;
    connection.transfer_one()
}

pub(super) fn reuse(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    let mut connection = net.connection(ARENA_BYTES)?;
    // A plugin that is slow, but right, gets fewer rounds.
    for _ in (0..150).take_while(|_| probe.started.elapsed() < probe.task.timeout / 3) {
        (0..8).for_each(|_| _ = connection.queue(64));
        connection.drain()?;
    }
    Ok(())
}

pub(super) fn optional_completion(probe: &Probe) -> Step {
    probe.since(9)?;
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    let marked = [(); 2].map(|()| connection.queue(4096));
    // Such a receive may be done before its data is there.
    connection.options.verifies = false;
    connection.options.preset = OPTIONAL_COMPLETION;
    probe.until("irecv to take two marked receives", || connection.post_all(Side::Recv))?;
    // A plugin that numbers its requests may call one of them 1, but not both.
    let are_markers =
        connection.endpoint(Side::Recv).pending.iter().all(|posted| posted.request == OPTIONAL_COMPLETION);
    demand!(!are_markers, "irecv succeeded, and left the marker in the request");
    connection.options.preset = std::ptr::null_mut();
    connection.transfer_one()?;
    probe.poll_for(Duration::from_millis(500), || Ok(marked.iter().all(|message| message.verify().is_ok())))?;
    marked.iter().try_for_each(|message| message.verify())
}
