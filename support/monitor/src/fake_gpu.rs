//! Follows what the program does on the fake GPU, and reports its races.
//!
//! A call counts as one piece of work on its stream. The library's own copies and waits are left out, so a race is found
//! even where they happen to hide it.

use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::Mutex;
use ringlab_findings::{Finding, GpuEvent, GpuStream, Kind, Use};

use crate::process::{checks, report};
use crate::races::{Access, Order};
use crate::thread::Thread;
use crate::watched::Watched;
use crate::{Call, Place, Site, python};

/// Has the fakes call the function for each event of this process.
type Observe = unsafe extern "C" fn(extern "C" fn(&GpuEvent));
/// Describes the stream that has this handle on this device, and says whether there is one.
type FindStream = unsafe extern "C" fn(usize, c_int, &mut GpuStream) -> bool;

static FIND_STREAM: OnceLock<Option<FindStream>> = OnceLock::new();
static ORDER: LazyLock<Mutex<Order<User>>> = LazyLock::new(Mutex::default);

/// Some GPU memory that an operation reads or writes.
pub struct Buffer {
    /// The addresses.
    pub range: Range<u64>,
    /// Whether the operation writes them.
    pub is_output: bool,
}

#[derive(Clone)]
pub(crate) enum User {
    Call(Arc<Watched>, Place),
    Other(Use, Site),
}

/// An operation that goes on its stream when the call, or its group, ends.
pub(crate) struct GroupedCall {
    stream: GpuStream,
    comm: u64,
    accesses: Vec<Access<User>>,
}

/// Starts to follow the fake GPU, and says whether the process has one.
pub fn watch_fake_gpu() -> bool {
    let connect = || {
        // SAFETY: `libringlab-fakes.so` defines both functions with these types, and is never unloaded.
        unsafe {
            let find = |name: &std::ffi::CStr| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr());
            std::mem::transmute::<*mut c_void, Option<Observe>>(find(c"ringlab_fakes_observe"))?(on_event);
            std::mem::transmute::<*mut c_void, Option<FindStream>>(find(c"ringlab_fakes_stream"))
        }
    };
    FIND_STREAM.get_or_init(connect).is_some()
}

pub(crate) fn is_watched() -> bool {
    FIND_STREAM.get().is_some_and(Option::is_some)
}

impl Call {
    /// Notes the buffers of an operation that runs on a stream of the fake GPU.
    pub fn use_buffers(
        self,
        comm: &Arc<Watched>,
        place: Place,
        (device, handle): (c_int, usize),
        buffers: Vec<Buffer>,
    ) {
        let (Some(Some(find)), mut stream) = (FIND_STREAM.get(), GpuStream { gpu: 0, number: 0, is_blocking: false })
        else {
            return;
        };
        // SAFETY: the function takes any handle and device.
        if unsafe { find(handle, device, &mut stream) } {
            let access = |Buffer { range, is_output }| Access {
                range,
                is_write: is_output,
                user: User::Call(comm.clone(), place),
            };
            let accesses = buffers.into_iter().map(access).collect();
            self.0.local.lock().grouped.push(GroupedCall { stream, comm: comm.id, accesses });
            self.0.has_records.store(true, Relaxed);
        }
    }

    /// Takes back the buffers that were noted for a communicator, as the host has moved their data.
    pub fn forget_buffers(self, comm: &Watched) {
        self.0.local.lock().grouped.retain(|call| call.comm != comm.id);
    }

    /// Notes an operation on GPU buffers that is in no group. Says whether the thread's last such operation was on another
    /// rank of the same communicator.
    pub fn follows_other_rank(self, comm: &Arc<Watched>) -> bool {
        let last = self.0.local.lock().last_ungrouped.replace(comm.clone());
        let identities = last.as_ref().and_then(|last| last.identity().zip(comm.identity()));
        identities.is_some_and(|(last, own)| last.number == own.number && last.rank != own.rank)
    }
}

impl Watched {
    /// Notes that the program has waited for all calls of the communicator.
    pub fn note_drained(&self) {
        if is_watched() {
            ORDER.lock().comm_done(self.id);
        }
    }
}

