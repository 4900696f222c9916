//! What the monitor knows of one communicator.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use parking_lot::{Condvar, Mutex};
use ringlab_base::Error;
use ringlab_control::{AbortFlag, Control, Diagnosis};
use ringlab_engine::{Activity, Label, Member, Observer, Phase, Started};
use ringlab_findings::{Finding, Kind, Notice};

use crate::message::Message;
use crate::process::{Process, checks, report};
use crate::requests::Requests;
use crate::shapes::Shapes;
use crate::thread::{AtomicLabel, Thread};
use crate::totals::{self, Totals};
use crate::{Place, Site, Transfer, watcher};

/// A member that has not been seen for this long is busy.
const SIGHT_AGE_MAX: Duration = Duration::from_millis(700);
/// How long a rank that may be about to exit lets its last messages leave.
const FLUSH_TIME: Duration = Duration::from_secs(1);

/// How a communicator came to be.
#[derive(Clone)]
pub struct Origin {
    /// The call that made it.
    pub place: Place,
    /// The name that the program gave it.
    pub name: Option<String>,
    /// What the program calls such a thing, if it came through ringlab's Python package and not through NCCL's own API.
    pub noun: Option<String>,
}

/// One rank of one communicator.
pub struct Watched {
    pub(crate) process: &'static Process,
    /// Tells it from the process's other communicators.
    pub(crate) id: u64,
    origin: Origin,
    /// Whether ringlab made it for itself, as its pytest plugin does. A deadlock then fails only the other communicators.
    pub(crate) is_ringlabs: bool,
    identity: OnceLock<Identity>,
    /// Has the observer called soon.
    prompt: OnceLock<Box<dyn Fn() + Send + Sync>>,
    has_ended: AtomicBool,
    pub(crate) has_used_gpu: AtomicBool,
    pub(crate) totals: Totals,
    /// Whether the communicator's failure has been reported.
    pub(crate) has_announced: AtomicBool,
    /// The last operation.
    pub(crate) last: AtomicLabel,
    collectives: AtomicU64,
    transfers: Mutex<BTreeMap<Transfer, u64>>,
    misused_at: Mutex<BTreeSet<Site>>,
    pub(crate) requests: Mutex<Requests>,
    pub(crate) request_ended: Condvar,
    pub(crate) shapes: Mutex<Shapes>,
    /// For each peer that reports have gone to or come from, the version that it has of each process's report.
    pub(crate) told: Mutex<BTreeMap<usize, BTreeMap<u64, u64>>>,
    pub(crate) mail: Mutex<Mail>,
    sight: Mutex<Option<Sight>>,
}

/// Who the communicator's ranks are.
pub(crate) struct Identity {
    pub(crate) number: u64,
    pub(crate) rank: usize,
    pub(crate) job_ranks: Vec<usize>,
    /// How many ranks are on this host.
    pub(crate) local_ranks: usize,
    /// The job's number of another rank that is on this one's GPU.
    pub(crate) gpu_sharer: Option<usize>,
}

/// What the observer is to do with the control plane when it is next called.
#[derive(Default)]
pub(crate) struct Mail {
    posts: Vec<(usize, Vec<u8>)>,
    /// Whether posts are being handed to the control plane, or it has yet to hand some to the system.
    is_unflushed: bool,
    pub(crate) failure: Option<Diagnosis>,
    pub(crate) wants_counts: bool,
    timeout: Option<Duration>,
}

/// What the observer last saw.
#[derive(Clone)]
pub(crate) struct Sight {
    time: Instant,
    pub(crate) activity: Activity,
    /// When this activity was first seen.
    pub(crate) since: Instant,
    pub(crate) awaited: BTreeSet<usize>,
    /// Is there only if the monitor has asked for it.
    pub(crate) started: Option<Started>,
    /// Whether a graph may make calls that no thread is in.
    pub(crate) has_graphs: bool,
}

impl Identity {
    pub(crate) fn job_rank(&self) -> usize {
        self.job_ranks[self.rank]
    }
}

impl Watched {
    /// Starts to watch a communicator, which must then be given the result as its observer.
    pub fn new(origin: Origin) -> Arc<Self> {
        let process = Process::get();
        let (identity, prompt, has_ended, has_announced, last, collectives, transfers) = Default::default();
        let (misused_at, requests, request_ended, shapes, told, mail, sight) = Default::default();
        let watched = Arc::new(Self {
            process,
            id: process.serial(),
            origin,
            is_ringlabs: Thread::own().is_quiet.load(Relaxed),
            identity,
            prompt,
            has_ended,
            has_used_gpu: AtomicBool::new(false),
            totals: Totals::default(),
            has_announced,
            last,
            collectives,
            transfers,
            misused_at,
            requests,
            request_ended,
            shapes,
            told,
            mail,
            sight,
        });
        process.comms.lock().push(Arc::downgrade(&watched));
        watcher::start(process);
        totals::report_at_exit();
        watched
    }

    /// Sets how to have the observer called soon.
    pub fn set_prompt(&self, prompt: impl Fn() + Send + Sync + 'static) {
        self.prompt.get_or_init(|| Box::new(prompt));
    }

