//! Going on without some ranks, which may be dead.
//!
//! They do not call, so this cannot be a split, and the communicator may have failed, so it can carry no data. But the
//! control plane outlives a failure. The first rank that stays opens a root and sends the others there.

use std::net::SocketAddr;

use futures_lite::future::{or, zip};
use ringlab_base::{Error, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::Root;
use crate::abort::AbortFlag;
use crate::connections::Channel;
use crate::control::Offer;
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
        let join = async { zip(Self::init(platform, &id, rank, staying.len(), abort.clone()), serve).await.0 };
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
        let invitation = self.await_invitation(host, abort).await?;
        if invitation.staying != staying {
            let (theirs, own) = (self.control.roster.name(host), self.control.roster.name(self.rank()));
            let cause = format!("{theirs} and {own} disagree about which ranks are excluded");
            return Err(Error::new(ErrorKind::InvalidUsage, cause).with_peer(host));
        }
        Ok((invitation, None))
    }

    fn invite(&mut self, staying: Vec<usize>) -> Result<(Invitation, Root)> {
        let (salt, own) = (random(self.context())?, self.control.roster.own().address.ip());
        let (root, address) = Root::beside(self.context(), self.secret_for(&salt), own)?;
        let invitation = Invitation { address, salt, staying };
        let bytes = postcard::to_allocvec(&invitation).expect("an invitation can be written");
        for &guest in &invitation.staying[1..] {
            self.control.offer(guest, Channel::Shrink, Offer::Handle(bytes.clone()));
        }
        Ok((invitation, root))
    }

    async fn await_invitation(&mut self, host: usize, abort: &AbortFlag) -> Result<Invitation> {
        let (deadline, name) = (after(self.context(), self.patience.timeout), self.control.roster.name(host));
        let blame =
            |kind, what: &dyn std::fmt::Display| Error::new(kind, format_args!("{name} {what}")).with_peer(host);
        self.control.watch(host);
        loop {
            let news = self.control.service();
            if let Some(Offer::Handle(bytes)) = self.control.take_offer(host, Channel::Shrink) {
                return postcard::from_bytes(&bytes)
                    .map_err(|_| blame(ErrorKind::Remote, &"sent a damaged invitation"));
            }
            if let Some(how) = self.control.departure_of(host) {
                return Err(blame(ErrorKind::Remote, &how));
            }
            if has_come(self.context(), deadline) {
                return Err(blame(ErrorKind::Timeout, &format_args!("did not shrink, {}", self.patience.exceeded())));
            }
            abort.check()?;
            rest(news).await;
        }
    }

    fn secret_for(&self, salt: &[u8; 16]) -> Secret {
        self.control.secret().derive(salt)
    }
}
