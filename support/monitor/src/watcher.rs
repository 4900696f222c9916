//! The monitor's thread. It looks for waits that have lasted, and tells the launcher where the process is when asked.

use std::collections::BTreeMap;
use std::os::unix::net::UnixDatagram;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringlab_findings::{LAUNCHER_VARIABLE, Notice, Waiter, answer_address, name_ranks};

use crate::deadlock::{STALL_TIME, Search, has_lasting_wait};
use crate::process::{Process, rank};
use crate::python::{self, Role};
use crate::thread::Thread;

/// How long the thread sleeps while no wait has lasted, and while it passes reports on.
const INTERVALS: (Duration, Duration) = (Duration::from_millis(200), Duration::from_millis(10));

/// Starts the thread, unless it runs. It ends when the process has no communicator and is making none.
pub(crate) fn start(process: &'static Process) {
    let mut is_watching = process.is_watching.lock();
    if !*is_watching {
        // The launcher may ask before the thread runs.
        let socket = std::env::var(LAUNCHER_VARIABLE).ok().and_then(|launcher| {
            let socket = UnixDatagram::bind_addr(&answer_address(&launcher, std::process::id()).ok()?).ok()?;
            Notice::Hello(std::process::id()).send();
            Some(socket)
        });
        let thread = std::thread::Builder::new().name("ringlab-monitor".to_owned());
        *is_watching = thread.spawn(move || watch(process, socket)).is_ok();
    }
}

fn watch(process: &'static Process, mut socket: Option<UnixDatagram>) {
    let (mut search, mut joining) = (None, BTreeMap::new());
    loop {
        let interval = if search.is_some() { INTERVALS.1 } else { INTERVALS.0 };
        match &socket {
            Some(socket) if socket.set_read_timeout(Some(interval)).and_then(|()| socket.recv(&mut [0])).is_ok() => {
                Notice::Position(std::process::id(), position(process, true)).send();
            }
            Some(_) => {}
            None => std::thread::sleep(interval),
        }
        let mut is_watching = process.is_watching.lock();
        let (comms, in_init) = (process.live_comms(), threads_in_init(process));
        if comms.is_empty() && in_init.is_empty() {
            socket.take();
            return *is_watching = false;
        }
        drop(is_watching);
        joining = report_slow_inits(&in_init, &joining);
        if comms.iter().any(|comm| has_lasting_wait(comm)) {
            search.get_or_insert_with(|| Search::new(process, &comms)).step(&comms);
        } else if let Some(search) = search.take() {
            search.end(&comms);
        }
    }
}

fn threads_in_init(process: &Process) -> Vec<&'static Thread> {
    let is_joining = |thread: &&Thread| thread.is_in_call.load(Relaxed) && thread.current.place().function.joins();
    process.threads.lock().iter().copied().filter(is_joining).collect()
}

/// When each call of init was first seen, by its thread and its number there. One that has been reported has no time.
type Inits = BTreeMap<(i32, u64), Option<Instant>>;

/// Reports the inits that have lasted. Their ranks are not known to each other yet, so they are never called a deadlock.
fn report_slow_inits(threads: &[&Thread], known: &Inits) -> Inits {
    let look = |thread: &&Thread| {
        let key = (thread.id.load(Relaxed), thread.calls.load(Relaxed));
        let mut since = known.get(&key).copied().unwrap_or_else(|| Some(Instant::now()));
        if since.take_if(|since| since.elapsed() >= STALL_TIME).is_some() {
            let waiter = Waiter { rank: rank(), place: thread.current.place().to_string() };
            Notice::Stall { comm: 0, waiter, awaited: Vec::new() }.send();
        }
        (key, since)
    };
    threads.iter().map(look).collect()
}

/// Says where the process's threads are, and what they called last. Only the monitor's thread `asks_python`.
pub(crate) fn position(process: &Process, asks_python: bool) -> Vec<(usize, String)> {
    let is_of_note = |thread: &&Thread| {
        thread.id.load(Relaxed) != 0 && (thread.is_in_call.load(Relaxed) || thread.history().next().is_some())
    };
    let (mut threads, comms): (Vec<_>, _) =
        (process.threads.lock().iter().copied().filter(is_of_note).collect(), process.live_comms());
    if threads.is_empty() {
        let main = std::process::id().cast_signed();
        threads.extend(process.threads.lock().iter().find(|thread| thread.id.load(Relaxed) == main));
    }
    let roles =
        asks_python.then(|| python::roles(threads.iter().map(|thread| thread.id.load(Relaxed)).collect())).flatten();
    let describe = |(position, thread): (usize, &&Thread)| {
        let (rank, role) = (thread.rank(), roles.as_ref().map(|roles| roles[position]));
        let mut text = match (thread.is_in_call.load(Relaxed), thread.is_blocked.load(Relaxed), role) {
            (true, ..) => format!("rank {rank} is {}", thread.current.place()),
            (false, true, _) => format!("rank {rank} is waiting for the GPU"),
            (false, false, Some(Role::At(site))) => format!("rank {rank} is at {site}, in no call"),
            (false, false, _) => format!("rank {rank} is in no call"),
        };
        text.extend(thread.open_group().map(|start| format!(", with a group open since {}", start.site)));
        for comm in comms.iter().filter(|comm| comm.job_rank() == Some(rank)) {
            let Some((sight, identity)) = comm.sight().filter(|it| !it.awaited.is_empty()).zip(comm.identity()) else {
                continue;
            };
            let awaited = name_ranks(sight.awaited.iter().map(|&peer| identity.job_ranks[peer]));
            text += &format!(", and waits for {awaited} on {}", comm.title());
        }
        let mut calls: Vec<_> = thread
            .history()
            .map(|(place, id, nth)| {
                let title = comms.iter().find(|comm| comm.id == id).map(|comm| format!(" on {}", comm.title()));
                let number = if nth == 0 { String::new() } else { format!(" #{nth}") };
                format!("{}{number}{} at {}", place.name(), title.unwrap_or_default(), place.site)
            })
            .collect();
        calls.reverse();
        text.extend((!calls.is_empty()).then(|| format!(". Its last calls: {}", calls.join("; "))));
        (rank, text)
    };
    threads.iter().enumerate().map(describe).collect()
}
