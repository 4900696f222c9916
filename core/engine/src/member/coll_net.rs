//! Setting CollNet up, on all ranks or on none.
//!
//! Each stage ends with an all-gather over the ordinary connections, so all ranks see the same news and draw the same
//! conclusion. A head that waits in `connect` keeps coming back to say so: that is how it hears that another has failed.

use std::sync::Arc;
use std::time::Duration;

use ringlab_base::log::Subsystem;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_coll_net::seam::ListenHandle;
use ringlab_coll_net::{Capabilities, Layout, PendingGroup, Proxy, Session};
use ringlab_control::deadline::{after, has_come, rest};
use serde::Serialize;
use serde::de::DeserializeOwned;

use super::Member;
use super::metadata::Topic;
use crate::coll_net::{CollNet, CollNetRequest, Head};

/// How long a head waits for its group between two reports, at first and at most.
const WAIT_FIRST: Duration = Duration::from_millis(1);
const WAIT_MAX: Duration = Duration::from_millis(100);

/// Why there is no CollNet.
enum NoCollNet {
    /// This rank could not do its part, and all ranks know.
    FallBack(usize),
    /// The communicator has failed.
    Failure(Error),
}

impl From<Error> for NoCollNet {
    fn from(error: Error) -> Self {
        Self::Failure(error)
    }
}

impl Member {
    /// Starts CollNet if the ranks want it and can. It fails only if the communicator does.
    pub(super) async fn start_coll_net(&mut self, request: CollNetRequest) -> Result<()> {
        let (context, rank, hosts) = (self.context().clone(), self.rank(), self.executor.shape().hosts());
        let inform = |text: String| context.log().info(Subsystem::Init, text);
        if hosts < request.hosts_min {
            inform(format!("CollNet is off: it needs {} hosts, and there are {hosts}", request.hosts_min));
            return Ok(());
        }
        let coll_net = match self.set_up(request).await {
            Ok(coll_net) => {
                inform(format!("rank {rank}: CollNet is on, with {} heads on each host", coll_net.layout.groups()));
                Some(coll_net)
            }
            Err(NoCollNet::FallBack(culprit)) => {
                let name = self.control.peers.name(culprit);
                inform(format!("rank {rank}: CollNet is off, as {name} cannot use it; falling back to NET"));
                None
            }
            Err(NoCollNet::Failure(error)) => return Err(error),
        };
        self.executor.begin_with(coll_net);
        Ok(())
    }

    async fn set_up(&mut self, request: CollNetRequest) -> Result<CollNet, NoCollNet> {
        let (session, capabilities) = self.share(self.open_session(request)).await?;
        let hosts = self.control.peers.infos.iter().map(|info| info.host);
        let layout = Layout::new(self.rank(), &hosts.zip(capabilities).collect::<Vec<(u64, Capabilities)>>());
        let position = layout.position();

        let listened = position.map(|_| session.listen()).transpose().map(|listened| {
            let handle = listened.as_ref().map_or(Vec::new(), |(_, handle)| handle.to_vec());
            (listened.map(|(listening, _)| listening), handle)
        });
        let (listening, handles) = self.share(listened).await?;
        let members = position.map_or(Vec::new(), |position| layout.members(position.group));
        let handles = members.iter().filter_map(|&member| ListenHandle::try_from(&handles[member][..]).ok());
        let handles: Vec<_> = handles.collect();
        let spawn = self.seams.spawn;
        let joining =
            listening.zip(position).map(|(listening, position)| listening.connect(&handles, position.member, &spawn));

        let proxy = self.join(joining.transpose()).await?;
        let head = proxy
            .zip(position)
            .map(|(proxy, position)| Head { proxy, neighbour: members[(position.member + 1) % members.len()] });
        let (context, algorithms) = (self.context().clone(), self.connections.settings().algorithms.selection);
        Ok(CollNet { context, layout: Arc::new(layout), head, algorithms, error_delay: self.timeouts.grace * 2 })
    }

    fn open_session(&self, request: CollNetRequest) -> Result<(Arc<Session>, Capabilities)> {
        let absent = || Error::new(ErrorKind::InvalidUsage, "the network has no CollNet plugin");
        let gpu = self.seams.gpu().map(|gpu| (self.seams.topology(), gpu));
        let session = Session::open(self.context(), &*request.provider.ok_or_else(absent)?, self.number(), gpu)?;
        session.capabilities().map(|capabilities| (session, capabilities))
    }

    /// Waits until every head has its proxy. Half the timeout leaves init the time to go on without.
    async fn join(&mut self, mut joining: Result<Option<PendingGroup>>) -> Result<Option<Proxy>, NoCollNet> {
        let (deadline, mut wait, mut proxy) = (after(self.context(), self.timeouts.timeout / 2), WAIT_FIRST, None);
        loop {
            if let Ok(Some(connect)) = &mut joining {
                match self.poll_for(connect, wait).await?.transpose() {
                    Some(outcome) => joining = outcome.map(|joined| proxy = Some(joined)).map(|()| None),
                    None if has_come(self.context(), deadline) => {
                        joining = Err(Error::new(ErrorKind::Timeout, "connect did not return in half the timeout"));
                    }
                    None => wait = WAIT_MAX.min(wait * 2),
                }
            }
            let news = joining.as_ref().map(|connect| ((), connect.is_none())).map_err(Error::clone);
            if self.share(news).await?.1.into_iter().all(|is_ready| is_ready) {
                return Ok(proxy);
            }
        }
    }

    /// Polls a `connect` for a while. The outer error is the communicator's.
    async fn poll_for(&mut self, connect: &mut PendingGroup, wait: Duration) -> Result<Result<Option<Proxy>>> {
        let (end, slot_bytes) = (after(self.context(), wait), self.connections.settings().slot_bytes);
        loop {
            let outcome = connect.poll().and_then(|group| group.map(|group| Proxy::new(group, slot_bytes)).transpose());
            if !matches!(outcome, Ok(None)) || has_come(self.context(), end) {
                return Ok(outcome);
            }
            let news = self.control.service();
            self.check()?;
            rest(news).await;
        }
    }

    /// Ends a stage, whose outcome is something to keep and news for the others. It gives the news of every rank.
    async fn share<K, N: Serialize + DeserializeOwned>(
        &mut self,
        own: Result<(K, N)>,
    ) -> Result<(K, Vec<N>), NoCollNet> {
        let rank = self.rank();
        let warn = |error: &Error| self.context().log().warn(format_args!("rank {rank} cannot use CollNet: {error}"));
        let (kept, news) = own.inspect_err(warn).ok().unzip();
        let all = self.all_gather_metadata(Topic::CollNet, &news).await?.into_iter().enumerate();
        let heard = all.map(|(peer, news)| news.ok_or(NoCollNet::FallBack(peer))).collect::<Result<_, _>>()?;
        kept.map(|kept| (kept, heard)).ok_or(NoCollNet::FallBack(rank))
    }
}
