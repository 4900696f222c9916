//! A rank's side of init.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::future::{or, zip};
use ringlab_base::log::{Level, Subsystem};
use ringlab_base::os::Address;
use ringlab_base::{Error, Reason, Result};
use ringlab_control::deadline::rest;
use ringlab_control::{
    AbortFlag, Diagnosis, InitFailure, Joined, RANKS_MAX, RankName, Rendezvous, Root, RootAddress, RootConnection,
    Secret, UniqueId, launched_rank,
};
use ringlab_topo::Topology;

use super::{LocalResources, Member};
use crate::BoxFuture;
use crate::errors::{check_rank, invalid, report};
use crate::seams::{ColocatedRanks, Seams};
use crate::settings::MULTI_RANK_GPU;

/// One rank's init.
pub(super) struct Init<'a> {
    pub(super) seams: &'a Seams,
    pub(super) rendezvous: Rendezvous,
    pub(super) rank: usize,
    pub(super) ranks: usize,
    /// In a shrink, every rank's number in the job.
    pub(super) job_ranks: Option<&'a [usize]>,
    pub(super) abort: AbortFlag,
    pub(super) colocated: Arc<ColocatedRanks>,
}

impl Member {
    /// Joins the communicator that `id` stands for. It succeeds on all ranks or on none.
    pub fn init<'a>(
        seams: &'a Seams,
        id: &UniqueId,
        rank: usize,
        ranks: usize,
        abort: AbortFlag,
    ) -> BoxFuture<'a, Result<Self>> {
        let id = *id;
        Box::pin(async move {
            let rendezvous = Self::check_init(seams, &id, rank, ranks)?;
            let colocated = seams.colocate(Secret(rendezvous.secret).public_number(), rank);
            Init { seams, rendezvous, rank, ranks, job_ranks: None, abort, colocated }.run().await
        })
    }

    /// Refuses what init would refuse before it has talked to anyone.
    pub fn check_init(seams: &Seams, id: &UniqueId, rank: usize, ranks: usize) -> Result<Rendezvous> {
        let checked = match ranks {
            1..=RANKS_MAX => check_rank("rank", rank, ranks).and_then(|()| id.rendezvous()),
            _ => Err(invalid(format_args!("a communicator has from 1 to {RANKS_MAX} ranks, not {ranks}"))),
        };
        checked.map_err(|error| report(seams.context(), rank, "init", error))
    }

    /// Waits until the connections that have been asked for stand, and then CollNet if it is wanted.
    pub(super) fn settle(&mut self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async move {
            let peers = &self.control.peers;
            if let Some(peer) = (!self.context().enabled(&MULTI_RANK_GPU)).then(|| peers.peer_on_own_gpu()).flatten() {
                let (names, setting) = ([peers.name(peer), peers.own_name()], MULTI_RANK_GPU.name());
                let cause = format!("{} and {} are on one GPU, and {setting} is 0", names[0], names[1]);
                return Err(self.control.fail_by(Diagnosis::new(Reason::Mismatch, &names, cause)));
            }
            self.control.set_in_call(true);
            self.drive(&[], None).await?;
            let Some(request) = self.connections.network().coll_net.clone() else { return Ok(()) };
            self.start_coll_net(request).await
        })
    }

    /// Serves the control plane until the communicator fails. At `overdue` it asks whether some rank is frozen.
    pub(super) async fn serve_until_failure(&mut self, overdue: Duration) -> Error {
        let mut overdue = Some(overdue);
        loop {
            let news = self.control.service_in_wait(&mut overdue);
            match self.check() {
                Ok(()) => rest(news).await,
                Err(error) => return error,
            }
        }
    }

    /// Connects to the ring neighbours, and waits until every rank has.
    async fn close_ring(&mut self, root: &mut RootConnection) -> Result<()> {
        let (overdue, deadline) = (root.deadline(0), root.deadline(6));
        let early = or(async { self.settle().await.map(|()| None) }, async { Ok(Some(root.await_go(deadline).await)) });
        let answer = match early.await? {
            Some(answer) => answer,
            None => {
                root.send_ready();
                or(async { Ok(root.await_go(deadline).await) }, async { Err(self.serve_until_failure(overdue).await) })
                    .await?
            }
        };
        self.check()?;
        answer.map_err(|failure| self.control.fail_with(failure.error, failure.diagnosis))
    }
}

impl Init<'_> {
    pub(super) async fn run(self) -> Result<Member> {
        let joined = self.join_and_serve().await;
        joined.inspect(Member::log_init).map_err(|error| report(self.seams.context(), self.rank, "init", error))
    }

    /// Joins. Where the root's address was agreed beforehand, rank 0 serves the root meanwhile.
    async fn join_and_serve(&self) -> Result<Member> {
        let Self { seams, rendezvous, rank, ranks, job_ranks, .. } = *self;
        let (context, secret) = (seams.context(), Secret(rendezvous.secret));
        if rank == 0 {
            context.log().write(Level::Version, Subsystem::Init, concat!("ringlab ", env!("CARGO_PKG_VERSION")));
        }
        let resources = LocalResources::prepare(seams, secret, rendezvous.address.ip(), rank);
        let job_rank = job_ranks.map_or_else(|| launched_rank(context), |all| Some(all[rank]));
        let root = RootAddress {
            address: resources.as_ref().map_or(rendezvous.address, |own| own.endpoint.route_to(rendezvous.address)),
            secret,
            is_prearranged: rendezvous.prearranged,
            own: RankName::new(rank, job_rank),
            ranks,
            root_rank: (job_ranks.is_some() || rendezvous.prearranged)
                .then(|| RankName::new(0, job_ranks.map(|all| all[0]))),
        };
        let is_root = rendezvous.prearranged && rank == 0;
        let own_root = is_root.then(|| Root::prearranged(context, secret, &Address::Tcp(root.address))).transpose()?;
        let serve = async {
            if let Some(own_root) = own_root {
                own_root.serve_unless(&self.abort, &|_| None).await;
            }
        };
        zip(self.join(root, resources, job_rank), serve).await.0.map_err(|failure| {
            if !self.abort.is_raised() {
                seams.process.note_failure(context, &failure.diagnosis);
            }
            failure.error
        })
    }

    async fn join(
        &self,
        root: RootAddress,
        resources: Result<LocalResources>,
        job_rank: Option<usize>,
    ) -> Result<Member, InitFailure> {
        let (seams, own) = (self.seams, root.own);
        Topology::dump_for(seams.context(), own.rank, || seams.topology());
        let gathering = seams.process.note_stall(root.secret.public_number());
        let mut root = RootConnection::open(seams.context(), root, self.abort.clone()).await?;
        let info = resources.as_ref().map(|own| (own.info, own.terms())).map_err(Error::clone);
        let Joined { peers, salt, root_rank, timeouts } = root.join(info, job_rank).await?;
        let mut resources = resources.map_err(|error| InitFailure::own(own, error))?;
        resources.endpoint.derive_secret(&salt);

        let mut member =
            Member::assemble(seams, timeouts, resources, peers, self.abort.clone(), self.colocated.clone());
        // The secret has changed, and with it the communicator's number.
        let _connecting = seams.process.note_stall(member.number());
        drop(gathering);
        member.control.set_root(root_rank);
        let closed = member.close_ring(&mut root).await;
        member.control.set_root(None);
        let Err(error) = closed else { return Ok(member) };
        let failure = match member.control.diagnosis().cloned() {
            Some(diagnosis) => InitFailure { error, diagnosis },
            None => InitFailure::own(own, error),
        };
        zip(root.report(&failure.diagnosis), member.abort()).await;
        Err(failure)
    }
}
