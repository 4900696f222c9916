//! Checks of how requests are given, tested and counted.

use std::time::Duration;

use ringlab_base::ErrorKind;
use ringlab_net::plugin::abi::{OPTIONAL_COMPLETION, Slot};
use ringlab_net::seam::REQUESTS_MAX;

use super::link::{ARENA_BYTES, GROUP_MAX, Link, Net, Side, UNWRITTEN};
use super::transfer::HEAD_START;
use crate::memory;
use crate::probe::Probe;
use crate::rule::{Step, Stop, demand, only_if};

/// More than a socket buffers, so that a blocking write shows.
pub(super) const UNBUFFERED_BYTES: usize = 8 << 20;

/// A link with one message queued, which is large if this end is to send it.
fn lonely<'a>(net: &Net<'a>, side: Side) -> Step<Link<'a>> {
    let bytes = if side == Side::Send { UNBUFFERED_BYTES } else { 4096 };
    let mut link = net.link(bytes + ARENA_BYTES)?;
    link.manner.verifies = false;
    link.queue(bytes);
    Ok(link)
}

/// Posts once. That a call fails for want of the other end is for another rule to report.
fn offer(link: &mut Link, side: Side) -> Step<bool> {
    link.post(side).or_else(|stop| if matches!(stop, Stop::Call(_)) { Ok(false) } else { Err(stop) })
}

fn request_limit(probe: &Probe) -> usize {
    if probe.table.version() >= 7 { REQUESTS_MAX } else { 8 }
}

pub(super) fn post_does_not_block(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    for side in Side::BOTH {
        let mut link = lonely(&net, side)?;
        for _ in 0..3 {
            link.queue(64);
        }
        probe.idly(side.slot(), || offer(&mut link, side).map(drop))?;
    }
    Ok(())
}

pub(super) fn test_does_not_block(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    for side in Side::BOTH {
        let mut link = lonely(&net, side)?;
        probe.poll_for(HEAD_START, || offer(&mut link, side))?;
        probe.idly(Slot::Test, || {
            demand!(link.test_with(side, UNWRITTEN)? != UNWRITTEN, "test succeeded without writing done");
            Ok(())
        })?;
        demand!(link.lane(Side::Recv).done.is_empty(), "a receive was reported done although nothing had been sent");
    }
    Ok(())
}

pub(super) fn irecv_consumed(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    only_if!(probe.table.has(Slot::IrecvConsumed), "the plugin has no irecvConsumed");
    let mut link = net.link(ARENA_BYTES)?;
    link.manner.consumes = false;
    for _ in 0..2 {
        for _ in 0..4 {
            link.queue(64);
            link.drain()?;
        }
        std::mem::take(&mut link.lane(Side::Recv).done).iter().try_for_each(|receive| link.consume(receive))?;
    }
    Ok(())
}

pub(super) fn oldest_suffices(probe: &Probe) -> Step {
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    link.manner.verifies = false;
    (0..8).for_each(|_| _ = link.queue(65_536));
    link.drain()
}

pub(super) fn request_is_written(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    // A refusal is the likely place to forget it, so each end posts alone, and then past its limit.
    let count = request_limit(probe) * (net.properties.max_recvs as usize).min(GROUP_MAX) + 1;
    for (side, count) in [(Side::Recv, request_limit(probe) + 1), (Side::Send, count)] {
        let (mut link, stale) = (net.link(ARENA_BYTES)?, memory::allocate(4096).pointer().cast());
        (link.manner.preset, link.manner.depth) = (stale, usize::MAX);
        for nth in 1..=count {
            link.queue(64);
            match link.post(side) {
                // Whether it may fail here is for the rules on limits to say.
                Err(Stop::Call(_)) => break,
                outcome => outcome?,
            };
            let is_stale = link.lane(side).pending.back().is_some_and(|posted| posted.request == stale);
            demand!(!is_stale, "call {nth} of {} succeeded, and left the request as it was", side.slot());
        }
    }
    Ok(())
}

pub(super) fn in_flight(probe: &Probe) -> Step {
    let (net, limit) = (Net::start(probe)?, request_limit(probe));
    let (mut link, width) = (net.link(ARENA_BYTES)?, (net.properties.max_recvs as usize).min(GROUP_MAX));
    // What arrives in a group is for the rule on groups to judge.
    (link.manner.depth, link.manner.verifies) = (usize::MAX, width == 1);
    for _ in 0..limit {
        let group: Vec<_> = (0..width).map(|part| link.message(256, 256, part as i32)).collect();
        link.queue_group(&group);
    }
    let posted = probe.until("irecv to take every receive", || link.test(Side::Recv).and(link.post_all(Side::Recv)));
    posted.map_err(|stop| link.explain(stop))?;
    // No send is tested, so none makes room for another. But isend may refuse for reasons that cannot be seen from here.
    if !probe.poll_for(20 * HEAD_START, || link.test(Side::Recv).and(link.post_all(Side::Send)))? {
        probe.note(format_args!("isend took only {} sends before one was tested", link.lane(Side::Send).pending.len()));
    }
    link.drain()
}

pub(super) fn overrun(probe: &Probe) -> Step {
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    link.manner.depth = usize::MAX;
    (0..request_limit(probe) + 8).for_each(|_| _ = link.queue(64));
    let outcome = probe.poll_for(HEAD_START, || link.post_all(Side::Recv)).and_then(|_| link.drain());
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
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    link.manner.asks_sizes = false;
    link.carry()
}

pub(super) fn reuse(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    let mut link = net.link(ARENA_BYTES)?;
    // A plugin that is slow, but right, gets fewer rounds.
    for _ in (0..150).take_while(|_| probe.started.elapsed() < probe.task.timeout / 3) {
        (0..8).for_each(|_| _ = link.queue(64));
        link.drain()?;
    }
    Ok(())
}

pub(super) fn optional_completion(probe: &Probe) -> Step {
    probe.since(9)?;
    let mut link = Net::start(probe)?.link(ARENA_BYTES)?;
    let marked = [(); 2].map(|()| link.queue(4096));
    // Such a receive may be done before its data is there.
    link.manner.verifies = false;
    link.manner.preset = OPTIONAL_COMPLETION;
    probe.until("irecv to take two marked receives", || link.post_all(Side::Recv))?;
    // A plugin that numbers its requests may call one of them 1, but not both.
    let are_markers = link.lane(Side::Recv).pending.iter().all(|posted| posted.request == OPTIONAL_COMPLETION);
    demand!(!are_markers, "irecv succeeded, and left the marker in the request");
    link.manner.preset = std::ptr::null_mut();
    link.carry()?;
    probe.poll_for(Duration::from_millis(500), || Ok(marked.iter().all(|message| message.verify().is_ok())))?;
    marked.iter().try_for_each(|message| message.verify())
}
