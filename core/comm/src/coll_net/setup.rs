//! Setting CollNet up, on all ranks or on none.
//!
//! Each stage ends with an all-gather over the ordinary connections, so all ranks see the same news and draw the same
//! conclusion. A head that waits in `connect` keeps coming back to say so: that is how it hears that another has failed.

use std::sync::Arc;
use std::time::Duration;

use ringlab_base::log::Subsystem;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_coll_net::seam::{HANDLE_BYTES, ListenHandle};
use ringlab_coll_net::{Joining, Layout, Offer, Proxy, Session};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::{CollNet, Head, Wish};
use crate::deadline::{after, has_come, rest};
use crate::member::Member;
use crate::operation::{Buffers, Operation, Spec};
use crate::{Collective, DataType};

/// Room for the longest news, which is a handle.
const NEWS_BYTES: usize = HANDLE_BYTES + 32;
/// News travels as data, which nothing else checks, so it is signed.
const SIGNED_BYTES: usize = NEWS_BYTES + blake3::OUT_LEN;
/// How long a head waits for its group between two reports, at first and at most.
const WAIT_FIRST: Duration = Duration::from_millis(1);
const WAIT_MAX: Duration = Duration::from_millis(100);

/// Why there is no CollNet.
enum Setback {
    /// This rank could not do its part, and all ranks know.
    FallBack(usize),
    /// The communicator has failed.
    Failure(Error),
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

impl Member {
    /// Starts CollNet if the ranks want it and can. It fails only if the communicator does.
    pub(crate) async fn start_coll_net(&mut self, wish: Wish) -> Result<()> {
        let (context, rank, hosts) = (self.context().clone(), self.rank(), self.executor.shape().hosts());
        let inform = |text: String| context.log().info(Subsystem::Init, text);
        if hosts < wish.hosts_min {
            inform(format!("CollNet is off: it needs {} hosts, and there are {hosts}", wish.hosts_min));
            return Ok(());
        }
        let coll_net = match self.set_up(wish).await {
            Ok(coll_net) => {
                inform(format!("rank {rank}: CollNet is on, with {} heads on each host", coll_net.layout.groups()));
                Some(coll_net)
            }
            Err(Setback::FallBack(culprit)) => {
                let name = self.control.roster.name(culprit);
                inform(format!("rank {rank}: CollNet is off, as {name} cannot use it; falling back to NET"));
                None
            }
            Err(Setback::Failure(error)) => return Err(error),
        };
        self.executor.begin_with(coll_net);
        Ok(())
    }

    async fn set_up(&mut self, wish: Wish) -> Result<CollNet, Setback> {
        let (session, offers) = self.share(self.open_session(wish)).await?;
        let hosts = self.control.roster.cards.iter().map(|card| card.host);
        let layout = Layout::new(self.rank(), &hosts.zip(offers).collect::<Vec<(u64, Offer)>>());
        let seat = layout.seat();

        let listened = seat.map(|_| session.listen()).transpose().map(|listened| {
            let handle = listened.as_ref().map_or(Vec::new(), |(_, handle)| handle.to_vec());
            (listened.map(|(listening, _)| listening), handle)
        });
        let (listening, handles) = self.share(listened).await?;
        let members = seat.map_or(Vec::new(), |seat| layout.members(seat.group));
        let handles = members.iter().filter_map(|&member| ListenHandle::try_from(&handles[member][..]).ok());
        let handles: Vec<_> = handles.collect();
        let spawn = |job| crate::driver::spawn("ringlab-collnet", job).map(drop);
        let joining = listening.zip(seat).map(|(listening, seat)| listening.connect(&handles, seat.member, &spawn));

        let proxy = self.join(joining.transpose()).await?;
        let head =
            proxy.zip(seat).map(|(proxy, seat)| Head { proxy, neighbour: members[(seat.member + 1) % members.len()] });
        let (context, algorithms) = (self.context().clone(), self.connections.settings().algorithms.selection);
        Ok(CollNet { context, layout: Arc::new(layout), head, algorithms, patience: self.patience.grace * 2 })
    }