/// Puts the operations of a call or a group on their streams.
pub(crate) fn end_group(calls: Vec<GroupedCall>, has_failed: bool) {
    if !calls.is_empty() && !has_failed {
        let (streams, comms): (Vec<_>, Vec<_>) = calls.iter().map(|call| (call.stream, call.comm)).unzip();
        let races = ORDER.lock().add(&streams, &comms, calls.into_iter().flat_map(|call| call.accesses).collect());
        races
            .into_iter()
            .for_each(|race| report_race(race, "nothing orders the two: wait for the stream, or for an event on it"));
    }
}

extern "C" fn on_event(event: &GpuEvent) {
    let thread = Thread::own();
    if thread.is_in_call.load(Relaxed) || thread.is_quiet.load(Relaxed) {
        return;
    }
    let access = |how: Use, start: u64, bytes: u64| {
        let fakes = FIND_STREAM.get().copied().flatten().map_or(0, |find| find as usize);
        let site = python::own_site().unwrap_or_else(|| Site::outside(&[on_event as *const () as usize, fakes]));
        let is_write = !matches!(how, Use::CopyFrom | Use::HostRead);
        Access { range: start..start.saturating_add(bytes), is_write, user: User::Other(how, site) }
    };
    match *event {
        GpuEvent::Blocked(is_blocked) => {
            thread.calls.fetch_add(1, Relaxed);
            thread.is_blocked.store(is_blocked, Relaxed);
        }
        _ if !checks() => {}
        GpuEvent::Access(stream, how, start, bytes) => {
            let access = access(how, start, bytes);
            if matches!(how, Use::HostRead | Use::Free) {
                check_open_group(thread, &access);
            }
            let races = ORDER.lock().add(&[stream], &[], vec![access]);
            races.into_iter().for_each(|race| {
                report_race(race, "nothing orders the two: wait for the stream, or for an event on it")
            });
        }
        GpuEvent::Freed(start, bytes) if thread.open_group().is_some() => {
            check_open_group(thread, &access(Use::Free, start, bytes))
        }
        GpuEvent::Freed(..) => {}
        GpuEvent::Record(stream, event) => ORDER.lock().record(stream, event),
        GpuEvent::WaitEvent(stream, event) => ORDER.lock().wait_event(stream, event),
        GpuEvent::WaitWord(stream) => ORDER.lock().wait_word(stream),
        GpuEvent::StreamDone(stream) => ORDER.lock().stream_done(stream),
        GpuEvent::EventDone(event) => ORDER.lock().event_done(event),
        GpuEvent::GpuDone(gpu) => ORDER.lock().gpu_done(gpu),
    }
}

/// Reports an access that comes before the operations of the open group have even been launched.
fn check_open_group(thread: &Thread, later: &Access<User>) {
    let earlier =
        thread.local.lock().grouped.iter().flat_map(|call| &call.accesses).find(|it| it.conflicts(later)).cloned();
    earlier
        .into_iter()
        .for_each(|earlier| report_race([earlier, later.clone()], "the call does not start before ncclGroupEnd"));
}

/// Reports a race in which a call takes part. The program's other races are not a collective library's business.
fn report_race(race: [Access<User>; 2], why: &str) {
    let comm = |access: &Access<User>| if let User::Call(comm, _) = &access.user { Some(comm.clone()) } else { None };
    let Some(rank) = race.iter().find_map(comm).map(|comm| comm.job_rank().unwrap_or_else(crate::rank)) else { return };
    let [earlier, later] = race.each_ref().map(|access| match &access.user {
        User::Call(comm, place) => (
            format!("{} at {} on {}", place.name(), place.site, comm.title()),
            if access.is_write { "writes" } else { "reads" },
        ),
        User::Other(Use::CopyFrom, site) => (format!("a copy at {site}"), "reads"),
        User::Other(Use::HostRead, site) => (format!("a copy to the host at {site}"), "reads"),
        User::Other(Use::CopyTo, site) => (format!("a copy at {site}"), "writes"),
        User::Other(Use::Fill, site) => (format!("a fill at {site}"), "writes"),
        User::Other(Use::Free, site) => (format!("a call at {site}"), "frees"),
    });
    let text =
        format_args!("on rank {rank}, {} {} memory that {} {}, and {why}", later.0, later.1, earlier.0, earlier.1);
    report(Finding::new(Kind::Race, [rank], text));
}