    /// Has the messages that have been posted sent soon. The caller must hold no lock of the communicator's.
    pub fn prompt(&self) {
        self.prompt.get().inspect(|prompt| prompt());
    }

    /// Notes that the communicator has been destroyed or aborted.
    pub fn end(&self) {
        self.has_ended.store(true, Relaxed);
        self.send_totals();
        self.note_loss(None, AbortFlag::error());
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.has_ended.load(Relaxed)
    }

    /// Changes how long a collective may stall.
    pub fn set_timeout(&self, timeout: Duration) {
        self.mail.lock().timeout = Some(timeout);
        self.prompt();
    }

    /// How the communicator came to be.
    pub fn origin(&self) -> &Origin {
        &self.origin
    }

    /// Whether the program uses the communicator through NCCL's own API, so that NCCL's rules hold.
    #[inline]
    pub fn follows_nccl(&self) -> bool {
        self.origin.noun.is_none()
    }

    #[inline]
    pub(crate) fn identity(&self) -> Option<&Identity> {
        self.identity.get()
    }

    pub(crate) fn rank(&self) -> Option<usize> {
        Some(self.identity()?.rank)
    }

    /// This rank's number in the job, once init has ended.
    pub fn job_rank(&self) -> Option<usize> {
        self.identity().map(Identity::job_rank)
    }

    /// The job's number of another rank that is on this one's GPU, and how many ranks are on this host.
    pub fn gpu_sharer(&self) -> Option<(usize, usize)> {
        self.identity().and_then(|identity| Some((identity.gpu_sharer?, identity.local_ranks)))
    }

    /// Notes a call on GPU buffers, and says whether it is the communicator's first.
    pub fn is_first_on_gpu(&self) -> bool {
        !self.has_used_gpu.swap(true, Relaxed)
    }

    /// What messages call the communicator.
    pub fn title(&self) -> String {
        let Origin { place, name, noun } = &self.origin;
        let noun = noun.as_deref().unwrap_or("communicator");
        match (name, self.identity()) {
            (Some(name), _) => format!("{noun} {name:?}"),
            (None, Some(identity)) => format!("{noun} {:04x} (made at {})", identity.number as u16, place.site),
            (None, None) => format!("the {noun} made at {}", place.site),
        }
    }

    /// Reads as `at train.py:88 in all_reduce on group "tp"`. The engine's own operations have no site.
    pub fn describe(&self, place: Place) -> String {
        let in_split = || {
            let threads = self.process.threads.lock().clone();
            let current = threads.iter().filter(|thread| thread.is_in_call.load(Relaxed)).map(|it| it.current.place());
            current.into_iter().find(|place| !place.function.is_operation() && place.function.waits_for_members())
        };
        match Some(place).filter(|place| place.site.0 != 0).or_else(in_split) {
            Some(place) => format!("{place} on {}", self.title()),
            None => format!("in a split of {}", self.title()),
        }
    }

    /// The same cause, with each rank named only by its number in the job.
    pub fn renumber(&self, cause: &str) -> String {
        let job_ranks = self.identity().map_or(&[][..], |identity| &identity.job_ranks);
        job_ranks.iter().enumerate().filter(|(rank, own)| rank != *own).fold(cause.to_owned(), |cause, (rank, own)| {
            let replace =
                |cause: String, how| cause.replace(&format!("rank {rank} (rank {own} {how})"), &format!("rank {own}"));
            ["of the job", "before the split"].into_iter().fold(cause, replace)
        })
    }

    /// The same error, as the user of a front end reads it: with the job's ranks, the line and the communicator's name.
    pub fn explain(&self, place: Place, error: &Error) -> Error {
        let (rank, cause) = (self.job_rank().unwrap_or(0), self.renumber(error.cause()));
        let explained = Error::new(error.kind(), format_args!("rank {rank} {}: {cause}", self.describe(place)));
        error.blame().into_iter().cloned().fold(explained, Error::with_blame)
    }

    #[inline]
    pub(crate) fn count_collective(&self) -> u64 {
        // Only one thread at a time may use a communicator.
        self.collectives.store(self.collectives() + 1, Relaxed);
        self.collectives()
    }

    /// How many collectives the program has called.
    #[inline]
    pub fn collectives(&self) -> u64 {
        self.collectives.load(Relaxed)
    }

    pub(crate) fn count_transfer(&self, transfer: Transfer) -> u64 {
        *self.transfers.lock().entry(transfer).and_modify(|count| *count += 1).or_insert(1)
    }

    /// Whether the order of such an operation is compared with the other ranks'.
    #[inline]
    pub(crate) fn orders(&self, transfer: Option<Transfer>) -> bool {
        checks() && (transfer.is_none() || self.follows_nccl())
    }

    pub(crate) fn is_new_misuse(&self, place: Place) -> bool {
        self.follows_nccl() && self.misused_at.lock().insert(place.site)
    }

