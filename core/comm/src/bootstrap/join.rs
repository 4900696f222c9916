//! A rank's side of init.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use futures_lite::future::{or, zip};
use ringlab_base::log::{Level, Subsystem};
use ringlab_base::os::Address;
use ringlab_base::{Context, Error, ErrorKind, Result, task};

use super::{Kit, RANKS_MAX, Root};
use crate::abort::AbortFlag;
use crate::control::{Credentials, End, Entry, Hub, LinkId, Message, REDIAL_TIME, Verdict};
use crate::deadline::{after, has_come, rest};
use crate::id::{Rendezvous, UniqueId};
use crate::job::{check_rank, invalid};
use crate::member::{Member, report};
use crate::platform::Platform;
use crate::roster::Roster;
use crate::secret::Secret;
use crate::settings::{Patience, SECRET};

impl Member {
    /// Joins the communicator that `id` stands for. It succeeds on all ranks or on none.
    pub async fn init(platform: &Platform, id: &UniqueId, rank: usize, ranks: usize, abort: AbortFlag) -> Result<Self> {
        let joined = Box::pin(init(platform, id, rank, ranks, abort)).await;
        joined.inspect(Self::announce).map_err(|error| report(platform.context(), rank, "init", error))
    }

    /// Refuses what init would refuse before it has talked to anyone.
    pub(crate) fn check_init(id: &UniqueId, rank: usize, ranks: usize) -> Result<Rendezvous> {
        if !(1..=RANKS_MAX).contains(&ranks) {
            return Err(invalid(format_args!("a communicator has from 1 to {RANKS_MAX} ranks, not {ranks}")));
        }
        check_rank("rank", rank, ranks)?;
        id.rendezvous()
    }
}

async fn init(platform: &Platform, id: &UniqueId, rank: usize, ranks: usize, abort: AbortFlag) -> Result<Member> {
    let (context, rendezvous) = (platform.context(), Member::check_init(id, rank, ranks)?);
    if rank == 0 {
        context.log().write(Level::Version, Subsystem::Init, concat!("ringlab ", env!("CARGO_PKG_VERSION")));
    }
    let kit = Kit::prepare(platform, Secret(rendezvous.secret), rendezvous.address.ip(), rank);
    let address = kit.as_ref().map_or(rendezvous.address, |kit| kit.interface.route_to(rendezvous.address));
    let mut uplink = Uplink::new(context, &rendezvous, address, abort)?;
    if !(rendezvous.prearranged && rank == 0) {
        return join(platform, &mut uplink, kit, rank, ranks).await;
    }
    let root = Root::prearranged(context, Secret(rendezvous.secret), &Address::Tcp(address))?;
    let abort = uplink.abort.clone();
    zip(async move { join(platform, &mut uplink, kit, rank, ranks).await }, root.serve_unless(&abort)).await.0
}

async fn join(platform: &Platform, uplink: &mut Uplink, kit: Result<Kit>, rank: usize, ranks: usize) -> Result<Member> {
    let own_failure = |error: &Error| Verdict::of_own_failure(rank, format_args!("rank {rank}"), error);
    let process_id = uplink.context.os().environment.process_id();
    let entry = kit.as_ref().map(|kit| Entry { card: kit.card, process_id, terms: kit.terms() }).map_err(own_failure);
    // A rank that has failed already only comes to spare the others a long wait.
    let span = if kit.is_ok() { uplink.patience.timeout } else { uplink.patience.grace * 2 };
    let reached = uplink.reach(span).await;
    uplink.send(&Message::Join { rank, ranks, entry });
    let met = async {
        let kit = kit?;
        reached?;
        match uplink.next(uplink.deadline(2)).await? {
            Message::Roster { cards, salt, root_rank } if cards.len() == ranks => Ok((kit, cards, salt, root_rank)),
            other => Err(uplink.unexpected(other).error()),
        }
    };
    let (mut kit, cards, salt, root_rank) = match met.await {
        Ok(met) => met,
        Err(error) => {
            uplink.say_last(own_failure(&error)).await;
            return Err(error);
        }
    };
    kit.hub.credentials.derive(&salt);
    uplink.root_rank = root_rank;

    let mut member = Member::assemble(platform, uplink.patience, kit, Roster { rank, cards }, uplink.abort.clone());
    member.control.set_root(root_rank);
    let closed = close_ring(&mut member, uplink).await;
    member.control.set_root(None);
    let Err(error) = closed else { return Ok(member) };
    let verdict = member.control.verdict().cloned().unwrap_or_else(|| own_failure(&error));
    zip(uplink.say_last(verdict), member.abort()).await;
    Err(error)
}

/// Connects to the ring neighbours, and waits until everyone has.
async fn close_ring(member: &mut Member, uplink: &mut Uplink) -> Result<()> {
    let deadline = uplink.deadline(6);
    let early = or(async { member.settle().await.map(|()| None) }, async { Ok(Some(uplink.next(deadline).await)) });
    let news = match early.await? {
        Some(news) => news,
        None => {
            uplink.send(&Message::Ready);
            or(async { Ok(uplink.next(deadline).await) }, async { Err(member.stand_by().await) }).await?
        }
    };
    member.check()?;
    match news {
        Ok(Message::Go) => Ok(()),
        Ok(other) => Err(member.control.conclude(uplink.unexpected(other))),
        Err(error) if error.kind() == ErrorKind::Remote => Err(member.control.conclude(Verdict::repeating(&error))),
        Err(error) => Err(member.control.fail(error)),
    }
}

