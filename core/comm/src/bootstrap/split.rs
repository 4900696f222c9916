//! Splitting a communicator. The parent does the root's job: it carries the cards, and relays any failure.

use futures_lite::future::or;
use ringlab_base::{ErrorKind, Result};
use serde::{Deserialize, Serialize};

use super::Kit;
use crate::abort::AbortFlag;
use crate::control::Verdict;
use crate::deadline::rest;
use crate::member::Member;
use crate::operation::Operation;
use crate::roster::{Card, Roster};

/// Room for the longest encoding of a [`Wish`].
const WISH_BYTES: usize = 80;
/// A wish travels as data, which nothing else checks, and a wrong address would send a rank astray. So it is signed.
const SIGNED_BYTES: usize = WISH_BYTES + blake3::OUT_LEN;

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
        child.control.family = self.control.family.clone();
        match self.close_ring_of(&mut child).await {
            Ok(()) => Ok(Some(child)),
            Err(error) => {
                // Whichever of the two failed first, the other must end with the same cause.
                child
                    .control
                    .verdict()
                    .into_iter()
                    .for_each(|verdict| drop(self.control.conclude(verdict.for_relatives())));
                child.abort().await;
                Err(error)
            }
        }
    }

    fn prepare_child(&self, color: u32) -> Result<Kit> {
        let salt = [&self.splits.to_le_bytes()[..], &color.to_le_bytes()].concat();
        let (secret, own) = (self.control.secret().derive(&salt), self.control.roster.own());
        Kit::prepare(&self.platform, secret, own.address.ip(), own.first_rank)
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
        all.chunks(SIGNED_BYTES).enumerate().map(read).collect::<Result<_, _>>().map_err(|rank| {
            let cause = format!("what {} asked of the split was damaged on the way", self.control.roster.name(rank));
            self.control.conclude(Verdict::new(ErrorKind::Remote, Some(rank), cause))
        })
    }

    fn roster_of(&self, color: u32, wishes: Vec<Option<Wish>>) -> Roster {
        let numbered = wishes.into_iter().enumerate().filter_map(|(rank, wish)| Some((rank, wish?)));
        let mut members: Vec<_> = numbered.filter(|(_, wish)| wish.color == color).collect();
        members.sort_by_key(|(rank, wish)| (wish.key, *rank));
        let rank = members.iter().position(|(rank, _)| *rank == self.rank()).expect("a rank's own wish never travels");
        Roster { rank, cards: members.into_iter().map(|(_, wish)| wish.card).collect() }
    }

    async fn close_ring_of(&mut self, child: &mut Self) -> Result<()> {
        or(child.settle(), async { Err(self.stand_by().await) }).await?;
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
        or(self.run_unreported(&[Operation::barrier()]), serve).await
    }
}
