//! The root: where one communicator's ranks meet.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_lite::future::or;
use ringlab_base::os::Address;
use ringlab_base::{Context, Reason, Result, task};

use super::RANKS_MAX;
use crate::abort::AbortFlag;
use crate::deadline::{after, has_come, rest};
use crate::diagnosis::Diagnosis;
use crate::endpoint::{best_interface, listen_on};
use crate::id::{Rendezvous, UniqueId};
use crate::message::{JoinInfo, Message};
use crate::peers::{PeerInfo, PeerTable, RankName, host_identity};
use crate::process::ProcessComms;
use crate::secret::{Secret, random};
use crate::settings::Timeouts;
use crate::socket::{Close, Credentials, Frame, SocketId, SocketSet};

const RANKS_NAMED_MAX: usize = 16;
/// A look at the sockets costs time for each one. If every message got a look, init would take the square of the ranks.
/// So the root rests this long between looks for each full [`SOCKETS_PER_REST`].
const REST_TIME: Duration = Duration::from_micros(100);
const SOCKETS_PER_REST: usize = 32;

/// Makes the id of a new communicator, and its root, which this process must then [serve](Root::serve).
///
/// With `NCCL_COMM_ID` every process makes the same id for itself, and there is no root yet: rank 0 serves it in init.
pub fn unique_id(context: &Context) -> Result<(UniqueId, Option<Root>)> {
    let make = || {
        if let Some(rendezvous) = Rendezvous::from_settings(context)? {
            return Ok((rendezvous.id(), None));
        }
        Root::with_fresh_id(context, None).map(|(id, root)| (id, Some(root)))
    };
    make().inspect_err(|error: &ringlab_base::Error| context.log().error(format_args!("making a unique id: {error}")))
}

/// Where ranks meet. It lives until init has ended on all of them, one way or the other.
pub struct Root {
    context: Context,
    timeouts: Timeouts,
    sockets: SocketSet,
    shared: Arc<SharedTable>,
    /// The first rank to join, and how many ranks it said that there are.
    size: Option<(usize, usize)>,
    joined: BTreeMap<usize, JoinedRank>,
    rank_of: BTreeMap<SocketId, usize>,
    /// In a shrink, every rank's number in the job.
    job_ranks: Vec<usize>,
    /// How many ranks have joined, counting those that were turned away.
    arrivals: usize,
    /// The ranks that came only to say that they had failed, which they may do several times.
    failed: BTreeSet<usize>,
    stage: Stage,
    deadline: Duration,
    /// Whether to stay after a failure until every rank has come and heard of it.
    waits_for_latecomers: bool,
    /// In a shrink or a grow, the process's other communicators.
    process: Option<Arc<ProcessComms>>,
    /// How many of those had failed when the first rank joined.
    failures_before: u64,
}

/// What the root and the ranks in its process tell each other without a socket. It is in the directory under the secret's public
/// number.
pub(super) struct SharedTable {
    /// Tells this root from others with the same secret.
    pub(super) salt: [u8; 16],
    pub(super) table: OnceLock<Arc<PeerTable>>,
    /// Why one of those ranks has given up. Its process may be unable to use any socket.
    pub(super) failure: OnceLock<Diagnosis>,
}

struct JoinedRank {
    socket: SocketId,
    entry: JoinInfo,
    ready: bool,
}

enum Stage {
    Gathering,
    Connecting,
    Done,
    Failed(Diagnosis),
}

impl Root {
    fn new(context: &Context, secret: Secret) -> Result<Self> {
        let (timeouts, credentials) = (Timeouts::read(context)?, Credentials::new(context, secret)?);
        let shared = Arc::new(SharedTable { salt: random(context)?, table: OnceLock::new(), failure: OnceLock::new() });
        context.directory().insert(secret.public_number(), &shared);
        Ok(Self {
            context: context.clone(),
            timeouts,
            sockets: SocketSet::new(context, credentials),
            shared,
            size: None,
            joined: BTreeMap::new(),
            rank_of: BTreeMap::new(),
            job_ranks: Vec::new(),
            arrivals: 0,
            failed: BTreeSet::new(),
            stage: Stage::Gathering,
            // A short timeout is meant for peers, not for the program between making an id and using it.
            deadline: after(context, timeouts.timeout.max(ringlab_base::timeout::DEFAULT)),
            waits_for_latecomers: true,
            process: None,
            failures_before: 0,
        })
    }

