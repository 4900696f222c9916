//! Checks of `listen`, `connect` and `accept`.

use std::fs;
use std::ptr::null_mut;

use ringlab_net::plugin::abi::{DeviceHandle, Slot};
use ringlab_net::seam::Offload;

use super::connection::{ARENA_BYTES, Attempt, Net, Side};
use crate::Status;
use crate::active_calls::ActiveCalls;
use crate::memory::{self, UNTOUCHED};
use crate::probe::{Handle, Probe};
use crate::rule::{Step, Stop, demand, only_if};
use crate::worker::{Task, Verdict};

pub(super) fn listen(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    // A busy machine may slow one call, and the first may have to open the device.
    let once = || probe.call_nonblocking(Slot::Listen, || net.listen()).map(drop);
    once().or_else(|_| once()).or_else(|_| once())
}

pub(super) fn connects(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    net.finish(&mut net.listen()?)
}

pub(super) fn does_not_block(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    let mut attempt = net.listen()?;
    // `accept` or `connect` may give its comm before the other end has done anything, as on a connectionless network.
    probe.call_while_idle(Slot::Accept, || net.accept(&mut attempt).map(drop))?;
    probe.call_while_idle(Slot::Connect, || net.connect(&mut attempt).map(drop))?;
    net.finish(&mut attempt)
}

pub(super) fn handle_fits(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    let mut attempt = net.listen()?;
    attempt.handle.demand_fits(Slot::Listen)?;
    net.finish(&mut attempt)?;
    attempt.handle.demand_fits(Slot::Connect)
}

pub(super) fn handle_travels(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    if let Some(bytes) = &probe.task.peer_handle {
        return send_from_peer_process(&net, bytes);
    }
    let mut attempt = net.listen()?;
    let folder = probe.task.folder.join("peer");
    let task = Task { peer_handle: Some(attempt.handle.bytes().to_vec()), folder, ..probe.task.clone() };
    attempt.handle.bytes().fill(UNTOUCHED);
    let started = fs::create_dir(&task.folder).and_then(|()| task.command()?.spawn());
    let mut peer = started.map_err(|error| Stop::Skip(format!("no second process could be started: {error}")))?;
    let mut watch_peer = || match peer.try_wait() {
        Ok(Some(exit)) => Err(Stop::Violation(match Verdict::read(&task.folder) {
            Some(Verdict::Checked { status: Status::Fail, seen: Some(seen), .. }) => {
                format!("in the other process, {seen}")
            }
            _ => format!("the other process crashed {} ({exit})", ActiveCalls::describe(&task.folder)),
        })),
        _ => Ok(()),
    };
    probe.until("a connection from the other process", || watch_peer().and_then(|()| net.accept(&mut attempt)))?;
    let mut connection = net.connection_of(&attempt, ARENA_BYTES)?;
    connection.queue(4096);
    probe.until("a message from the other process", || watch_peer().and_then(|()| connection.progress(Side::Recv)))
}

/// The peer process's part of the check. Unless it fails, the peer stays until the supervisor ends the check.
fn send_from_peer_process(net: &Net, bytes: &[u8]) -> Step {
    let mut attempt = net.attempt(Handle::new());
    attempt.handle.bytes().copy_from_slice(bytes);
    net.probe.until("connect to give a comm", || net.connect(&mut attempt))?;
    let mut connection = net.connection_of(&attempt, ARENA_BYTES)?;
    connection.queue(4096);
    net.probe.until("the send", || connection.progress(Side::Send))?;
    loop {
        std::thread::park();
    }
}

/// Makes up to four connections at once, connecting them in the opposite order to that of accepting.
pub(super) fn several(net: &Net) -> Step<Vec<Attempt>> {
    let count = (net.properties.max_comms / 2).clamp(1, 4);
    let mut attempts = (0..count).map(|_| net.listen()).collect::<Step<Vec<_>>>()?;
    net.probe.until("every connect and accept to give a comm", || {
        let sent =
            attempts.iter_mut().rev().try_fold(true, |all, attempt| net.connect(attempt).map(|own| all & own))?;
        attempts.iter_mut().try_fold(sent, |all, attempt| net.accept(attempt).map(|own| all & own))
    })?;
    Ok(attempts)
}

pub(super) fn interleaved(probe: &Probe) -> Step {
    only_if!(several(&Net::start(probe)?)?.len() > 1, "maxComms allows only one connection");
    Ok(())
}

pub(super) fn every_device(probe: &Probe) -> Step {
    let (mut net, devices) = (Net::start(probe)?, probe.devices()?);
    only_if!(devices > 1, "there is only one device");
    for device in 1..devices {
        (net.device, net.properties) = (device, probe.properties(device)?);
        net.connection(ARENA_BYTES)?.transfer_one()?;
    }
    Ok(())
}

pub(super) fn device_handle(probe: &Probe) -> Step {
    probe.since(7)?;
    let net = Net::start(probe)?;
    only_if!(net.properties.offload.kind == Offload::HOST.kind, "the plugin has offload");
    let record = memory::allocate(size_of::<DeviceHandle>());
    memory::bytes(record).fill(UNTOUCHED);
    let mut pointer = record.pointer().cast();
    for argument in [&raw mut pointer, null_mut()] {
        let mut attempt = net.listen()?;
        attempt.offloads = [argument; 2];
        net.finish(&mut attempt)?;
        demand!(memory::written_bytes(record).is_none(), "the plugin wrote to the record that the argument leads to");
    }
    Ok(())
}
