//! Exchanges reports with the ranks that this process waits for, and decides whether their waits are a deadlock.
//!
//! Reports are of different moments, so a cycle counts only once each process that it rests on has looked at itself twice
//! more and found the same. All were then in those states at one time.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use ringlab_base::Reason;
use ringlab_control::{Diagnosis, RankName};
use ringlab_engine::{Activity, Phase};
use ringlab_findings::{Finding, Kind, Notice, Waiter};

use crate::message::Message;
use crate::process::{Process, report};
use crate::waits::{Cycle, Graph, Member, Report, State, Wait, WaitId, WaitKind};
use crate::watched::{Sight, Watched};
use crate::{fake_gpu, tasks};

/// A wait is looked into after this long, and a little more for each rank, as the reports of all ranks then travel.
const LOOK_AFTER: (Duration, Duration) = (Duration::from_millis(750), Duration::from_millis(5));
/// How often a waiting process looks at itself.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
/// A wait that is not known to be a deadlock is a stall after this long.
pub(crate) const STALL_TIME: Duration = Duration::from_secs(3);
/// How often each process must have found the same state again.
const CONFIRMATIONS: u64 = 2;
/// A process repeats its report only so often for one cycle, so that a cycle which lasts costs nothing more.
const REPEATS_MAX: u32 = 40;

/// The state of the search, for as long as the process has a lasting wait.
pub(crate) struct Search {
    process: &'static Process,
    start: Instant,
    next_look: Instant,
    /// What [`tasks::all_blocked`] last gave.
    threads: Option<String>,
    /// The sum of the versions of all reports, when they were last analysed.
    versions: u64,
    suspicion: Option<Suspicion>,
    /// The waits that have been reported as stalls.
    stalls: BTreeSet<(u64, u64)>,
}

/// A cycle that has yet to be confirmed.
struct Suspicion {
    cycle: Cycle,
    /// A hash of the states that the cycle rests on.
    states: u64,
    /// The version of each of their reports when the cycle was first seen.
    versions: BTreeMap<u64, u64>,
    repeats: u32,
    is_reported: bool,
}

/// A call of one communicator that has not moved for a while.
struct Lasting {
    place: crate::Place,
    kind: WaitKind,
    since: Instant,
    peers: Vec<usize>,
}

fn lasting_waits(comm: &Watched, sight: Option<&Sight>) -> Vec<Lasting> {
    let Some(identity) = comm.identity() else { return Vec::new() };
    let of_member = sight.and_then(|sight| {
        let (place, phase) = sight.stall()?;
        let kind = match phase {
            Phase::Collective => WaitKind::Collective,
            Phase::Transfers => WaitKind::Transfers,
            Phase::Stream => WaitKind::Stream,
        };
        Some(Lasting { place, kind, since: sight.since, peers: sight.awaited.iter().copied().collect() })
    });
    let tagged = comm.requests.lock().awaited(identity.rank, identity.job_ranks.len());
    let tagged =
        tagged.into_iter().map(|(place, since, peers)| Lasting { place, kind: WaitKind::Tagged, since, peers });
    let time = LOOK_AFTER.0 + LOOK_AFTER.1 * identity.job_ranks.len() as u32;
    of_member.into_iter().chain(tagged).filter(|wait| wait.since.elapsed() >= time).collect()
}

/// Whether a call of this communicator has waited for long enough to be looked into.
pub(crate) fn has_lasting_wait(comm: &Watched) -> bool {
    !lasting_waits(comm, comm.sight().as_ref()).is_empty()
}

/// Takes in the reports that a peer has sent.
pub(crate) fn merge(comm: &Watched, peer: usize, reports: Vec<Report>) {
    comm.told.lock().entry(peer).or_default().extend(reports.iter().map(|report| (report.process, report.version)));
    let mut known = comm.process.reports.lock();
    for report in reports {
        if known.get(&report.process).is_none_or(|own| own.version < report.version) {
            known.insert(report.process, report);
        }
    }
}

impl Search {
    pub(crate) fn new(process: &'static Process, comms: &[Arc<Watched>]) -> Self {
        ask_for_counts(comms);
        let (start, stalls) = (Instant::now(), BTreeSet::new());
        Self {
            process,
            start,
            next_look: start + LOOK_INTERVAL / 4,
            threads: None,
            versions: 0,
            suspicion: None,
            stalls,
        }
    }

    /// Ends the search, as the process has no lasting wait any more.
    pub(crate) fn end(self, comms: &[Arc<Watched>]) {
        comms.iter().for_each(|comm| comm.mail.lock().wants_counts = false);
        self.process.reports.lock().remove(&self.process.id);
    }

