//! Growing a communicator. Its ranks agree on the size and pass the id round, and then init with the ranks that join.

use futures_lite::future::or;
use ringlab_base::{Reason, Result};
use ringlab_control::deadline::{after, rest};
use ringlab_control::{AbortFlag, Diagnosis, RANKS_MAX, Rendezvous, Root, Secret, UniqueId, random};
use serde::{Deserialize, Serialize};

use super::Member;
use super::metadata::Topic;
use crate::BoxFuture;
use crate::errors::invalid;
use crate::seams::Seams;

/// What one rank asks of a grow.
#[derive(Serialize, Deserialize)]
struct GrowInfo {
    ranks: usize,
    /// The id, if the rank has it, with the salt of the pad that hides its secret.
    id: Option<(Rendezvous, [u8; 16])>,
}

impl Member {
    /// Makes the id with which new ranks join in a grow, and its root, which this process must then [serve](Root::serve).
    pub fn grow_id(&self) -> Result<(UniqueId, Root)> {
        let made = Root::for_grow(self.context(), &self.seams.process, self.control.peers.own().address.ip());
        made.map_err(|error| self.report("grow", error))
    }

    /// Refuses to grow a communicator of `ranks` to a size that is not larger, or too large.
    pub fn check_grow(ranks: usize, grown_ranks: usize) -> Result<()> {
        let range = ranks + 1..=RANKS_MAX;
        let why = || {
            format!("a communicator of {ranks} ranks can grow to {} to {RANKS_MAX}, not to {grown_ranks}", ranks + 1)
        };
        range.contains(&grown_ranks).then_some(()).ok_or_else(|| invalid(why()))
    }

    /// Makes a communicator of `ranks` ranks, of which the first are this one's. The others call [`Self::init`] with the id.
    ///
    /// Every rank calls it, and at least one has the id. `seams` and `abort` are the new communicator's.
    pub fn grow<'a>(
        &'a mut self,
        seams: &'a Seams,
        ranks: usize,
        id: Option<UniqueId>,
        abort: AbortFlag,
    ) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            let agreed = self.agree_on_grow(ranks, id, &abort).await;
            // The new ranks may be waiting at the root already.
            let failure = self.control.diagnosis().filter(|_| agreed.is_err()).map(Diagnosis::for_others);
            if let Some((rendezvous, failure)) = id.and_then(|id| id.rendezvous().ok()).zip(failure) {
                Root::report_within_process(seams.context(), Secret(rendezvous.secret), &failure).await;
            }
            let id = agreed.map_err(|error| self.report("grow", error))?;
            let init = Self::init(seams, &id, self.rank(), ranks, abort);
            let mut overdue = Some(after(self.context(), self.timeouts.timeout));
            let serve = async {
                loop {
                    rest(self.control.service_in_wait(&mut overdue)).await;
                }
            };
            or(init, serve).await
        })
    }

    async fn agree_on_grow(&mut self, ranks: usize, id: Option<UniqueId>, abort: &AbortFlag) -> Result<UniqueId> {
        Self::check_grow(self.ranks(), ranks)?;
        let rendezvous = id.map(|id| id.rendezvous()).transpose()?;
        let salt = random(self.context()).map_err(|error| self.control.fail(error))?;
        let own = GrowInfo { ranks, id: rendezvous.map(|it| (self.padded(it, &salt), salt)) };
        let all = self.all_gather_for_child(Topic::Grow, &own, abort).await?;
        let id_of = |rank: usize| all[rank].id.map(|(hidden, salt)| self.padded(hidden, &salt).id());
        let coordinator = (0..all.len()).find(|&rank| all[rank].id.is_some());
        let coordinator = coordinator.ok_or_else(|| invalid("no rank has given the id from ncclCommGetUniqueId"))?;
        let other_size =
            all.iter().position(|info| info.ranks != all[coordinator].ranks).map(|rank| (rank, "the new size"));
        let other_id = (0..all.len()).find(|&rank| id_of(rank).is_some_and(|id| Some(id) != id_of(coordinator)));
        let Some((other, what)) = other_size.or(other_id.map(|rank| (rank, "the id"))) else {
            return Ok(id_of(coordinator).expect("the coordinator has the id"));
        };
        let names = [coordinator, other].map(|rank| self.control.peers.name(rank));
        let cause = format!("{} and {} disagree about {what} of a grow", names[0], names[1]);
        Err(self.control.fail_by(Diagnosis::new(Reason::Mismatch, &names, cause)))
    }

    /// Hides an id's secret from whoever lacks this communicator's, or shows it again.
    fn padded(&self, mut rendezvous: Rendezvous, salt: &[u8]) -> Rendezvous {
        rendezvous.secret.iter_mut().zip(self.control.secret().derive(salt).0).for_each(|(byte, pad)| *byte ^= pad);
        rendezvous
    }
}