    /// The root that rank 0 serves within its init, which must not be held up by ranks that come late.
    pub fn prearranged(context: &Context, secret: Secret, address: &Address) -> Result<Self> {
        let mut root = Self { waits_for_latecomers: false, ..Self::new(context, secret)? };
        root.sockets.listen(address)?;
        Ok(root)
    }

    /// The root of a shrink, which the first rank that stays serves, and its address on the interface that has `own`.
    /// `job_ranks` has every new rank's number in the job.
    pub fn for_shrink(
        context: &Context,
        process: &Arc<ProcessComms>,
        secret: Secret,
        own: IpAddr,
        job_ranks: Vec<usize>,
    ) -> Result<(Self, SocketAddr)> {
        let process = Some(process.clone());
        let mut root = Self { waits_for_latecomers: false, job_ranks, process, ..Self::new(context, secret)? };
        root.deadline = after(context, root.timeouts.timeout);
        listen_on(&mut root.sockets, &best_interface(context, Some(own))?).map(|address| (root, address))
    }

    /// The id of a grow, and its root on the interface that has `own`. `NCCL_COMM_ID` has no part in it.
    pub fn for_grow(context: &Context, process: &Arc<ProcessComms>, own: IpAddr) -> Result<(UniqueId, Self)> {
        let process = Some(process.clone());
        Self::with_fresh_id(context, Some(own)).map(|(id, root)| (id, Self { process, ..root }))
    }

    fn with_fresh_id(context: &Context, own: Option<IpAddr>) -> Result<(UniqueId, Self)> {
        let secret = random(context)?;
        let mut root = Self::new(context, Secret(secret))?;
        let address = listen_on(&mut root.sockets, &best_interface(context, own)?)?;
        Ok((Rendezvous { address, secret, prearranged: false }.id(), root))
    }

    /// Tells the root with this secret why a rank gives up, if the root is in this process.
    pub async fn report_within_process(context: &Context, secret: Secret, diagnosis: &Diagnosis) {
        if let Some(shared) = context.directory().get::<SharedTable>(secret.public_number()) {
            shared.failure.get_or_init(|| diagnosis.clone());
            task::moved().await;
        }
    }

    /// As [`Self::serve`], until the flag is raised. `why_gone` is asked about each rank that has not joined, and a
    /// diagnosis from it fails init at once.
    pub async fn serve_unless(self, abort: &AbortFlag, why_gone: &dyn Fn(usize) -> Option<Diagnosis>) {
        let raised = async {
            while !abort.is_raised() {
                task::pause().await;
            }
        };
        or(self.serve_to_the_end(why_gone), raised).await;
    }

