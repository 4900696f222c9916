//! The all-gather with which ranks tell each other what a split, a grow, CollNet or a window needs.
//!
//! It travels as data, which nothing else checks, and a wrong address or handle would send a rank astray. So each rank
//! signs its part.

use futures_lite::future::or;
use ringlab_base::{Reason, Result};
use ringlab_control::{AbortFlag, Diagnosis};
use ringlab_reduce::DataType;
use ringlab_schedule::Collective;
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Member;
use crate::operation::{Buffers, Operation, Spec};

/// Room for the longest encoding of one rank's part, which is a CollNet handle.
const BODY_BYTES: usize = 160;
const SIGNED_BYTES: usize = BODY_BYTES + 32;

/// What an all-gather of metadata is about.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Topic {
    Split,
    Grow,
    CollNet,
    Window,
}

impl Topic {
    /// The topic in the sentence "what rank 3 ... was damaged".
    fn phrase(self) -> &'static str {
        match self {
            Self::Split => "asked of the split",
            Self::Grow => "asked of the grow",
            Self::CollNet => "said of CollNet",
            Self::Window => "said of its window",
        }
    }
}

impl Member {
    /// As [`Self::all_gather_metadata`], on behalf of a new communicator with this flag.
    pub(super) async fn all_gather_for_child<T: Serialize + DeserializeOwned>(
        &mut self,
        topic: Topic,
        own: &T,
        child_abort: &AbortFlag,
    ) -> Result<Vec<T>> {
        let parent_abort = self.abort.clone();
        // To give up on the child in the middle of this is to give up on one of the parent's collectives.
        let pass_on_abort = std::future::poll_fn(|_| {
            if child_abort.is_raised() {
                parent_abort.raise();
            }
            std::task::Poll::Pending
        });
        or(pass_on_abort, self.all_gather_metadata(topic, own)).await
    }

    /// Gives every rank's `own`, in rank order. A part that has not come through whole fails the communicator.
    pub(super) async fn all_gather_metadata<T: Serialize + DeserializeOwned>(
        &mut self,
        topic: Topic,
        own: &T,
    ) -> Result<Vec<T>> {
        let (mut signed, mut all) = ([0; SIGNED_BYTES], vec![0; SIGNED_BYTES * self.ranks()]);
        let (secret, (body, proof)) = (self.control.secret(), signed.split_at_mut(BODY_BYTES));
        postcard::to_slice(own, body).expect("metadata fits its room");
        proof.copy_from_slice(secret.prove(topic.phrase(), body).as_bytes());
        let operation = match topic {
            // A rank that splits must not be taken to agree with one that gathers as many bytes.
            Topic::Split => Operation::split_exchange(&signed, &mut all),
            _ => Operation::collective(
                Spec::new(Collective::AllGather, SIGNED_BYTES, DataType::U8),
                Buffers::separate(&signed, &mut all),
            ),
        };
        self.run_unreported(&[operation]).await?;
        let read = |(rank, signed): (usize, &[u8])| {
            let (body, proof) = signed.split_at(BODY_BYTES);
            postcard::from_bytes(body).ok().filter(|_| secret.prove(topic.phrase(), body) == *proof).ok_or(rank)
        };
        all.chunks(SIGNED_BYTES).enumerate().map(read).collect::<Result<_, _>>().map_err(|rank| {
            let (peers, what) = (&self.control.peers, topic.phrase());
            let cause = format!("what {} {what} was damaged on the way to {}", peers.name(rank), peers.own_name());
            // The part may have passed through any rank.
            let route: Vec<_> = (rank..self.ranks()).chain(0..rank).map(|rank| peers.name(rank)).collect();
            self.control.fail_by(Diagnosis::new(Reason::Disconnected, &route, cause))
        })
    }
}
