//! A rank's side of init.

use futures_lite::future::{or, zip};
use ringlab_base::Result;
use ringlab_base::log::{Level, Subsystem};
use ringlab_base::os::Address;
use ringlab_topo::Topology;

use super::uplink::{Meeting, Setback, Uplink};
use super::{Kit, RANKS_MAX, Root};
use crate::abort::AbortFlag;
use crate::control::{Entry, Message};
use crate::id::{Rendezvous, UniqueId};
use crate::job::{check_rank, invalid};
use crate::member::{Member, report};
use crate::platform::Platform;
use crate::roster::{Name, Roster, launched_rank};
use crate::secret::Secret;

impl Member {
    /// Joins the communicator that `id` stands for. It succeeds on all ranks or on none.
    pub async fn init(platform: &Platform, id: &UniqueId, rank: usize, ranks: usize, abort: AbortFlag) -> Result<Self> {
        Self::join_as(platform, id, rank, ranks, None, abort).await
    }

    /// As [`Self::init`]. In a shrink, `job_ranks` has every rank's number in the job.
    pub(super) async fn join_as(
        platform: &Platform,
        id: &UniqueId,
        rank: usize,
        ranks: usize,
        job_ranks: Option<&[usize]>,
        abort: AbortFlag,
    ) -> Result<Self> {
        let joined = Box::pin(init(platform, id, rank, ranks, job_ranks, abort)).await;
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

async fn init(
    platform: &Platform,
    id: &UniqueId,
    rank: usize,
    ranks: usize,
    job_ranks: Option<&[usize]>,
    abort: AbortFlag,
) -> Result<Member> {
    let (context, rendezvous) = (platform.context(), Member::check_init(id, rank, ranks)?);
    if rank == 0 {
        context.log().write(Level::Version, Subsystem::Init, concat!("ringlab ", env!("CARGO_PKG_VERSION")));
    }
    let secret = Secret(rendezvous.secret);
    let _waiting = platform.siblings().note_stall(secret.public_number());
    let kit = Kit::prepare(platform, secret, rendezvous.address.ip(), rank);
    let job_rank = job_ranks.map_or_else(|| launched_rank(context), |all| Some(all[rank]));
    let meeting = Meeting {
        address: kit.as_ref().map_or(rendezvous.address, |kit| kit.interface.route_to(rendezvous.address)),
        secret,
        is_prearranged: rendezvous.prearranged,
        own: Name::new(rank, job_rank),
        ranks,
        root: job_ranks.map(|all| Name::new(0, Some(all[0]))).or(rendezvous.prearranged.then(|| Name::new(0, None))),
    };
    let is_root = rendezvous.prearranged && rank == 0;
    let root = is_root.then(|| Root::prearranged(context, secret, &Address::Tcp(meeting.address))).transpose()?;
    let serve = async {
        if let Some(root) = root {
            root.serve_unless(&abort).await;
        }
    };
    let joined = zip(join(platform, meeting, kit, job_rank, abort.clone()), serve).await.0;
    joined.map_err(|setback| {
        if !abort.is_raised() {
            platform.siblings().note_failure(&setback.verdict);
        }
        setback.error
    })
}

async fn join(
    platform: &Platform,
    meeting: Meeting,
    kit: Result<Kit>,
    job_rank: Option<usize>,
    abort: AbortFlag,
) -> Result<Member, Setback> {
    let (context, Meeting { own, ranks, .. }) = (platform.context(), meeting);
    Topology::dump_for(context, own.rank, || platform.topology());
    let mut uplink = match Uplink::new(context, meeting, abort.clone()) {
        Ok(uplink) => uplink,
        Err(error) => {
            let setback = Setback::own(own, error);
            Uplink::report_afresh(context, meeting, &setback.verdict).await;
            return Err(setback);
        }
    };
    let kit = kit.map_err(|error| Setback::own(own, error));
    let process_id = context.os().environment.process_id();
    let entry = kit.as_ref().map(|kit| Entry { card: kit.card, process_id, terms: kit.terms(), job_rank });
    let entry = entry.map_err(|setback| setback.verdict.clone());
    // A rank that has failed already only comes to spare the others a long wait.
    let span = if kit.is_ok() { uplink.patience.retry_time(context) } else { uplink.patience.grace * 2 };
    let reached = uplink.reach(span).await;
    uplink.send(&Message::Join { rank: own.rank, ranks, entry });
    let met = async {
        let kit = kit?;
        reached?;
        match uplink.next(uplink.deadline(2)).await? {
            Message::Roster { cards, salt, root_rank } if cards.len() == ranks => Ok((kit, cards, salt, root_rank)),
            other => Err(uplink.unexpected(other)),
        }
    };
    let (mut kit, cards, salt, root_rank) = match met.await {
        Ok(met) => met,
        Err(setback) => {
            uplink.give_up(&setback.verdict).await;
            return Err(setback);
        }
    };
    kit.hub.credentials.derive(&salt);
    let (roster, root_rank) = (Roster::new(own.rank, cards), root_rank.filter(|&root| root < ranks));
    uplink.learn_names(roster.own_name(), root_rank.map(|root| roster.name(root)));

    let mut member = Member::assemble(platform, uplink.patience, kit, roster, abort);
    member.control.set_root(root_rank);
    let closed = close_ring(&mut member, &mut uplink).await;
    member.control.set_root(None);
    let Err(error) = closed else { return Ok(member) };
    let setback = match member.control.verdict().cloned() {
        Some(verdict) => Setback { error, verdict },
        None => Setback::own(own, error),
    };
    zip(uplink.say_last(&setback.verdict), member.abort()).await;
    Err(setback)
}

/// Connects to the ring neighbours, and waits until everyone has.
async fn close_ring(member: &mut Member, uplink: &mut Uplink) -> Result<()> {
    let (overdue, deadline) = (uplink.deadline(0), uplink.deadline(6));
    let early = or(async { member.settle().await.map(|()| None) }, async { Ok(Some(uplink.next(deadline).await)) });
    let news = match early.await? {
        Some(news) => news,
        None => {
            uplink.send(&Message::Ready);
            or(async { Ok(uplink.next(deadline).await) }, async { Err(member.stand_by(overdue).await) }).await?
        }
    };
    member.check()?;
    let setback = match news {
        Ok(Message::Go) => return Ok(()),
        Ok(other) => uplink.unexpected(other),
        Err(setback) => setback,
    };
    Err(member.control.fail_with(setback.error, setback.verdict))
}
