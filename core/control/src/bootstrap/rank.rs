//! A rank's connection to the root.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use ringlab_base::os::Address;
use ringlab_base::{Context, Error, Reason, Result, task};

use super::root::{Root, SharedTable};
use crate::abort::AbortFlag;
use crate::deadline::{after, has_come, rest};
use crate::diagnosis::Diagnosis;
use crate::message::{JoinInfo, Message};
use crate::peers::{PeerInfo, PeerTable, Peers, RankName};
use crate::secret::Secret;
use crate::settings::{SECRET, Timeouts};
use crate::socket::{Close, Credentials, REDIAL_TIME, SocketId, SocketSet};

/// How many new sockets a rank tries in order to tell the root of its failure.
const REPORT_ATTEMPTS: usize = 3;

/// Where a rank meets the others, and who it is there.
#[derive(Clone, Copy)]
pub struct RootAddress {
    /// Where the root listens.
    pub address: SocketAddr,
    /// The job's secret.
    pub secret: Secret,
    /// Whether the root is rank 0's, and so may not be there yet.
    pub is_prearranged: bool,
    /// This rank.
    pub own: RankName,
    /// The number of ranks, as this rank was told.
    pub ranks: usize,
    /// The rank whose process serves the root, once that is known.
    pub root_rank: Option<RankName>,
}

/// Why init has failed.
pub struct InitFailure {
    /// This rank's error.
    pub error: Error,
    /// What the other ranks are told.
    pub diagnosis: Diagnosis,
}

impl InitFailure {
    /// The failure of the rank with this name, for a reason of its own.
    pub fn own(own: RankName, error: Error) -> Self {
        Self { diagnosis: Diagnosis::of(own, &error), error }
    }
}

impl From<Diagnosis> for InitFailure {
    fn from(diagnosis: Diagnosis) -> Self {
        Self { error: diagnosis.error(), diagnosis }
    }
}

/// What the root sends once every rank has joined.
pub struct Joined {
    /// All ranks.
    pub peers: Peers,
    /// For [`Endpoint::derive_secret`](crate::Endpoint::derive_secret).
    pub salt: [u8; 16],
    /// The rank whose process serves the root, if one does.
    pub root_rank: Option<usize>,
    /// This rank's timeouts.
    pub timeouts: Timeouts,
}

/// A rank's side of bootstrap.
pub struct RootConnection {
    context: Context,
    timeouts: Timeouts,
    abort: AbortFlag,
    sockets: SocketSet,
    socket: Option<SocketId>,
    root: RootAddress,
    /// Whether the root has failed or is silent, so that there is no use in telling it anything.
    is_root_lost: bool,
}

impl RootConnection {
    /// A connection that has not been dialled yet. If even that fails, the root is told so, as far as that can be done.
    pub async fn open(context: &Context, root: RootAddress, abort: AbortFlag) -> Result<Self, InitFailure> {
        let error = match Timeouts::read(context).and_then(|timeouts| Self::with(context, root, timeouts, abort)) {
            Ok(connection) => return Ok(connection),
            Err(error) => error,
        };
        let failure = InitFailure::own(root.own, error);
        Root::report_within_process(context, root.secret, &failure.diagnosis).await;
        Self::report_on_new_sockets(context, root, &failure.diagnosis).await;
        Err(failure)
    }

