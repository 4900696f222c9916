//! The root: the meeting place of one communicator's ranks.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};
use std::time::Duration;

use futures_lite::future::or;
use ringlab_base::os::Address;
use ringlab_base::{Context, Reason, Result, task};

use super::{RANKS_MAX, best_interface};
use crate::abort::AbortFlag;
use crate::control::{Credentials, End, Entry, Frame, Hub, LinkId, Message, Verdict};
use crate::deadline::{after, has_come, rest};
use crate::id::{Rendezvous, UniqueId};
use crate::platform::Platform;
use crate::roster::{Card, Name, host_identity};
use crate::secret::{Secret, random};
use crate::settings::Patience;

const RANKS_NAMED_MAX: usize = 16;
/// A look at the sockets costs time for each link. If every message got one, init would take the square of the ranks.
/// So the root rests this long between looks for each full [`LINKS_PER_REST`].
const REST_TIME: Duration = Duration::from_micros(100);
const LINKS_PER_REST: usize = 32;

/// Makes the id of a new communicator, and its root, which this process must then [serve](Root::serve).
///
/// With `NCCL_COMM_ID` every process makes the same id for itself, and there is no root yet: rank 0 serves it in init.
pub fn unique_id(platform: &Platform) -> Result<(UniqueId, Option<Root>)> {
    let context = platform.context();
    let make = || {
        if let Some(rendezvous) = Rendezvous::from_settings(context)? {
            return Ok((rendezvous.id(), None));
        }
        let secret = random(context)?;
        let mut root = Root::new(context, Secret(secret))?;
        let address = root.hub.listen_on(&best_interface(context, None)?)?;
        Ok((Rendezvous { address, secret, prearranged: false }.id(), Some(root)))
    };
    make().inspect_err(|error: &ringlab_base::Error| context.log().error(format_args!("making a unique id: {error}")))
}

/// Where ranks meet. It lives until init has ended on all of them, one way or the other.
pub struct Root {
    context: Context,
    patience: Patience,
    hub: Hub,
    salt: [u8; 16],
    /// The first rank to join, and how many ranks it said that there are.
    size: Option<(usize, usize)>,
    guests: BTreeMap<usize, Guest>,
    rank_of: BTreeMap<LinkId, usize>,
    /// In a shrink, every rank's number in the job.
    job_ranks: Vec<usize>,
    /// How many have joined, counting those who were turned away.
    arrivals: usize,
    stage: Stage,
    deadline: Duration,
    /// Whether to stay after a failure until every rank has come and heard of it.
    waits_for_latecomers: bool,
}

struct Guest {
    link: LinkId,
    entry: Entry,
    ready: bool,
}

enum Stage {
    Gathering,
    Connecting,
    Done,
    Failed(Verdict),
}

impl Root {
    fn new(context: &Context, secret: Secret) -> Result<Self> {
        let patience = Patience::read(context)?;
        Ok(Self {
            context: context.clone(),
            patience,
            hub: Hub::new(context, Credentials::new(context, secret)?),
            salt: random(context)?,
            size: None,
            guests: BTreeMap::new(),
            rank_of: BTreeMap::new(),
            job_ranks: Vec::new(),
            arrivals: 0,
            stage: Stage::Gathering,
            // A short timeout is meant for peers, not for the program between making an id and using it.
            deadline: after(context, patience.timeout.max(ringlab_base::timeout::DEFAULT)),
            waits_for_latecomers: true,
        })
    }

    /// The root that rank 0 serves within its init, which must not be held up by ranks that come late.
    pub(super) fn prearranged(context: &Context, secret: Secret, address: &Address) -> Result<Self> {
        let mut root = Self { waits_for_latecomers: false, ..Self::new(context, secret)? };
        root.hub.listen(address)?;
        Ok(root)
    }

    /// The same for a rank that tells the others where it is, which is on the interface that has this address.
    pub(super) fn beside(
        context: &Context,
        secret: Secret,
        own: IpAddr,
        job_ranks: Vec<usize>,
    ) -> Result<(Self, SocketAddr)> {
        let mut root = Self { waits_for_latecomers: false, job_ranks, ..Self::new(context, secret)? };
        root.deadline = after(context, root.patience.timeout);
        root.hub.listen_on(&best_interface(context, Some(own))?).map(|address| (root, address))
    }