    /// Leaves a message for the observer to send.
    pub(crate) fn post(&self, peer: usize, message: &Message) {
        let bytes = postcard::to_allocvec(message).expect("every message can be encoded");
        self.mail.lock().posts.push((peer, bytes));
    }

    /// Waits a moment for the messages that have been posted to leave.
    pub fn flush_posts(&self) {
        let (start, mut has_prompted) = (Instant::now(), false);
        let is_due = |mail: &Mail| !mail.posts.is_empty() || mail.is_unflushed;
        while is_due(&self.mail.lock()) && !self.has_ended() && start.elapsed() < FLUSH_TIME {
            if !std::mem::replace(&mut has_prompted, true) {
                self.prompt();
            }
            std::thread::sleep(Duration::from_micros(20));
        }
    }

    /// What the member was last seen doing, unless that was long ago.
    pub(crate) fn sight(&self) -> Option<Sight> {
        self.sight.lock().clone().filter(|sight| sight.time.elapsed() < SIGHT_AGE_MAX)
    }

    fn identify(&self, control: &Control) -> Identity {
        let (peers, number) = (&control.peers, control.number);
        let job_ranks: Vec<_> = peers.infos.iter().map(|info| info.job_rank).collect();
        self.process.first_rank.get_or_init(|| job_ranks[peers.rank]);
        if self.process.settings.records {
            let comm = ringlab_findings::Comm { number, name: self.origin.name.clone(), job_ranks: job_ranks.clone() };
            Notice::Comm(comm).send();
        }
        let local_ranks = (0..job_ranks.len()).filter(|&peer| peers.is_local(peer)).count();
        let gpu_sharer = peers.peer_on_own_gpu().map(|peer| job_ranks[peer]);
        Identity { number, rank: peers.rank, job_ranks, local_ranks, gpu_sharer }
    }

    fn receive(&self, control: &mut Control) {
        while let Some((peer, bytes)) = control.take_for_observer() {
            match postcard::from_bytes(&bytes) {
                Ok(Message::Reports(reports)) => crate::deadlock::merge(self, peer, reports),
                Ok(Message::Data(data)) => self.on_data(peer, data),
                Ok(Message::Send(envelope)) => self.on_send(peer, envelope),
                Ok(Message::Received(ticket, refusal)) => self.on_received(peer, ticket, refusal),
                Ok(Message::Shape(note)) => self.compare_shape(note),
                Err(_) => drop(control.fail(Error::system("reading a peer's message", "it makes no sense"))),
            }
        }
    }

    fn send_posts(&self, control: &mut Control) -> bool {
        let (posts, failure, timeout, wants_counts) = {
            let mail = &mut *self.mail.lock();
            mail.is_unflushed |= !mail.posts.is_empty();
            (std::mem::take(&mut mail.posts), mail.failure.take(), mail.timeout.take(), mail.wants_counts)
        };
        posts.into_iter().for_each(|(peer, bytes)| control.post_for_observer(peer, bytes));
        self.mail.lock().is_unflushed &= !control.is_flushed();
        timeout.into_iter().for_each(|timeout| control.set_timeout(timeout));
        failure.into_iter().for_each(|diagnosis| drop(control.fail_by(diagnosis)));
        wants_counts
    }
}

impl Observer for Watched {
    fn observe(&self, member: &mut Member, activity: Activity) {
        let control = member.control();
        let identity = self.identity.get_or_init(|| self.identify(control));
        self.receive(control);
        let wants_counts = self.send_posts(control);
        for peer in self.requested_peers(identity.rank, identity.job_ranks.len()) {
            match control.diagnose_settled_departure(peer) {
                Some(diagnosis) => self.note_loss(Some(peer), diagnosis.error()),
                None => control.watch(peer),
            }
        }
        control.check().err().into_iter().for_each(|error| self.note_loss(None, error));

        let (time, mut sight) = (Instant::now(), self.sight.lock());
        let since = sight.as_ref().filter(|sight| sight.activity == activity).map_or(time, |sight| sight.since);
        let is_stalled = matches!(activity, Activity::Stalled { .. });
        let awaited = if is_stalled && since != time { member.awaited().collect() } else { BTreeSet::new() };
        let (started, has_graphs) = (wants_counts.then(|| member.started()), member.has_graphs());
        if has_graphs || member.control().check().is_err() {
            self.void_totals();
        }
        *sight = Some(Sight { time, activity, since, awaited, started, has_graphs });
    }

    fn report_unmatched(&self, label: Label, peer: usize) -> bool {
        let Some(identity) = self.identity() else { return false };
        let ([rank, peer], call) = ([identity.job_rank(), identity.job_ranks[peer]], self.describe(Place::of(label)));
        let text = format!("rank {peer} destroyed its communicator, and never matched the call of rank {rank} {call}");
        report(Finding::new(Kind::Unfinished, [rank, peer], text));
        self.void_totals();
        true
    }
}

impl Sight {
    /// The call that holds the member up, and its phase.
    pub(crate) fn stall(&self) -> Option<(Place, Phase)> {
        if let Activity::Stalled { label, phase, .. } = self.activity { Some((Place::of(label), phase)) } else { None }
    }
}