/// A rank's link to the root.
struct Uplink {
    context: Context,
    patience: Patience,
    abort: AbortFlag,
    hub: Hub,
    link: Option<LinkId>,
    address: SocketAddr,
    prearranged: bool,
    root_rank: Option<usize>,
}

impl Uplink {
    fn new(context: &Context, rendezvous: &Rendezvous, address: SocketAddr, abort: AbortFlag) -> Result<Self> {
        Ok(Self {
            context: context.clone(),
            patience: Patience::read(context)?,
            abort,
            hub: Hub::new(context, Credentials::new(context, Secret(rendezvous.secret))?),
            link: None,
            address,
            prearranged: rendezvous.prearranged,
            root_rank: rendezvous.prearranged.then_some(0),
        })
    }

    /// Connects, and waits for the root's proof. A prearranged root may not be there yet, and is tried again.
    async fn reach(&mut self, span: Duration) -> Result<()> {
        let (deadline, mut dial_time) = (after(&self.context, span), Duration::ZERO);
        loop {
            self.abort.check()?;
            let mut end = None;
            if self.link.is_none() && has_come(&self.context, dial_time) {
                // The pause grows with the wait, so that a thousand early ranks do not besiege the host.
                let waited = self.context.os().clock.now() + span - deadline;
                dial_time = after(&self.context, (waited / 8).clamp(REDIAL_TIME, self.patience.grace / 2));
                match self.hub.dial(&Address::Tcp(self.address)) {
                    Ok(link) => self.link = link,
                    Err(refusal) => end = Some(refusal),
                }
            }
            let moved = self.hub.pump()?;
            match end.or(self.hub.news().and_then(|(_, news)| news.err())) {
                Some(End::Closed(_)) if self.prearranged => self.link = None,
                Some(end) => return Err(self.ended(end)),
                None if self.link.and_then(|link| self.hub.link(link)).is_some_and(|link| link.is_trusted()) => {
                    return Ok(());
                }
                None => {}
            }
            if has_come(&self.context, deadline) {
                return Err(self.silent());
            }
            if self.link.is_none() {
                self.context.os().clock.wake_at(dial_time);
            }
            rest(moved).await;
        }
    }

    /// The root names a late rank after the timeout. A rank waits some graces longer, and only then blames the root.
    fn deadline(&self, graces: u32) -> Duration {
        after(&self.context, self.patience.timeout + self.patience.grace * graces)
    }

    async fn next(&mut self, deadline: Duration) -> Result<Message> {
        loop {
            self.abort.check()?;
            let moved = self.hub.pump()?;
            if let Some((_, news)) = self.hub.news() {
                return news.map_err(|end| self.ended(end));
            }
            if has_come(&self.context, deadline) {
                return Err(self.silent());
            }
            rest(moved).await;
        }
    }

    fn send(&mut self, message: &Message) {
        self.link.into_iter().for_each(|link| self.hub.send(link, message));
    }

    /// Tells the root why this rank gives up, and gives that a moment to leave.
    async fn say_last(&mut self, verdict: Verdict) {
        self.send(&Message::Verdict(verdict));
        let deadline = after(&self.context, self.patience.grace);
        while self.hub.pump().is_ok() && !self.hub.is_flushed() && !has_come(&self.context, deadline) {
            task::pause().await;
        }
    }

    /// What it means that the root sent something other than what was due.
    fn unexpected(&self, message: Message) -> Verdict {
        match message {
            Message::Verdict(verdict) => verdict,
            _ => Verdict::repeating(&self.ended(End::Garbled)),
        }
    }

    fn ended(&self, end: End) -> Error {
        match end {
            End::Closed(how) => {
                self.blame(ErrorKind::Remote, format_args!("is gone, or has served this id already: {how}"))
            }
            End::Stranger => self.blame(
                ErrorKind::InvalidUsage,
                format_args!("does not hold this job's secret; is {} the same on all ranks?", SECRET.name()),
            ),
            End::Garbled => self.blame(ErrorKind::Remote, "sent a message that makes no sense"),
            End::Broken(error) => Error::system(format_args!("talking to the root at {}", self.address), error),
        }
    }

    fn silent(&self) -> Error {
        self.blame(ErrorKind::Remote, format_args!("does not answer, {}", self.patience.exceeded()))
    }

    fn blame(&self, kind: ErrorKind, what: impl Display) -> Error {
        let address = self.address;
        match self.root_rank {
            Some(rank) => Error::new(kind, format_args!("rank {rank}, the root at {address}, {what}")).with_peer(rank),
            None => Error::new(
                kind,
                format_args!("the process that made the unique id (usually rank 0), at {address}, {what}"),
            ),
        }
    }
}