    pub(super) async fn serve_unless(self, abort: &AbortFlag) {
        let raised = async {
            while !abort.is_raised() {
                task::pause().await;
            }
        };
        or(self.serve(), raised).await;
    }

    /// Serves the ranks. Failures are theirs to report.
    pub async fn serve(mut self) {
        loop {
            let moved = match self.hub.pump() {
                Ok(moved) => moved,
                Err(error) => return self.give_up(&error),
            };
            while let Some((link, news)) = self.hub.news() {
                self.on_news(link, news);
            }
            if has_come(&self.context, self.deadline) {
                let Some(verdict) = self.overdue() else { return };
                self.fail(verdict);
                self.deadline = after(&self.context, self.patience.grace);
                continue;
            }
            if self.is_over() && self.hub.is_flushed() {
                return;
            }
            let rested = after(&self.context, REST_TIME * (self.hub.link_count() / LINKS_PER_REST) as u32);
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
            Stage::Failed(_) => self.arrivals >= self.ranks(),
        }
    }

    fn ranks(&self) -> usize {
        self.size.map_or(0, |(_, ranks)| ranks)
    }

    fn give_up(&mut self, error: &ringlab_base::Error) {
        let cause = format!("the process that made the unique id (usually rank 0) failed: {}", error.cause());
        self.context.log().error(&cause);
        self.fail(Verdict::new(Reason::Failed, &[], cause).with_root());
    }

    fn on_news(&mut self, link: LinkId, news: Result<Message, End>) {
        match (self.rank_of.get(&link).copied(), news) {
            (None, Ok(Message::Join { rank, ranks, entry })) if ranks <= RANKS_MAX => {
                self.on_join(link, rank, ranks, entry)
            }
            (None, _) => {}
            (Some(rank), Ok(Message::Ready)) => self.on_ready(rank),
            (Some(_), Ok(Message::Verdict(verdict))) => self.fail(verdict),
            (Some(rank), _) => {
                let name = self.namer()(rank);
                let cause = format!("{name} died during init, or lost its connection to the root");
                self.fail(Verdict::new(Reason::Disconnected, &[name], cause).with_root());
            }
        }
    }

    /// Names ranks by their numbers in the job too, as far as those are known and tell them apart.
    fn namer(&self) -> impl Fn(usize) -> Name {
        let given: BTreeSet<_> = self.guests.values().filter_map(|guest| guest.entry.job_rank).collect();
        let are_distinct = given.len() == self.guests.len();
        move |rank| {
            let given = self.guests.get(&rank).and_then(|guest| guest.entry.job_rank).filter(|_| are_distinct);
            Name::new(rank, self.job_ranks.get(rank).copied().or(given))
        }
    }

    fn on_join(&mut self, link: LinkId, rank: usize, ranks: usize, entry: Result<Entry, Verdict>) {
        if self.size.is_none() {
            self.size = Some((rank, ranks));
            self.deadline = after(&self.context, self.patience.timeout);
        }
        // A rank that has lost its link comes again to say so.
        self.arrivals += usize::from(entry.is_ok() || !self.guests.contains_key(&rank));
        match entry.and_then(|entry| self.vet(rank, ranks, entry)) {
            Ok(entry) => {
                self.guests.insert(rank, Guest { link, entry, ready: false });
                self.rank_of.insert(link, rank);
            }
            Err(verdict) => {
                self.fail(verdict);
                if let Stage::Failed(verdict) = &self.stage {
                    self.hub.send(link, &Message::Verdict(verdict.clone()));
                }
                return;
            }
        }
        if self.guests.len() == ranks {
            self.send_roster();
        }
    }

