//! Holding puts and atomics back for as long as the memory model allows, and letting them land in the worst order.
//!
//! They must land in the end, as a program may poll for them. The newest goes first, so that a flag overtakes the data that
//! no fence has put before it. Each line of the program is held up for long only a few times, which keeps loops quick.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;

use crate::Label;
use crate::message::{Action, Request};

/// How often a line is held up for long.
const LONG_DELAYS: u32 = 3;
/// How long a request waits for a quiet, in microseconds: the first few times, and later.
const HOLD_MICROS: [Range<u64>; 2] = [100_000..200_000, 500..1000];
/// A rank that waits in a sync holds on for up to so many times as long.
const SYNC_FACTOR: u32 = 10;
/// How long a flag is ahead in a quiet, and how late a transfer on a stream starts, the first few times.
const PAUSE_MICROS: Range<u64> = 20_000..40_000;
const HELD_MAX: usize = 4096;
const HELD_BYTES_MAX: usize = 67_108_864;
/// A write of up to this many bytes may be a flag.
const FLAG_BYTES: usize = 8;

struct Held {
    peer: usize,
    fences: u64,
    site: u64,
    request: Request,
}

/// When the requests that are held land by themselves.
struct Timer {
    hold: Duration,
    due: Duration,
    limit: Duration,
    site: u64,
    /// Whether the newest request has gone ahead, so that all the rest go next.
    is_overtaken: bool,
}

/// Requests with their peers, in the order in which they are to land.
pub(crate) type Released = Vec<(usize, Request)>;

pub(crate) struct Delay {
    random: Rng,
    held: Vec<Held>,
    held_bytes: usize,
    timer: Option<Timer>,
    /// How often each line has been held up.
    delays: BTreeMap<u64, u32>,
}

impl Delay {
    pub(crate) fn new(seed: u64) -> Self {
        Self { random: Rng::with_seed(seed), held: Vec::new(), held_bytes: 0, timer: None, delays: BTreeMap::new() }
    }

    /// When [`Self::release_overdue`] has work. There is such a time while anything is held.
    pub(crate) fn due(&self) -> Option<Duration> {
        self.timer.as_ref().map(|timer| timer.due)
    }

    /// Holds a request. Gives what must land now.
    pub(crate) fn hold(
        &mut self,
        now: Duration,
        peer: usize,
        fences: u64,
        [site, _]: Label,
        request: Request,
    ) -> Released {
        let mut released = Released::new();
        if self.held.len() == HELD_MAX || self.held_bytes >= HELD_BYTES_MAX {
            released = self.release_all();
        } else if self.held.iter().any(|held| held.is_same_atomic(peer, &request)) {
            released = self.release_before(peer, fences, &request);
        }
        self.held_bytes += request.action.bytes();
        self.held.push(Held { peer, fences, site, request });
        if self.timer.is_none() {
            self.start_timer(now, site, false);
        }
        released
    }

    /// Gives what must land before a put or an atomic: all that a fence has put before it, and atomics on its word.
    pub(crate) fn release_before(&mut self, peer: usize, fences: u64, request: &Request) -> Released {
        self.release(|_, held| (held.peer == peer && held.fences < fences) || held.is_same_atomic(peer, request))
    }

    pub(crate) fn release_all(&mut self) -> Released {
        self.release(|_, _| true)
    }

    /// Gives what has waited for long enough.
    pub(crate) fn release_overdue(&mut self, now: Duration, is_in_sync: bool) -> Released {
        if let Some(timer) = self.timer.as_mut().filter(|_| is_in_sync) {
            timer.due = timer.limit.min(now + timer.hold);
        }
        let Some(timer) = self.timer.take_if(|timer| timer.due <= now) else { return Released::new() };
        self.count(timer.site);
        let mut released = if timer.is_overtaken { self.release_all() } else { self.release_newest() };
        if !self.held.is_empty() {
            self.start_timer(now, timer.site, true);
        }
        released.iter_mut().flat_map(|(_, request)| &mut request.trace).for_each(|trace| trace.is_overdue = true);
        released
    }

    /// Begins a quiet. If the newest request may be a flag that can overtake another, gives it and its head start.
    pub(crate) fn release_flag(&mut self) -> Option<(Released, Duration)> {
        let (newest, others) = self.held.split_last().filter(|(it, _)| it.request.action.bytes() <= FLAG_BYTES)?;
        others.iter().find(|held| held.peer != newest.peer || held.fences == newest.fences)?;
        let pause = self.pause([newest.site, 0])?;
        Some((self.release_newest(), pause))
    }

    /// How long to hold this line up, if at all.
    pub(crate) fn pause(&mut self, [site, _]: Label) -> Option<Duration> {
        (self.count(site) <= LONG_DELAYS).then(|| Duration::from_micros(self.random.u64(PAUSE_MICROS)))
    }

    fn count(&mut self, site: u64) -> u32 {
        *self.delays.entry(site).and_modify(|count| *count = count.saturating_add(1)).or_insert(1)
    }

    fn start_timer(&mut self, now: Duration, site: u64, is_overtaken: bool) {
        let is_spent = self.delays.get(&site).is_some_and(|&count| count >= LONG_DELAYS);
        let hold = Duration::from_micros(self.random.u64(HOLD_MICROS[usize::from(is_spent)].clone()));
        self.timer = Some(Timer { hold, due: now + hold, limit: now + hold * SYNC_FACTOR, site, is_overtaken });
    }

    fn release_newest(&mut self) -> Released {
        let newest = self.held.len() - 1;
        let Held { peer, fences, .. } = self.held[newest];
        self.release(|index, held| index == newest || (held.peer == peer && held.fences < fences))
    }

    fn release(&mut self, lands: impl Fn(usize, &Held) -> bool) -> Released {
        let all = std::mem::take(&mut self.held).into_iter().enumerate();
        let (mut landing, staying): (Vec<_>, Vec<_>) = all.partition(|(index, held)| lands(*index, held));
        self.held = staying.into_iter().map(|(_, held)| held).collect();
        self.held_bytes -= landing.iter().map(|(_, held)| held.request.action.bytes()).sum::<usize>();
        self.timer.take_if(|_| self.held.is_empty());
        landing.sort_by_key(|(index, held)| (held.fences, Reverse(*index)));
        landing.into_iter().map(|(_, held)| (held.peer, held.request)).collect()
    }
}

impl Held {
    /// Atomics of one rank on one word keep their order, as they do on hardware.
    fn is_same_atomic(&self, peer: usize, other: &Request) -> bool {
        let word = |it: &Request| matches!(it.action, Action::Atomic(_)).then_some((it.window, it.offset));
        self.peer == peer && word(other).is_some() && word(other) == word(&self.request)
    }
}
