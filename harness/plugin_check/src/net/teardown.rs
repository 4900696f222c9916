//! Checks that release something: registrations, comms and contexts.

use std::sync::atomic::{AtomicBool, Ordering};
use std::{fs, ptr, thread};

use ringlab_base::ErrorKind;
use ringlab_net::plugin::abi::Slot;

use super::connection::{ARENA_BYTES, Net, Side};
use super::requests::UNBUFFERED_BYTES;
use super::transfer::HEAD_START;
use crate::memory::{self, UNTOUCHED};
use crate::probe::Probe;
use crate::rule::{Step, Stop, demand, only_if};

/// Makes a connection, carries a message over it, and closes it.
fn use_once(net: &Net) -> Step {
    let mut connection = net.connection(ARENA_BYTES)?;
    connection.transfer_one()?;
    connection.close_all()
}

/// Accepts success, and the statuses that blame the network.
fn allow_network_failure<T>(outcome: Step<T>) -> Step {
    match outcome {
        Err(Stop::Call(failure)) if matches!(failure.kind(), Some(ErrorKind::System | ErrorKind::Remote)) => Ok(()),
        outcome => outcome.map(drop),
    }
}

pub(super) fn listener_closes(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    probe.close(Slot::CloseListen, net.listen()?.listener)?;
    let mut attempt = net.listen()?;
    probe.until("accept to give a comm", || net.connect(&mut attempt).and(net.accept(&mut attempt)))?;
    probe.close(Slot::CloseListen, attempt.listener)?;
    // A connectionless accept may have given its comm before the sender had one.
    net.finish(&mut attempt)?;
    net.connection_of(&attempt, ARENA_BYTES)?.transfer_one()
}

pub(super) fn plain(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    for order in [[Side::Send, Side::Recv], [Side::Recv, Side::Send]] {
        let mut connection = net.connection(ARENA_BYTES)?;
        probe.close(Slot::CloseListen, connection.listener)?;
        connection.transfer_one()?;
        order.into_iter().try_for_each(|side| connection.close(side))?;
    }
    Ok(())
}

pub(super) fn while_pending(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    // Receives that are closed before their data is sent.
    let mut connection = net.connection(ARENA_BYTES)?;
    let messages = [(); 4].map(|()| connection.queue(4096));
    probe.poll_for(HEAD_START, || connection.progress(Side::Recv))?;
    connection.close(Side::Recv)?;
    messages.iter().for_each(|message| memory::bytes(message.recv.buffer).fill(UNTOUCHED));
    // How the sender learns that its peer has gone is not this rule's concern.
    _ = probe.poll_for(HEAD_START, || connection.progress(Side::Send).map(|_| false));
    let is_written = messages.iter().any(|message| memory::written_bytes(message.recv.buffer).is_some());
    demand!(!is_written, "a receive's buffer was written after closeRecv had returned");
    connection.close(Side::Send)?;

    // A send that is closed halfway, with others behind it.
    let mut connection = net.connection(UNBUFFERED_BYTES + ARENA_BYTES)?;
    [UNBUFFERED_BYTES, 64, 64].into_iter().for_each(|bytes| _ = connection.queue(bytes));
    probe.poll_for(HEAD_START, || connection.post_all(Side::Recv).and(connection.progress(Side::Send)))?;
    connection.close_all()
}

pub(super) fn releases(probe: &Probe) -> Step {
    const WARM_UP: usize = 4;
    let net = Net::start(probe)?;
    let held = || ["fd", "task"].map(|kind| fs::read_dir(format!("/proc/self/{kind}")).map_or(0, Iterator::count));
    (0..WARM_UP).try_for_each(|_| use_once(&net))?;
    let (before, mut cycles) = (held(), 0);
    only_if!(before[0] > 0, "/proc is not mounted");
    while cycles < 16 && (cycles < WARM_UP || probe.started.elapsed() < probe.task.timeout / 3) {
        use_once(&net)?;
        cycles += 1;
    }
    // A plugin may keep a pool, and its threads may take a moment to end. A leak grows with every connection.
    let growth = || std::array::from_fn(|kind| held()[kind].saturating_sub(before[kind]));
    probe.poll_for(20 * HEAD_START, || Ok(growth().iter().all(|&more| more < cycles)))?;
    let [descriptors, threads] = growth();
    demand!(descriptors < cycles, "{cycles} connections, all closed, left {descriptors} file descriptors open");
    demand!(threads < cycles, "{cycles} connections, all closed, left {threads} threads running");
    Ok(())
}