    /// Does whatever is due.
    pub(crate) fn step(&mut self, comms: &[Arc<Watched>]) {
        if Instant::now() >= self.next_look {
            self.next_look = Instant::now() + LOOK_INTERVAL;
            self.look(comms);
            self.report_stalls(comms);
            ask_for_counts(comms);
        }
        let verdict = self.analyse();
        let reports = self.process.reports.lock().clone();
        comms.iter().for_each(|comm| pass_on(comm, &reports));
        // The verdict has been posted, and so leaves before the communicators fail.
        for (number, rank, diagnosis) in verdict {
            let is_it = |comm: &&Arc<Watched>| comm.identity().is_some_and(|it| (it.number, it.rank) == (number, rank));
            comms.iter().filter(|comm| !comm.is_ringlabs).filter(is_it).for_each(|comm| {
                comm.mail.lock().failure = Some(diagnosis.clone());
                comm.prompt();
            });
        }
    }

    /// Makes this process's report, if its state has changed or a cycle is to be confirmed.
    fn look(&mut self, comms: &[Arc<Watched>]) {
        let threads = tasks::all_blocked(self.process);
        let mut state = State { can_go_on: threads.is_none() || threads != self.threads, members: Vec::new() };
        self.threads = threads;
        for comm in comms {
            let sight = comm.sight();
            let waits = lasting_waits(comm, sight.as_ref());
            let is_lasting = waits.iter().any(|wait| wait.kind != WaitKind::Tagged);
            state.can_go_on |= !is_lasting && sight.as_ref().is_none_or(|sight| sight.activity != Activity::Idle);
            match self.member(comm, sight, waits) {
                Some(member) => state.members.push(member),
                None => state.can_go_on = true,
            }
        }
        let (id, mut reports) = (self.process.id, self.process.reports.lock());
        let repeats = self.suspicion.as_mut().filter(|it| it.repeats < REPEATS_MAX).map(|it| it.repeats += 1).is_some();
        if repeats || reports.get(&id).is_none_or(|own| own.state != state) {
            reports.insert(id, Report { process: id, version: self.next_version(), state, verdict: None });
        }
    }

    fn next_version(&self) -> u64 {
        self.process.report_version.fetch_add(1, Relaxed) + 1
    }

    fn member(&self, comm: &Watched, sight: Option<Sight>, waits: Vec<Lasting>) -> Option<Member> {
        let (identity, started) = (comm.identity()?, sight?.started?);
        let describe = |Lasting { place, kind, since, peers }| {
            let is_exact =
                kind != WaitKind::Tagged && fake_gpu::is_watched() && identity.local_ranks == identity.job_ranks.len();
            let since = since.saturating_duration_since(self.process.start).as_micros() as u64;
            Wait { kind, peers, place: comm.describe(place), turn: place.turn, since, is_exact }
        };
        let (waits, messages) = (waits.into_iter().map(describe).collect(), comm.requests.lock().counts());
        let (comm, rank, job_rank) = (identity.number, identity.rank, identity.job_rank());
        Some(Member {
            comm,
            rank,
            job_rank,
            collectives: started.collectives,
            transfers: started.transfers,
            messages,
            waits,
        })
    }

    /// Looks for a cycle if there is news. Gives the communicator and the rank of each member that must fail, with the cause.
    fn analyse(&mut self) -> Vec<(u64, usize, Diagnosis)> {
        let (id, reports) = (self.process.id, self.process.reports.lock().clone());
        let versions = reports.values().map(|report| report.version).sum();
        if std::mem::replace(&mut self.versions, versions) == versions || !reports.contains_key(&id) {
            return Vec::new();
        }
        let graph = Graph::new(&reports);
        let mut cycles: Vec<(WaitId, Cycle)> =
            graph.waits_of(id).into_iter().filter_map(|wait| Some((wait, graph.cycle(wait)?))).collect();
        cycles.sort_by_key(|(_, cycle)| !cycle.is_certain);
        let Some((_, cycle)) = cycles.first() else {
            self.suspicion = None;
            return Vec::new();
        };
        let theirs = cycle.processes.iter().find_map(|process| reports[process].verdict.clone());
        let verdict = self.confirm(cycle, &reports).then(|| (cycle.ranks.clone(), cycle.text.clone()));
        let Some((ranks, text)) = theirs.filter(|(_, text)| cycle.is_certain && *text == cycle.text).or(verdict) else {
            return Vec::new();
        };
        let finding = Finding::new(Kind::Deadlock, ranks.iter().copied(), &text);
        // With no launcher to tell, the calls' error says it.
        if self.process.has_launcher {
            report(finding)
        } else {
            _ = self.process.keep(&finding)
        }
        let names: Vec<_> = ranks.iter().map(|&rank| RankName::new(rank, None)).collect();
        let diagnosis = Diagnosis::new(Reason::Deadlock, &names, format_args!("deadlock: {text}"));
        if let Some(own) = self.process.reports.lock().get_mut(&id).filter(|own| own.verdict.is_none()) {
            (own.verdict, own.version) = (Some((ranks, text)), self.next_version());
        }
        self.next_look = Instant::now() + LOOK_INTERVAL;
        let members = cycles.iter().filter(|(_, cycle)| cycle.is_certain).map(|&(wait, _)| graph.member(wait));
        members.map(|member| (member.comm, member.rank, diagnosis.clone())).collect()
    }