    fn vet(&self, rank: usize, ranks: usize, entry: Entry) -> Result<Entry, Verdict> {
        if let Stage::Failed(verdict) = &self.stage {
            return Err(verdict.clone());
        }
        let mismatch = |other: usize, cause: &dyn Fn(Name, Name) -> String| {
            let (theirs, job_rank) = (self.namer()(other), entry.job_rank);
            let ours = Name::new(rank, job_rank.filter(|&job_rank| job_rank != theirs.job_rank));
            Err(Verdict::new(Reason::Mismatch, &[ours, theirs], cause(theirs, ours)))
        };
        if let Some((first, agreed)) = self.size.filter(|&(_, agreed)| agreed != ranks || rank >= agreed) {
            return mismatch(first, &|first, this| {
                format!("ranks disagree about their number: {first} says {agreed}, and {this} says {ranks}")
            });
        }
        if self.guests.contains_key(&rank) {
            return mismatch(rank, &|_, _| format!("two processes claim to be rank {rank}"));
        }
        if let Some((&other, guest)) = self.guests.first_key_value()
            && let Some((theirs, ours)) =
                guest.entry.terms.iter().zip(&entry.terms).find(|(theirs, ours)| theirs != ours)
        {
            return mismatch(other, &|other, this| {
                format!("ranks disagree about a setting: {other} has {theirs}, and {this} has {ours}")
            });
        }
        Ok(entry)
    }

    fn send_roster(&mut self) {
        self.hub.stop_listening();
        let own = (host_identity(&self.context), self.context.os().environment.process_id());
        let root_rank = self.guests.values().position(|guest| (guest.entry.card.host, guest.entry.process_id) == own);
        let name = self.namer();
        let card = |(&rank, guest): (&usize, &Guest)| Card { job_rank: name(rank).job_rank, ..guest.entry.card };
        let cards = self.guests.iter().map(card).collect();
        drop(name);
        self.tell_all(&Message::Roster { cards, salt: self.salt, root_rank });
        self.stage = Stage::Connecting;
        // The ranks' own roll call knows better who is at fault, so it gets time to finish.
        self.deadline = after(&self.context, self.patience.timeout + self.patience.grace * 4);
    }

    fn on_ready(&mut self, rank: usize) {
        self.guests.entry(rank).and_modify(|guest| guest.ready = true);
        if matches!(self.stage, Stage::Connecting) && self.guests.values().all(|guest| guest.ready) {
            self.tell_all(&Message::Go);
            self.stage = Stage::Done;
        }
    }

    /// Whom to blame now that the deadline has passed, if anybody is still waiting.
    fn overdue(&self) -> Option<Verdict> {
        let (reason, what, is_late): (_, _, &dyn Fn(&usize) -> bool) = match self.stage {
            Stage::Gathering => (Reason::Absent, "did not join", &|rank| !self.guests.contains_key(rank)),
            // The ranks' roll call has found nobody frozen, and those that are not ready may only be waiting.
            Stage::Connecting => (Reason::Stalled, "did not get through init", &|rank| !self.guests[rank].ready),
            Stage::Done | Stage::Failed(_) => return None,
        };
        let name = self.namer();
        let late: Vec<_> = (0..self.ranks()).filter(is_late).map(&name).collect();
        let mut names: Vec<_> = late.iter().take(RANKS_NAMED_MAX).map(Name::to_string).collect();
        names.extend((late.len() > RANKS_NAMED_MAX).then(|| format!("and {} more", late.len() - RANKS_NAMED_MAX)));
        let mut cause = format!("{} {what}, {}", names.join(", "), self.patience.exceeded());
        // A rank that never came has not said what its number in the job is.
        let mut present = self.guests.keys().map(|&rank| name(rank)).filter(|_| self.job_ranks.is_empty());
        if let Some(example) = present.find(|name| reason == Reason::Absent && name.is_renumbered()) {
            cause += &format!("; that is a number within the new communicator, which {example} has joined");
        }
        (!late.is_empty()).then(|| Verdict::new(reason, &late, cause))
    }

    fn fail(&mut self, verdict: Verdict) {
        if matches!(self.stage, Stage::Gathering | Stage::Connecting) {
            self.tell_all(&Message::Verdict(verdict.clone()));
            self.stage = Stage::Failed(verdict);
            if !self.waits_for_latecomers {
                self.deadline = after(&self.context, self.patience.grace);
            }
        }
    }

    fn tell_all(&mut self, message: &Message) {
        let frame = Frame::new(message, None);
        for guest in self.guests.values() {
            self.hub.link(guest.link).into_iter().for_each(|link| link.send_frame(frame.copy()));
        }
    }
}
