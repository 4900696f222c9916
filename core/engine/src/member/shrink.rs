//! Going on without some ranks, which may be dead.
//!
//! Those ranks do not call, so a shrink cannot be a split. The communicator may have failed, so it can carry no data. But the
//! control plane outlives a failure. The first rank that stays opens a root and sends the others there.

use std::cell::RefCell;

use futures_lite::future::{or, zip};
use ringlab_base::{Error, Reason, Result};
use ringlab_control::deadline::{after, has_come, rest};
use ringlab_control::{AbortFlag, Control, Diagnosis, Rendezvous, Secret, random};
use ringlab_control::{Invitation, LATE_GRACES, PeerMessage, Root};

use super::Member;
use super::init::Init;
use crate::BoxFuture;
use crate::errors::{check_rank, invalid};
use crate::seams::Seams;

impl Member {
    /// Makes a communicator of all ranks but some, in their order. It works after this one has failed, too.
    ///
    /// Every rank that stays calls it, with the same list. `seams` and `abort` are the new communicator's.
    pub fn shrink<'a>(
        &'a mut self,
        seams: &'a Seams,
        excluded: &'a [usize],
        abort: AbortFlag,
    ) -> BoxFuture<'a, Result<Self>> {
        Box::pin(async move {
            // Another rank's stream may need this one to finish its part. A failure is no obstacle to a shrink.
            let _ = self.relay().await;
            let met = self.meet(excluded, &abort).await.map_err(|error| self.report("shrink", error));
            let (Invitation { address, salt, staying }, root) = met?;
            let rendezvous = Rendezvous { address, secret: self.secret_for(&salt).0, prearranged: false };
            let (rank, ranks, is_host) =
                (staying.partition_point(|&other| other < self.rank()), staying.len(), root.is_some());
            let (job_ranks, colocated) = (self.job_ranks(&staying), self.colocated.clone());
            let init =
                Init { seams, rendezvous, rank, ranks, job_ranks: Some(&job_ranks), abort: abort.clone(), colocated };
            let deadline = after(self.context(), self.timeouts.timeout);
            let control = RefCell::new(&mut self.control);
            let why_gone = |new_rank: usize| {
                let is_overdue = has_come(seams.context(), deadline);
                why_missing(&mut control.borrow_mut(), staying[new_rank], is_overdue).map(|it| it.for_others())
            };
            let serve_root = async {
                if let Some(root) = root {
                    root.serve_unless(&abort, &why_gone).await;
                }
            };
            // The invitations may still be on their way out.
            let serve_peers = async {
                let mut overdue = Some(deadline);
                loop {
                    let news = control.borrow_mut().service_in_wait(&mut overdue);
                    rest(news).await;
                }
            };
            let joined = or(async { zip(init.run(), serve_root).await.0 }, serve_peers).await;
            let Err(error) = joined else { return joined };
            if !is_host {
                return Err(self.cause_at_host(staying[0], salt, error).await);
            }
            let failure = Diagnosis::of(self.control.peers.own_name(), &error).for_others();
            staying[1..]
                .iter()
                .for_each(|&peer| self.control.post(peer, PeerMessage::ShrinkFailed(salt, failure.clone())));
            Err(error)
        })
    }

    /// A rank that comes just as the root of a failed shrink ends has only lost its connection. The host then says why.
    async fn cause_at_host(&mut self, host: usize, salt: [u8; 16], error: Error) -> Error {
        let job_rank = self.control.peers.name(host).job_rank;
        let has_lost_root =
            error.blame().is_some_and(|it| it.reason == Reason::Disconnected && it.ranks.contains(&job_rank));
        if !has_lost_root {
            return error;
        }
        let deadline = after(self.context(), self.timeouts.grace);
        loop {
            let news = self.control.service();
            let is_ours = |message: &_| matches!(message, PeerMessage::ShrinkFailed(its, _) if *its == salt);
            match self.control.take(host, &is_ours) {
                Some(PeerMessage::ShrinkFailed(_, failure)) if failure.reason() != Reason::Disconnected => {
                    return self.report("shrink", self.fail_shrink(&failure));
                }
                None if !self.control.has_departed(host) && !has_come(self.context(), deadline) => rest(news).await,
                _ => return error,
            }
        }
    }

    /// The ranks that stay in a shrink, of which `rank` must be one.
    pub fn staying(rank: usize, ranks: usize, excluded: &[usize]) -> Result<Vec<usize>> {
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
            let note = |own: &Self, error: &Error| {
                own.seams.process.note_failure(own.context(), &Diagnosis::of(own.control.peers.own_name(), error))
            };
            let (invitation, root) = self.invite(staying).inspect_err(|error| note(self, error))?;
            return Ok((invitation, Some(root)));
        }
        let invitation = self.await_invitation(&staying, abort).await?;
        if invitation.staying != staying {
            let (theirs, own) = (self.control.peers.name(host), self.control.peers.own_name());
            let cause = format!("{theirs} and {own} disagree about which ranks are excluded");
            return Err(self.fail_shrink(&Diagnosis::new(Reason::Mismatch, &[theirs, own], cause)));
        }
        Ok((invitation, None))
    }

    fn invite(&mut self, staying: Vec<usize>) -> Result<(Invitation, Root)> {
        let (salt, own) = (random(self.context())?, self.control.peers.own().address.ip());
        let (secret, job_ranks) = (self.secret_for(&salt), self.job_ranks(&staying));
        let (root, address) = Root::for_shrink(self.context(), &self.seams.process, secret, own, job_ranks)?;
        let invitation = Invitation { address, salt, staying };
        for &peer in &invitation.staying[1..] {
            self.control.post(peer, PeerMessage::ShrinkInvitation(invitation.clone()));
        }
        Ok((invitation, root))
    }

    async fn await_invitation(&mut self, staying: &[usize], abort: &AbortFlag) -> Result<Invitation> {
        let (host, overdue) = (staying[0], after(self.context(), self.timeouts.timeout));
        let (name, deadline) = (self.control.peers.name(host), overdue + self.timeouts.grace * LATE_GRACES);
        let (mut overdue, had_failed) = (Some(overdue), self.control.diagnosis().is_some());
        self.control.watch(host);
        loop {
            // If a frozen rank holds the host up, the liveness check ends the host's call. It then shrinks, or leaves and says why.
            let news = self.control.service_in_wait(&mut overdue);
            if let Some(invitation) = self.take_invitation(host) {
                return Ok(invitation);
            }
            if let Some(diagnosis) = why_missing(&mut self.control, host, overdue.is_none()) {
                let error = self.fail_shrink(&diagnosis);
                return Err(if diagnosis.blames(name.job_rank) { error.with_peer(host) } else { error });
            }
            if has_come(self.context(), deadline) {
                // The host may have been waiting for a rank that has failed, and that is not excluded.
                let is_live =
                    |diagnosis: &Diagnosis| self.job_ranks(staying).iter().any(|&rank| diagnosis.blames(rank));
                let cause = format!("{name} did not shrink, {}", self.timeouts.exceeded());
                return Err(self.fail_shrink(&match self.control.diagnosis().cloned() {
                    Some(failure) if is_live(&failure) => failure,
                    // An excluded rank may have held the host up too, but only if its timeout is news.
                    Some(failure) if !had_failed && failure.reason().is_timeout() => failure.explaining(cause),
                    _ => Diagnosis::new(Reason::Absent, &[name], cause),
                }));
            }
            abort.check()?;
            rest(news).await;
        }
    }

    /// Gives the error of a shrink. If the program then aborts this communicator, its peers hear that cause.
    fn fail_shrink(&self, diagnosis: &Diagnosis) -> Error {
        self.seams.process.note_failure(self.context(), diagnosis);
        diagnosis.error()
    }

    /// The oldest invitation of a peer to a shrink that has not failed since.
    fn take_invitation(&mut self, host: usize) -> Option<Invitation> {
        use PeerMessage::{ShrinkFailed, ShrinkInvitation};
        while let Some(ShrinkFailed(salt, _)) = self.control.take(host, &|message| matches!(message, ShrinkFailed(..)))
        {
            self.control.take(host, &|message| matches!(message, ShrinkInvitation(stale) if stale.salt == salt));
        }
        match self.control.take(host, &|message| matches!(message, ShrinkInvitation(_)))? {
            ShrinkInvitation(invitation) => Some(invitation),
            _ => None,
        }
    }

    fn job_ranks(&self, ranks: &[usize]) -> Vec<usize> {
        ranks.iter().map(|&rank| self.control.peers.name(rank).job_rank).collect()
    }

    fn secret_for(&self, salt: &[u8; 16]) -> Secret {
        self.control.secret().derive(salt)
    }
}

/// Why a rank that should stay will not come, if that is known. A rank that has been found frozen is given no graces beyond the
/// timeout, as others may be using theirs to wait for this one.
fn why_missing(control: &mut Control, peer: usize, is_overdue: bool) -> Option<Diagnosis> {
    control.diagnose_departure_after_failure(peer).or_else(|| control.timeout_of(peer).filter(|_| is_overdue))
}
