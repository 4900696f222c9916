//! Splitting a communicator. The parent does the root's job: it carries the peer information, and relays any failure.

use futures_lite::future::or;
use ringlab_base::Result;
use ringlab_control::deadline::{after, rest};
use ringlab_control::{AbortFlag, PeerInfo, Peers};
use serde::{Deserialize, Serialize};

use super::LocalResources;
use super::Member;
use super::metadata::Topic;
use crate::BoxFuture;
use crate::operation::Operation;

/// A liveness check has given its last diagnosis before this many graces have passed.
const LIVENESS_CHECK_GRACES: u32 = 4;

/// What one rank asks of a split.
#[derive(Serialize, Deserialize)]
struct SplitInfo {
    color: u32,
    key: i32,
    info: PeerInfo,
}

impl Member {
    /// Makes one communicator for each colour, whose ranks are ordered by key and then by their rank here.
    ///
    /// Every rank calls it; one with no colour gets no communicator. `abort` is the new communicator's flag. A split
    /// succeeds on all ranks or on none, and its failure is also this communicator's.
    pub fn split(&mut self, color: Option<u32>, key: i32, abort: AbortFlag) -> BoxFuture<'_, Result<Option<Self>>> {
        Box::pin(async move {
            let split = self.split_unreported(color, key, abort).await;
            split.inspect(|child| child.iter().for_each(Self::log_init)).map_err(|error| self.report("split", error))
        })
    }

    async fn split_unreported(&mut self, color: Option<u32>, key: i32, abort: AbortFlag) -> Result<Option<Self>> {
        self.check()?;
        self.splits += 1;
        let resources =
            color.map(|color| self.prepare_child(color)).transpose().map_err(|error| self.control.fail(error))?;
        let request =
            resources.as_ref().zip(color).map(|(resources, color)| SplitInfo { color, key, info: resources.info });
        let requests = self.all_gather_for_child(Topic::Split, &request, &abort).await?;
        let Some((resources, color)) = resources.zip(color) else {
            return self.run_unreported(&[Operation::barrier()]).await.map(|()| None);
        };

        let mut child = Self::assemble(
            &self.seams,
            self.timeouts,
            resources,
            self.peers_of(color, requests),
            abort,
            self.colocated.clone(),
        );
        match self.close_ring_of(&mut child).await {
            Ok(()) => Ok(Some(child)),
            Err(error) => {
                self.control.end_call();
                // Whichever of the two failed first, the other must end with the same cause.
                child
                    .control
                    .diagnosis()
                    .into_iter()
                    .for_each(|diagnosis| drop(self.control.fail_by(diagnosis.for_others())));
                child.abort().await;
                Err(error)
            }
        }
    }

    fn prepare_child(&self, color: u32) -> Result<LocalResources> {
        let salt = [&self.splits.to_le_bytes()[..], &color.to_le_bytes()].concat();
        let (secret, own) = (self.control.secret().derive(&salt), self.control.peers.own());
        LocalResources::prepare(&self.seams, secret, own.address.ip(), own.job_rank)
    }

    fn peers_of(&self, color: u32, requests: Vec<Option<SplitInfo>>) -> Peers {
        let numbered = requests.into_iter().enumerate().filter_map(|(rank, request)| Some((rank, request?)));
        let mut members: Vec<_> = numbered.filter(|(_, request)| request.color == color).collect();
        members.sort_by_key(|(rank, request)| (request.key, *rank));
        let rank =
            members.iter().position(|(rank, _)| *rank == self.rank()).expect("a rank's own request never travels");
        self.control.peers.child(rank, members.into_iter().map(|(_, request)| request.info).collect())
    }

    async fn close_ring_of(&mut self, child: &mut Self) -> Result<()> {
        // A rank that is still in the exchange does not serve its child yet, and would look frozen there. So the child
        // waits longer, and it is the parent that holds the liveness check.
        child.control.set_timeout(self.timeouts.timeout + self.timeouts.grace * LIVENESS_CHECK_GRACES);
        let overdue = after(self.context(), self.timeouts.timeout);
        self.control.begin_call();
        or(child.settle(), async { Err(self.serve_until_failure(overdue).await) }).await?;
        child.control.set_timeout(self.timeouts.timeout);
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
}