pub(super) fn contexts(probe: &Probe) -> Step {
    probe.since(11)?;
    let (first, second) = (Net::start(probe)?, Net::start(probe)?);
    let mut survivor = second.connection(ARENA_BYTES)?;
    use_once(&first)?;
    probe.finalize(first.context)?;
    survivor.transfer_one()?;
    survivor.close_all()?;
    use_once(&second)?;
    probe.finalize(second.context)?;
    let later = Net::start(probe)?;
    use_once(&later)?;
    probe.finalize(later.context)
}

pub(super) fn global_registration(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    only_if!(net.properties.registration_is_global, "regIsGlobal is not set");
    let (mut connection, other) = (net.connection(ARENA_BYTES)?, net.connection(ARENA_BYTES)?);
    for (endpoint, other) in connection.endpoints.iter().zip(&other.endpoints) {
        let part = probe.register(other.comm, memory::within(endpoint.arena, 0..8192))?;
        probe.deregister(other.comm, part)?;
    }
    connection.transfer_one()
}

pub(super) fn failed_connect(probe: &Probe) -> Step {
    let net = Net::start(probe)?;
    let mut attempt = net.listen()?;
    probe.close(Slot::CloseListen, attempt.listener)?;
    // The plugin may also keep trying, or give a comm whose transfers will fail.
    allow_network_failure(probe.poll_for(2 * HEAD_START, || net.connect(&mut attempt)))?;
    if attempt.sender.is_null() { Ok(()) } else { probe.close(Slot::CloseSend, attempt.sender) }
}

pub(super) fn registration_overlaps(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    let (comms, buffer) =
        (connection.endpoints.each_ref().map(|endpoint| endpoint.comm.expose_provenance()), memory::allocate(65_536));
    let (is_over, has_registered) = (AtomicBool::new(false), AtomicBool::new(false));
    let register = || {
        while !is_over.load(Ordering::Relaxed) {
            for comm in comms.map(ptr::with_exposed_provenance_mut) {
                probe.deregister(comm, probe.register(comm, buffer)?)?;
            }
            has_registered.store(true, Ordering::Relaxed);
            thread::sleep(HEAD_START / 100);
        }
        Ok(())
    };
    thread::scope(|scope| {
        let registrar = scope.spawn(register);
        let mut transfer = || {
            probe.until("regMr", || Ok(has_registered.load(Ordering::Relaxed) || registrar.is_finished()))?;
            let start = std::time::Instant::now();
            while start.elapsed() < 3 * HEAD_START {
                connection
                    .endpoints
                    .iter_mut()
                    .for_each(|endpoint| (endpoint.used_bytes, endpoint.done) = (0, Vec::new()));
                (0..4).for_each(|_| _ = connection.queue(4096));
                connection.drain()?;
            }
            Ok(())
        };
        let transferred = transfer();
        is_over.store(true, Ordering::Relaxed);
        registrar.join().expect("a check does not panic").and(transferred)
    })
}

pub(super) fn lost_peer(probe: &Probe) -> Step {
    let mut connection = Net::start(probe)?.connection(ARENA_BYTES)?;
    connection.transfer_one()?;
    connection.options.verifies = false;
    connection.queue(4096);
    probe.until("irecv to take the receive", || connection.post_all(Side::Recv))?;
    connection.close(Side::Send)?;
    allow_network_failure(probe.poll_for(2 * HEAD_START, || connection.test(Side::Recv)))?;
    demand!(
        connection.endpoint(Side::Recv).done.len() == 1,
        "the receive was reported done although nothing had been sent"
    );
    Ok(())
}
