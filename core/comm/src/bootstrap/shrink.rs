//! Going on without some ranks, which may be dead.
//!
//! They do not call, so this cannot be a split, and the communicator may have failed, so it can carry no data. But the
//! control plane outlives a failure. The first rank that stays opens a root and sends the others there.

use std::net::SocketAddr;

use futures_lite::future::{or, zip};
use ringlab_base::{Reason, Result};
use serde::{Deserialize, Serialize};

use super::Root;
use crate::abort::AbortFlag;
use crate::connections::Channel;
use crate::control::{Offer, Verdict};
use crate::deadline::{after, has_come, rest};
use crate::id::Rendezvous;
use crate::job::{check_rank, invalid};
use crate::member::Member;
use crate::platform::Platform;
use crate::secret::{Secret, random};

#[derive(Serialize, Deserialize)]
struct Invitation {
    address: SocketAddr,
    /// The new secret follows from this and the old, and so never travels.
    salt: [u8; 16],
    staying: Vec<usize>,
}

impl Member {
    /// Makes a communicator of all ranks but some, in their order. It works after this one has failed, too.
    ///
    /// Every rank that stays calls it, with the same list. `platform` and `abort` are the new communicator's.
    pub async fn shrink(&mut self, platform: &Platform, excluded: &[usize], abort: AbortFlag) -> Result<Self> {
        let met = self.meet(excluded, &abort).await.map_err(|error| self.report("shrink", error));
        let (Invitation { address, salt, staying }, root) = met?;
        let id = Rendezvous { address, secret: self.secret_for(&salt).0, prearranged: false }.id();
        let rank = staying.partition_point(|&other| other < self.rank());
        let serve = async {
            if let Some(root) = root {
                root.serve_unless(&abort).await;
            }
        };
        let job_ranks = self.job_ranks(&staying);
        let join = Self::join_as(platform, &id, rank, staying.len(), Some(&job_ranks), abort.clone());
        let join = async { zip(join, serve).await.0 };
        // The invitations may still be on their way out.
        or(join, async {
            loop {
                rest(self.control.service()).await;
            }
        })
        .await
    }

    /// The ranks that stay, of which this must be one.
    pub(crate) fn staying(rank: usize, ranks: usize, excluded: &[usize]) -> Result<Vec<usize>> {
        let mut stays = vec![true; ranks];
        for &other in excluded {
            check_rank("excluded rank", other, ranks)?;
            stays[other] = false;
        }
        let staying = stays[rank].then(|| (0..ranks).filter(|&other| stays[other]).collect());
        staying.ok_or_else(|| invalid("a rank that calls cannot exclude itself"))
    }

    async fn meet(&mut self, excluded: &[usize], abort: &AbortFlag) -> Result<(Invitation, Option<Root>)> {
        let staying = Self::staying(self.rank(), self.ranks(), excluded)?;
        let host = staying[0];
        if host == self.rank() {
            return self.invite(staying).map(|(invitation, root)| (invitation, Some(root)));
        }
        let invitation = self.await_invitation(&staying, abort).await?;
        if invitation.staying != staying {
            let (theirs, own) = (self.control.roster.name(host), self.control.roster.own_name());
            let cause = format!("{theirs} and {own} disagree about which ranks are excluded");
            return Err(Verdict::new(Reason::Mismatch, &[theirs, own], cause).error());
        }
        Ok((invitation, None))
    }

    fn invite(&mut self, staying: Vec<usize>) -> Result<(Invitation, Root)> {
        let (salt, own) = (random(self.context())?, self.control.roster.own().address.ip());
        let (root, address) = Root::beside(self.context(), self.secret_for(&salt), own, self.job_ranks(&staying))?;
        let invitation = Invitation { address, salt, staying };
        let bytes = postcard::to_allocvec(&invitation).expect("an invitation can be written");
        for &guest in &invitation.staying[1..] {
            self.control.offer(guest, Channel::Shrink, Offer::Handle(bytes.clone()));
        }
        Ok((invitation, root))
    }

    async fn await_invitation(&mut self, staying: &[usize], abort: &AbortFlag) -> Result<Invitation> {
        let (host, deadline) = (staying[0], after(self.context(), self.patience.timeout));
        let (name, own) = (self.control.roster.name(host), self.control.roster.own_name());
        self.control.watch(host);
        loop {
            let news = self.control.service();
            if let Some(Offer::Handle(bytes)) = self.control.take_offer(host, Channel::Shrink) {
                let cause = format!("{name} sent a damaged invitation to {own}");
                return postcard::from_bytes(&bytes)
                    .map_err(|_| Verdict::new(Reason::Disconnected, &[name, own], cause).error());
            }
            if let Some(verdict) = self.control.verdict_on_departure(host) {
                return Err(verdict.error());
            }
            if has_come(self.context(), deadline) {
                // The host may have been waiting for a rank that has failed, and that is not excluded.
                let is_live = |verdict: &&Verdict| self.job_ranks(staying).iter().any(|&rank| verdict.blames(rank));
                let cause = format!("{name} did not shrink, {}", self.patience.exceeded());
                let absent = Verdict::new(Reason::Absent, &[name], cause);
                return Err(self.control.verdict().filter(is_live).unwrap_or(&absent).error());
            }
            abort.check()?;
            rest(news).await;
        }
    }

    fn job_ranks(&self, ranks: &[usize]) -> Vec<usize> {
        ranks.iter().map(|&rank| self.control.roster.name(rank).job_rank).collect()
    }

    fn secret_for(&self, salt: &[u8; 16]) -> Secret {
        self.control.secret().derive(salt)
    }
}