    /// Hands in this rank's information, with the settings on which all ranks must agree, and waits for the others'.
    ///
    /// A rank that has failed already passes its error, and only comes to spare the others a long wait. `job_rank` is
    /// the number that a launcher gave the rank.
    pub async fn join(
        &mut self,
        own: Result<(PeerInfo, Vec<String>)>,
        job_rank: Option<usize>,
    ) -> Result<Joined, InitFailure> {
        let (RootAddress { own: name, ranks, .. }, process_id) =
            (self.root, self.context.os().environment.process_id());
        let shared = self.context.directory().get::<SharedTable>(self.root.secret.public_number());
        let shared_table = shared.as_ref().map(|shared| shared.salt);
        let table_of = |infos: Option<_>| infos.map(PeerTable::new).or_else(|| shared.as_ref()?.table.get().cloned());
        let (entry, failure) = match own.map_err(|error| InitFailure::own(name, error)) {
            Ok((info, terms)) => (Ok(JoinInfo { info, process_id, terms, job_rank, shared_table }), None),
            Err(failure) => (Err(failure.diagnosis.clone()), Some(failure)),
        };
        let span = if entry.is_ok() { self.timeouts.retry_time(&self.context) } else { self.timeouts.grace * 2 };
        let reached = self.reach(span).await;
        self.send(&Message::Join { rank: name.rank, ranks, entry });
        let failure = match failure.or(reached.err()) {
            Some(failure) => failure,
            None => match self.next(self.deadline(2 + super::LATE_GRACES)).await {
                Ok(Message::Peers { ref infos, salt, root_rank })
                    if let Some(infos) = table_of(infos.clone()).filter(|table| table.len() == ranks) =>
                {
                    let (peers, root_rank) = (Peers::new(name.rank, infos), root_rank.filter(|&root| root < ranks));
                    (self.root.own, self.root.root_rank) = (peers.own_name(), root_rank.map(|root| peers.name(root)));
                    return Ok(Joined { peers, salt, root_rank, timeouts: self.timeouts });
                }
                Ok(other) => self.unexpected(other),
                Err(failure) => failure,
            },
        };
        self.give_up(&failure.diagnosis).await;
        Err(failure)
    }

    /// Tells the root that this rank's part of the ring stands.
    pub fn send_ready(&mut self) {
        self.send(&Message::Ready);
    }

    /// Waits until the root says that the whole ring stands, or why it never will.
    pub async fn await_go(&mut self, deadline: Duration) -> Result<(), InitFailure> {
        match self.next(deadline).await? {
            Message::Go => Ok(()),
            other => Err(self.unexpected(other)),
        }
    }

    fn with(context: &Context, root: RootAddress, timeouts: Timeouts, abort: AbortFlag) -> Result<Self> {
        let sockets = SocketSet::new(context, Credentials::new(context, root.secret)?);
        Ok(Self { context: context.clone(), timeouts, abort, sockets, socket: None, root, is_root_lost: false })
    }

    /// Connects, and waits for the root's proof. A prearranged root may not be there yet, and is tried again.
    async fn reach(&mut self, span: Duration) -> Result<(), InitFailure> {
        let (deadline, mut dial_time) = (after(&self.context, span), Duration::ZERO);
        loop {
            let mut end = None;
            if self.socket.is_none() && has_come(&self.context, dial_time) {
                // The pause grows with the wait, so that a thousand early ranks do not besiege the host.
                let waited = self.context.os().clock.now() + span - deadline;
                dial_time = after(&self.context, (waited / 8).clamp(REDIAL_TIME, self.timeouts.grace / 2));
                match self.sockets.dial(&Address::Tcp(self.root.address)) {
                    Ok(socket) => self.socket = socket,
                    Err(refusal) => end = Some(refusal),
                }
            }
            let moved = self.progress()?;
            match end.or(self.sockets.next_event().and_then(|(_, event)| event.err())) {
                Some(Close::Closed(_) | Close::Refused) if self.root.is_prearranged => self.socket = None,
                Some(end) => return Err(self.ended(end)),
                None if self
                    .socket
                    .and_then(|socket| self.sockets.socket(socket))
                    .is_some_and(|socket| socket.is_authenticated()) =>
                {
                    return Ok(());
                }
                None => {}
            }
            if has_come(&self.context, deadline) {
                return Err(self.silent());
            }
            if self.socket.is_none() {
                self.context.os().clock.wake_at(dial_time);
            }
            rest(moved).await;
        }
    }

    /// The root names a late rank after the timeout. A rank waits some graces longer, and only then blames the root.
    pub fn deadline(&self, graces: u32) -> Duration {
        after(&self.context, self.timeouts.timeout + self.timeouts.grace * graces)
    }

    async fn next(&mut self, deadline: Duration) -> Result<Message, InitFailure> {
        loop {
            let moved = self.progress()?;
            if let Some((_, event)) = self.sockets.next_event() {
                return event.map_err(|end| self.ended(end));
            }
            if has_come(&self.context, deadline) {
                return Err(self.silent());
            }
            rest(moved).await;
        }
    }

    fn send(&mut self, message: &Message) {
        self.socket.into_iter().for_each(|socket| self.sockets.send(socket, message));
    }

    /// Tells the root why this rank gives up, and gives that a moment to leave.
    pub async fn report(&mut self, diagnosis: &Diagnosis) {
        self.send(&Message::Failed(diagnosis.clone()));
        self.flush().await;
    }

