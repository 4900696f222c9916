//! Splitting a communicator. The parent does the root's job: it carries the cards, and relays any failure.

use futures_lite::future::or;
use ringlab_base::{Error, Reason, Result};
use serde::{Deserialize, Serialize};

use super::Kit;
use crate::abort::AbortFlag;
use crate::control::Verdict;
use crate::deadline::{after, has_come, rest};
use crate::member::Member;
use crate::operation::Operation;
use crate::roster::{Card, Roster};

/// Room for the longest encoding of a [`Wish`].
const WISH_BYTES: usize = 96;
/// A wish travels as data, which nothing else checks, and a wrong address would send a rank astray. So it is signed.
const SIGNED_BYTES: usize = WISH_BYTES + blake3::OUT_LEN;
/// A roll call has given its last verdict before this many graces have passed.
const ROLL_CALL_GRACES: u32 = 4;

/// What one rank asks of a split.
#[derive(Serialize, Deserialize)]
struct Wish {
    color: u32,
    key: i32,
    card: Card,
}

impl Member {
    /// Makes one communicator for each colour, whose ranks are ordered by key and then by their rank here.
    ///
    /// Every rank calls it; one with no colour gets no communicator. `abort` is the new communicator's flag. A split
    /// succeeds on all ranks or on none, and its failure is also this communicator's.
    pub async fn split(&mut self, color: Option<u32>, key: i32, abort: AbortFlag) -> Result<Option<Self>> {
        let split = Box::pin(self.split_unreported(color, key, abort)).await;
        split.inspect(|child| child.iter().for_each(Self::announce)).map_err(|error| self.report("split", error))
    }

    async fn split_unreported(&mut self, color: Option<u32>, key: i32, abort: AbortFlag) -> Result<Option<Self>> {
        self.check()?;
        self.splits += 1;
        let kit = color.map(|color| self.prepare_child(color)).transpose().map_err(|error| self.control.fail(error))?;
        let wish = kit.as_ref().zip(color).map(|(kit, color)| Wish { color, key, card: kit.card });
        let wishes = self.exchange(&wish, &abort).await?;
        let Some((kit, color)) = kit.zip(color) else {
            return self.run_unreported(&[Operation::barrier()]).await.map(|()| None);
        };

        let mut child = Self::assemble(&self.platform, self.patience, kit, self.roster_of(color, wishes), abort);
        match self.close_ring_of(&mut child).await {
            Ok(()) => Ok(Some(child)),
            Err(error) => {
                self.control.end_call();
                // Whichever of the two failed first, the other must end with the same cause.
                child
                    .control
                    .verdict()
                    .into_iter()
                    .for_each(|verdict| drop(self.control.conclude(verdict.for_others())));
                child.abort().await;
                Err(error)
            }
        }
    }

    fn prepare_child(&self, color: u32) -> Result<Kit> {
        let salt = [&self.splits.to_le_bytes()[..], &color.to_le_bytes()].concat();
        let (secret, own) = (self.control.secret().derive(&salt), self.control.roster.own());
        Kit::prepare(&self.platform, secret, own.address.ip(), own.job_rank)
    }

    /// Every rank's wish, in rank order.
    async fn exchange(&mut self, wish: &Option<Wish>, child_abort: &AbortFlag) -> Result<Vec<Option<Wish>>> {
        let (mut own, mut all) = ([0; SIGNED_BYTES], vec![0; SIGNED_BYTES * self.ranks()]);
        let (secret, (body, proof)) = (self.control.secret(), own.split_at_mut(WISH_BYTES));
        postcard::to_slice(wish, body).expect("a wish fits its room");
        proof.copy_from_slice(secret.prove("split", body).as_bytes());
        let (parent_abort, operations) = (self.abort.clone(), [Operation::split_exchange(&own, &mut all)]);
        // To give up on the child in the middle of this is to give up on one of the parent's collectives.
        let relay = std::future::poll_fn(|_| {
            if child_abort.is_raised() {
                parent_abort.raise();
            }
            std::task::Poll::Pending
        });
        or(relay, self.run_unreported(&operations)).await?;
        let read = |(rank, signed): (usize, &[u8])| {
            let (body, proof) = signed.split_at(WISH_BYTES);
            postcard::from_bytes(body).ok().filter(|_| secret.prove("split", body) == *proof).ok_or(rank)
        };
        let wishes = all.chunks(SIGNED_BYTES).enumerate().map(read).collect::<Result<_, _>>();
        wishes.map_err(|rank| self.damaged(rank, "asked of the split"))
    }

    /// Fails the communicator because a rank's signed part of an all-gather has not come through whole.
    pub(crate) fn damaged(&mut self, rank: usize, what: &str) -> Error {
        let (name, own) = (self.control.roster.name(rank), self.control.roster.own_name());
        let cause = format!("what {name} {what} was damaged on the way to {own}");
        // It may have passed through any rank.
        let route: Vec<_> = (rank..self.ranks()).chain(0..rank).map(|rank| self.control.roster.name(rank)).collect();
        self.control.conclude(Verdict::new(Reason::Disconnected, &route, cause))
    }

    fn roster_of(&self, color: u32, wishes: Vec<Option<Wish>>) -> Roster {
        let numbered = wishes.into_iter().enumerate().filter_map(|(rank, wish)| Some((rank, wish?)));
        let mut members: Vec<_> = numbered.filter(|(_, wish)| wish.color == color).collect();
        members.sort_by_key(|(rank, wish)| (wish.key, *rank));
        let rank = members.iter().position(|(rank, _)| *rank == self.rank()).expect("a rank's own wish never travels");
        self.control.roster.child(rank, members.into_iter().map(|(_, wish)| wish.card).collect())
    }

    async fn close_ring_of(&mut self, child: &mut Self) -> Result<()> {
        // A rank that is still in the exchange does not serve its child yet, and would look frozen there. So the child
        // waits longer, and it is the parent that holds the roll call.
        child.control.set_timeout(self.patience.timeout + self.patience.grace * ROLL_CALL_GRACES);
        or(child.settle(), async { Err(self.watch_over_child().await) }).await?;
        child.control.set_timeout(self.patience.timeout);
        // A rank that is through may fail its child at once, and that must not undo the split on one that is not.
        let serve = async {
            loop {
                let news = child.control.service();
                if child.abort.is_raised() {
                    child.check()?;
                }
                rest(news).await;
            }
        };
        self.control.end_call();
        or(self.run_unreported(&[Operation::barrier()]), serve).await
    }

    /// Serves the control plane, as a rank that is inside the split, until this communicator fails.
    async fn watch_over_child(&mut self) -> Error {
        let mut deadline = Some(after(self.context(), self.patience.timeout));
        self.control.begin_call();
        loop {
            if deadline.take_if(|deadline| has_come(self.context(), *deadline)).is_some() {
                self.control.start_roll_call();
            }
            let news = self.control.service();
            match self.check() {
                Ok(()) => rest(news).await,
                Err(error) => return error,
            }
        }
    }
}