    /// Says whether a cycle is a confirmed deadlock. One that is confirmed and may still end is reported as a stall.
    fn confirm(&mut self, cycle: &Cycle, reports: &BTreeMap<u64, Report>) -> bool {
        let rested_on = || cycle.processes.iter().map(|process| &reports[process]);
        let states = rested_on().map(|report| (report.process, &report.state)).collect::<Vec<_>>();
        let states = BuildHasherDefault::<DefaultHasher>::default().hash_one(states);
        let suspicion =
            self.suspicion.take().filter(|it| it.states == states && it.cycle == *cycle).unwrap_or_else(|| {
                let versions = rested_on().map(|report| (report.process, report.version)).collect();
                Suspicion { cycle: cycle.clone(), states, versions, repeats: 0, is_reported: false }
            });
        let suspicion = self.suspicion.insert(suspicion);
        let is_confirmed =
            rested_on().all(|report| report.version >= suspicion.versions[&report.process] + CONFIRMATIONS);
        if is_confirmed && !cycle.is_certain && self.start.elapsed() + LOOK_AFTER.0 * 2 >= STALL_TIME {
            let text = format_args!("{}. Another thread, rank or stream may still end this wait", cycle.text);
            let is_first = reports[&self.process.id].state.members.iter().any(|own| own.job_rank == cycle.ranks[0]);
            if !std::mem::replace(&mut suspicion.is_reported, true) && is_first {
                report(Finding::new(Kind::Stall, cycle.ranks.iter().copied(), text));
            }
        }
        is_confirmed && cycle.is_certain
    }

    /// Tells the launcher of each wait that has lasted for seconds, unless a cycle explains it.
    fn report_stalls(&mut self, comms: &[Arc<Watched>]) {
        let is_explained = self.suspicion.as_ref().is_some_and(|it| it.is_reported || it.repeats < REPEATS_MAX / 4);
        for comm in comms.iter().filter(|_| !is_explained) {
            let Some(identity) = comm.identity() else { continue };
            for wait in lasting_waits(comm, comm.sight().as_ref()) {
                if wait.since.elapsed() >= STALL_TIME
                    && !wait.peers.is_empty()
                    && self.stalls.insert((comm.id, wait.place.site.0))
                {
                    let waiter = Waiter { rank: identity.job_rank(), place: comm.describe(wait.place) };
                    let awaited = wait.peers.iter().map(|&peer| identity.job_ranks[peer]).collect();
                    Notice::Stall { comm: identity.number, waiter, awaited }.send();
                }
            }
        }
    }
}

fn ask_for_counts(comms: &[Arc<Watched>]) {
    for comm in comms {
        comm.mail.lock().wants_counts = true;
        comm.prompt();
    }
}

/// Sends the reports that they lack to the peers that this rank waits for, and to those that have sent it any.
fn pass_on(comm: &Watched, reports: &BTreeMap<u64, Report>) {
    let awaited = lasting_waits(comm, comm.sight().as_ref()).into_iter().flat_map(|wait| wait.peers);
    let (mut told, mut has_posted) = (comm.told.lock(), false);
    awaited.filter(|&peer| Some(peer) != comm.rank()).for_each(|peer| _ = told.entry(peer).or_default());
    for (&peer, versions) in told.iter_mut() {
        let is_new = |report: &&Report| versions.get(&report.process).is_none_or(|&version| version < report.version);
        let news: Vec<_> = reports.values().filter(is_new).cloned().collect();
        if !news.is_empty() {
            versions.extend(news.iter().map(|report| (report.process, report.version)));
            comm.post(peer, &Message::Reports(news));
            has_posted = true;
        }
    }
    drop(told);
    if has_posted {
        comm.prompt();
    }
}