    /// As [`Self::report`], before the root has sent the list of peers. The root may not even know of this rank, and would keep
    /// the others waiting until the timeout. So if the socket breaks before the root has answered, others are tried.
    async fn give_up(&mut self, diagnosis: &Diagnosis) {
        Root::report_within_process(&self.context, self.root.secret, diagnosis).await;
        self.report(diagnosis).await;
        if !self.is_root_lost && self.ends_unanswered().await {
            Self::report_on_new_sockets(&self.context, self.root, diagnosis).await;
        }
    }

    /// Tries again to tell the root of this rank's failure, whatever made the first attempt go wrong.
    async fn report_on_new_sockets(context: &Context, root: RootAddress, diagnosis: &Diagnosis) {
        let root = RootAddress { is_prearranged: false, ..root };
        let timeouts = Timeouts::read(context).unwrap_or_default();
        for _ in 0..REPORT_ATTEMPTS {
            let Ok(mut connection) = Self::with(context, root, timeouts, AbortFlag::new()) else { continue };
            let is_reached = connection.reach(timeouts.grace).await.is_ok();
            connection.send(&Message::Join { rank: root.own.rank, ranks: root.ranks, entry: Err(diagnosis.clone()) });
            if connection.is_root_lost || is_reached && !connection.ends_unanswered().await {
                return;
            }
        }
    }

    /// Waits a moment for any word from the root, and says whether the socket has ended instead, or never stood.
    async fn ends_unanswered(&mut self) -> bool {
        let deadline = after(&self.context, self.timeouts.grace);
        while self.socket.and_then(|socket| self.sockets.socket(socket)).is_some_and(|it| it.is_authenticated()) {
            let Ok(moved) = self.sockets.progress() else { break };
            match self.sockets.next_event() {
                Some((_, event)) => return event.is_err(),
                None if has_come(&self.context, deadline) => return false,
                None => rest(moved).await,
            }
        }
        true
    }

    /// What it means that the root sent something other than what was due.
    fn unexpected(&mut self, message: Message) -> InitFailure {
        self.is_root_lost = true;
        match message {
            Message::Failed(diagnosis) => diagnosis.into(),
            _ => self.ended(Close::Garbled),
        }
    }

    fn progress(&mut self) -> Result<bool, InitFailure> {
        self.abort
            .check()
            .and_then(|()| self.sockets.progress())
            .map_err(|error| InitFailure::own(self.root.own, error))
    }

    async fn flush(&mut self) {
        let deadline = after(&self.context, self.timeouts.grace);
        while self.sockets.progress().is_ok() && !self.sockets.is_flushed() && !has_come(&self.context, deadline) {
            task::pause().await;
        }
    }

    fn ended(&self, end: Close) -> InitFailure {
        let RootAddress { own, address, .. } = self.root;
        match end {
            Close::Closed(_) | Close::Refused => self.blame(
                Reason::Disconnected,
                format_args!("is gone, or has served this id already, or {own} has lost its connection to it: {end}"),
            ),
            Close::Unauthenticated => self.blame(
                Reason::Mismatch,
                format_args!("does not hold this job's secret; is {} the same on all ranks?", SECRET.name()),
            ),
            Close::Garbled => {
                self.blame(Reason::Disconnected, format_args!("sent a message that makes no sense to {own}"))
            }
            Close::Broken(error) => {
                InitFailure::own(own, Error::system(format_args!("talking to the root at {address}"), error))
            }
        }
    }

    fn silent(&mut self) -> InitFailure {
        self.is_root_lost = true;
        self.blame(Reason::Frozen, format_args!("does not answer, {}", self.timeouts.exceeded()))
    }

    fn blame(&self, reason: Reason, what: impl Display) -> InitFailure {
        let RootAddress { own, root_rank: root, address, .. } = self.root;
        let names: Vec<_> = root.into_iter().chain((reason != Reason::Frozen).then_some(own)).collect();
        InitFailure::from(match root {
            Some(root) => Diagnosis::new(reason, &names, format_args!("{root}, the root at {address}, {what}")),
            None => {
                let cause = format_args!("the process that made the unique id (usually rank 0), at {address}, {what}");
                Diagnosis::new(reason, &names, cause).with_root().for_others()
            }
        })
    }
}