    fn open_session(&self, wish: Wish) -> Result<(Arc<Session>, Offer)> {
        let absent = || Error::new(ErrorKind::InvalidUsage, "the network has no CollNet plugin");
        let gpu = self.platform.gpu().map(|gpu| (self.platform.topology(), gpu));
        let session = Session::open(self.context(), &*wish.provider.ok_or_else(absent)?, self.number(), gpu)?;
        session.offer().map(|offer| (session, offer))
    }

    /// Waits until every head has its proxy. Half the timeout leaves init the time to go on without.
    async fn join(&mut self, mut joining: Result<Option<Joining>>) -> Result<Option<Proxy>, Setback> {
        let (deadline, mut wait, mut proxy) = (after(self.context(), self.patience.timeout / 2), WAIT_FIRST, None);
        loop {
            if let Ok(Some(job)) = &mut joining {
                match self.poll_for(job, wait).await?.transpose() {
                    Some(outcome) => joining = outcome.map(|joined| proxy = Some(joined)).map(|()| None),
                    None if has_come(self.context(), deadline) => {
                        joining = Err(Error::new(ErrorKind::Timeout, "connect did not return in half the timeout"));
                    }
                    None => wait = WAIT_MAX.min(wait * 2),
                }
            }
            let news = joining.as_ref().map(|job| ((), job.is_none())).map_err(Error::clone);
            if self.share(news).await?.1.into_iter().all(|is_ready| is_ready) {
                return Ok(proxy);
            }
        }
    }

    /// Polls a job for a while. The outer error is the communicator's.
    async fn poll_for(&mut self, job: &mut Joining, wait: Duration) -> Result<Result<Option<Proxy>>> {
        let (end, slot_bytes) = (after(self.context(), wait), self.connections.settings().slot_bytes);
        loop {
            let outcome = job.poll().and_then(|group| group.map(|group| Proxy::new(group, slot_bytes)).transpose());
            if !matches!(outcome, Ok(None)) || has_come(self.context(), end) {
                return Ok(outcome);
            }
            let news = self.control.service();
            self.check()?;
            rest(news).await;
        }
    }

    /// Ends a stage, whose outcome is something to keep and news for the others. It gives the news of every rank.
    async fn share<K, N: Serialize + DeserializeOwned>(&mut self, own: Result<(K, N)>) -> Result<(K, Vec<N>), Setback> {
        let (rank, secret) = (self.rank(), self.control.secret());
        let complain =
            |error: &Error| self.context().log().warn(format_args!("rank {rank} cannot use CollNet: {error}"));
        let (kept, news) = own.inspect_err(complain).ok().unzip();
        let (mut signed, mut all) = ([0; SIGNED_BYTES], vec![0; SIGNED_BYTES * self.ranks()]);
        postcard::to_slice(&news, &mut signed[..NEWS_BYTES]).expect("news fits its room");
        let proof = secret.prove("coll_net", &signed[..NEWS_BYTES]);
        signed[NEWS_BYTES..].copy_from_slice(proof.as_bytes());
        let spec = Spec::new(Collective::AllGather, SIGNED_BYTES, DataType::U8);
        self.run_unreported(&[Operation::collective(spec, Buffers::separate(&signed, &mut all))]).await?;

        let mut heard = Vec::new();
        for (peer, (body, proof)) in all.chunks(SIGNED_BYTES).map(|signed| signed.split_at(NEWS_BYTES)).enumerate() {
            let Some(news) =
                postcard::from_bytes::<Option<N>>(body).ok().filter(|_| secret.prove("coll_net", body) == *proof)
            else {
                return Err(self.damaged(peer, "said of CollNet").into());
            };
            heard.push(news.ok_or(Setback::FallBack(peer))?);
        }
        kept.map(|kept| (kept, heard)).ok_or(Setback::FallBack(rank))
    }
}