    /// Serves the ranks until init has ended. Failures are theirs to report.
    pub fn serve(self) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(self.serve_to_the_end(|_| None))
    }

    async fn serve_to_the_end(mut self, why_gone: impl Fn(usize) -> Option<Diagnosis>) {
        loop {
            let moved = match self.sockets.progress() {
                Ok(moved) => moved,
                Err(error) => return self.give_up(&error),
            };
            while let Some((socket, event)) = self.sockets.next_event() {
                self.on_event(socket, event);
            }
            if matches!(self.stage, Stage::Gathering) {
                // Only a shrink has news of its ranks, and rank 0 must be there to hear of their failure.
                let known = if self.joined.contains_key(&0) { self.job_ranks.len() } else { 0 };
                let mut missing = (0..known).filter(|rank| !self.joined.contains_key(rank));
                let failure = self.shared.failure.get().cloned().or_else(|| missing.find_map(&why_gone));
                failure.into_iter().for_each(|diagnosis| self.fail(diagnosis));
            }
            if has_come(&self.context, self.deadline) {
                let Some(diagnosis) = self.overdue() else { return };
                self.fail(diagnosis);
                self.deadline = after(&self.context, self.timeouts.grace);
                continue;
            }
            if self.is_over() && self.sockets.is_flushed() {
                return;
            }
            let rested = after(&self.context, REST_TIME * (self.sockets.socket_count() / SOCKETS_PER_REST) as u32);
            rest(moved).await;
            while !has_come(&self.context, rested) {
                task::pause().await;
            }
        }
    }

    fn is_over(&self) -> bool {
        match self.stage {
            Stage::Gathering | Stage::Connecting => false,
            Stage::Done => true,
            Stage::Failed(_) => self.size.is_some_and(|(_, ranks)| self.arrivals >= ranks),
        }
    }

    fn ranks(&self) -> usize {
        self.size.map_or(0, |(_, ranks)| ranks)
    }

    fn give_up(&mut self, error: &ringlab_base::Error) {
        let cause = match self.own_name() {
            Some(own) => format!("{own}, which serves the root, failed: {}", error.cause()),
            None => format!("the process that made the unique id (usually rank 0) failed: {}", error.cause()),
        };
        self.context.log().error(&cause);
        self.fail(self.blaming_self(Reason::Failed, None, cause));
    }

    /// The rank that serves this root. Only the root of a shrink knows that.
    fn own_name(&self) -> Option<RankName> {
        self.job_ranks.first().map(|&job_rank| RankName::new(0, Some(job_rank)))
    }

    fn blaming_self(&self, reason: Reason, other: Option<RankName>, cause: String) -> Diagnosis {
        let diagnosis = Diagnosis::new(reason, &Vec::from_iter(other.into_iter().chain(self.own_name())), cause);
        if self.own_name().is_some() { diagnosis } else { diagnosis.with_root() }
    }

    fn on_event(&mut self, socket: SocketId, event: Result<Message, Close>) {
        match (self.rank_of.get(&socket).copied(), event) {
            (None, Ok(Message::Join { rank, ranks, entry })) if ranks <= RANKS_MAX => {
                self.on_join(socket, rank, ranks, entry)
            }
            (None, _) => {}
            (Some(rank), Ok(Message::Ready)) => self.on_ready(rank),
            (Some(_), Ok(Message::Failed(diagnosis))) => self.fail(diagnosis),
            (Some(rank), _) => {
                let name = self.rank_names()(rank);
                let cause = format!("{name} died during init, or lost its connection to the root");
                self.fail(self.blaming_self(Reason::Disconnected, Some(name), cause));
            }
        }
    }

    /// Names ranks by their numbers in the job too, as far as those are known and tell them apart.
    fn rank_names(&self) -> impl Fn(usize) -> RankName {
        let given: BTreeSet<_> = self.joined.values().filter_map(|joined| joined.entry.job_rank).collect();
        let are_distinct = given.len() == self.joined.len();
        move |rank| {
            let given = self.joined.get(&rank).and_then(|joined| joined.entry.job_rank).filter(|_| are_distinct);
            RankName::new(rank, self.job_ranks.get(rank).copied().or(given))
        }
    }

    fn on_join(&mut self, socket: SocketId, rank: usize, ranks: usize, entry: Result<JoinInfo, Diagnosis>) {
        let is_first = self.size.is_none();
        self.size.get_or_insert((rank, ranks));
        if is_first && matches!(self.stage, Stage::Gathering) {
            self.failures_before = self.process.as_ref().map_or(0, |process| process.failures());
            let graces = if self.process.is_some() { super::LATE_GRACES } else { 0 };
            self.deadline = after(&self.context, self.timeouts.timeout + self.timeouts.grace * graces);
        }
        // A rank that has lost its socket comes again to say so.
        self.arrivals += usize::from(entry.is_ok() || !self.joined.contains_key(&rank) && self.failed.insert(rank));
        match entry.and_then(|entry| self.check_join(rank, ranks, entry)) {
            Ok(entry) => {
                self.joined.insert(rank, JoinedRank { socket, entry, ready: false });
                self.rank_of.insert(socket, rank);
            }
            Err(diagnosis) => {
                self.fail(diagnosis);
                if let Stage::Failed(diagnosis) = &self.stage {
                    self.sockets.send(socket, &Message::Failed(diagnosis.clone()));
                }
                return;
            }
        }
        if self.joined.len() == ranks {
            self.send_peers();
        }
    }

    fn check_join(&self, rank: usize, ranks: usize, entry: JoinInfo) -> Result<JoinInfo, Diagnosis> {
        if let Stage::Failed(diagnosis) = &self.stage {
            return Err(diagnosis.clone());
        }
        let mismatch = |other: usize, cause: &dyn Fn(RankName, RankName) -> String| {
            let (theirs, job_rank) = (self.rank_names()(other), entry.job_rank);
            let ours = RankName::new(rank, job_rank.filter(|&job_rank| job_rank != theirs.job_rank));
            Err(Diagnosis::new(Reason::Mismatch, &[ours, theirs], cause(theirs, ours)))
        };
        if let Some((first, agreed)) = self.size.filter(|&(_, agreed)| agreed != ranks || rank >= agreed) {
            return mismatch(first, &|first, this| {
                format!("ranks disagree about their number: {first} says {agreed}, and {this} says {ranks}")
            });
        }
        if self.joined.contains_key(&rank) {
            return mismatch(rank, &|_, _| format!("two processes claim to be rank {rank}"));
        }
        if let Some((&other, joined)) = self.joined.first_key_value()
            && let Some((theirs, ours)) =
                joined.entry.terms.iter().zip(&entry.terms).find(|(theirs, ours)| theirs != ours)
        {
            return mismatch(other, &|other, this| {
                format!("ranks disagree about a setting: {other} has {theirs}, and {this} has {ours}")
            });
        }
        Ok(entry)
    }

    fn send_peers(&mut self) {
        self.sockets.stop_listening();
        let own = (host_identity(&self.context), self.context.os().environment.process_id());
        let root_rank =
            self.joined.values().position(|joined| (joined.entry.info.host, joined.entry.process_id) == own);
        let name = self.rank_names();
        let info =
            |(&rank, joined): (&usize, &JoinedRank)| PeerInfo { job_rank: name(rank).job_rank, ..joined.entry.info };
        let (infos, salt) = (self.joined.iter().map(info).collect(), self.shared.salt);
        drop(name);
        let table = self.shared.table.get_or_init(|| PeerTable::new(infos));
        let [brief, whole] =
            [None, Some(table.to_vec())].map(|infos| Frame::new(&Message::Peers { infos, salt, root_rank }, None));
        for joined in self.joined.values() {
            let frame = if joined.entry.shared_table == Some(salt) { &brief } else { &whole };
            self.sockets.socket(joined.socket).into_iter().for_each(|socket| socket.send_frame(frame.copy()));
        }
        self.stage = Stage::Connecting;
        // The ranks' own liveness check knows better who is at fault, so it gets time to finish.
        self.deadline = after(&self.context, self.timeouts.timeout + self.timeouts.grace * 4);
    }

    fn on_ready(&mut self, rank: usize) {
        self.joined.entry(rank).and_modify(|joined| joined.ready = true);
        if matches!(self.stage, Stage::Connecting) && self.joined.values().all(|joined| joined.ready) {
            self.broadcast(&Message::Go);
            self.stage = Stage::Done;
        }
    }

    /// Whom to blame now that the deadline has passed, if anybody is still waiting.
    fn overdue(&self) -> Option<Diagnosis> {
        let (reason, what, is_late): (_, _, &dyn Fn(&usize) -> bool) = match self.stage {
            Stage::Gathering => (Reason::Absent, "did not join", &|rank| !self.joined.contains_key(rank)),
            // The ranks' liveness check has found nobody frozen, and those that are not ready may only be waiting.
            Stage::Connecting => (Reason::Stalled, "did not get through init", &|rank| !self.joined[rank].ready),
            Stage::Done | Stage::Failed(_) => return None,
        };
        let name = self.rank_names();
        let late: Vec<_> = (0..self.ranks()).filter(is_late).map(&name).collect();
        let mut names: Vec<_> = late.iter().take(RANKS_NAMED_MAX).map(RankName::to_string).collect();
        names.extend((late.len() > RANKS_NAMED_MAX).then(|| format!("and {} more", late.len() - RANKS_NAMED_MAX)));
        let mut cause = format!("{} {what}, {}", names.join(", "), self.timeouts.exceeded());
        // A rank that never came has not said what its number in the job is.
        let mut present = self.joined.keys().map(|&rank| name(rank)).filter(|_| self.job_ranks.is_empty());
        if let Some(example) = present.find(|name| reason == Reason::Absent && name.is_renumbered()) {
            cause += &format!("; that is a number within the new communicator, which {example} has joined");
        }
        (!late.is_empty()).then(|| match self.timeout_elsewhere() {
            Some(true_cause) => true_cause.explaining(cause),
            None => Diagnosis::new(reason, &late, cause),
        })
    }

    /// A timeout that another communicator of this process has met while the ranks were gathering. Some of those who have not
    /// come were only waiting for the rank that it blames.
    fn timeout_elsewhere(&self) -> Option<Diagnosis> {
        let process = self.process.as_ref().filter(|process| process.failures() != self.failures_before)?;
        process.last_failure().filter(|failure| failure.reason().is_timeout())
    }

    fn fail(&mut self, diagnosis: Diagnosis) {
        if matches!(self.stage, Stage::Gathering | Stage::Connecting) {
            self.broadcast(&Message::Failed(diagnosis.clone()));
            self.stage = Stage::Failed(diagnosis);
            if !self.waits_for_latecomers {
                self.deadline = after(&self.context, self.timeouts.grace);
            }
        }
    }

    fn broadcast(&mut self, message: &Message) {
        let frame = Frame::new(message, None);
        for joined in self.joined.values() {
            self.sockets.socket(joined.socket).into_iter().for_each(|socket| socket.send_frame(frame.copy()));
        }
    }
}
