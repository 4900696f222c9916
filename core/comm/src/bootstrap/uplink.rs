//! A rank's link to the root.

use std::fmt::Display;
use std::net::SocketAddr;
use std::time::Duration;

use ringlab_base::os::Address;
use ringlab_base::{Context, Error, Reason, Result, task};

use crate::abort::AbortFlag;
use crate::control::{Credentials, End, Hub, LinkId, Message, REDIAL_TIME, Verdict};
use crate::deadline::{after, has_come, rest};
use crate::roster::Name;
use crate::secret::Secret;
use crate::settings::{Patience, SECRET};

/// Where a rank meets the others, and who it is there.
#[derive(Clone, Copy)]
pub(super) struct Meeting {
    pub(super) address: SocketAddr,
    pub(super) secret: Secret,
    /// The root is rank 0's, and may not be there yet.
    pub(super) is_prearranged: bool,
    pub(super) own: Name,
    pub(super) ranks: usize,
    /// The rank whose process serves the root, once that is known.
    pub(super) root: Option<Name>,
}

/// Why init has failed: this rank's error, and what the others are told.
pub(super) struct Setback {
    pub(super) error: Error,
    pub(super) verdict: Verdict,
}

impl Setback {
    pub(super) fn own(own: Name, error: Error) -> Self {
        Self { verdict: Verdict::of(own, &error), error }
    }
}

impl From<Verdict> for Setback {
    fn from(verdict: Verdict) -> Self {
        Self { error: verdict.error(), verdict }
    }
}

pub(super) struct Uplink {
    context: Context,
    pub(super) patience: Patience,
    abort: AbortFlag,
    hub: Hub,
    link: Option<LinkId>,
    meeting: Meeting,
    /// The root has failed, or is silent, so there is no use in telling it anything.
    is_futile: bool,
}

impl Uplink {
    pub(super) fn new(context: &Context, meeting: Meeting, abort: AbortFlag) -> Result<Self> {
        Self::with(context, meeting, Patience::read(context)?, abort)
    }

    fn with(context: &Context, meeting: Meeting, patience: Patience, abort: AbortFlag) -> Result<Self> {
        let hub = Hub::new(context, Credentials::new(context, meeting.secret)?);
        Ok(Self { context: context.clone(), patience, abort, hub, link: None, meeting, is_futile: false })
    }

    pub(super) fn learn_names(&mut self, own: Name, root: Option<Name>) {
        (self.meeting.own, self.meeting.root) = (own, root);
    }

    /// Connects, and waits for the root's proof. A prearranged root may not be there yet, and is tried again.
    pub(super) async fn reach(&mut self, span: Duration) -> Result<(), Setback> {
        let (deadline, mut dial_time) = (after(&self.context, span), Duration::ZERO);
        loop {
            let mut end = None;
            if self.link.is_none() && has_come(&self.context, dial_time) {
                // The pause grows with the wait, so that a thousand early ranks do not besiege the host.
                let waited = self.context.os().clock.now() + span - deadline;
                dial_time = after(&self.context, (waited / 8).clamp(REDIAL_TIME, self.patience.grace / 2));
                match self.hub.dial(&Address::Tcp(self.meeting.address)) {
                    Ok(link) => self.link = link,
                    Err(refusal) => end = Some(refusal),
                }
            }
            let moved = self.pump()?;
            match end.or(self.hub.news().and_then(|(_, news)| news.err())) {
                Some(End::Closed(_) | End::Refused) if self.meeting.is_prearranged => self.link = None,
                Some(end) => return Err(self.ended(end)),
                None if self.link.and_then(|link| self.hub.link(link)).is_some_and(|link| link.is_trusted()) => {
                    return Ok(());
                }
                None => {}
            }
            if has_come(&self.context, deadline) {
                return Err(self.silent());
            }
            if self.link.is_none() {
                self.context.os().clock.wake_at(dial_time);
            }
            rest(moved).await;
        }
    }

    /// The root names a late rank after the timeout. A rank waits some graces longer, and only then blames the root.
    pub(super) fn deadline(&self, graces: u32) -> Duration {
        after(&self.context, self.patience.timeout + self.patience.grace * graces)
    }

    pub(super) async fn next(&mut self, deadline: Duration) -> Result<Message, Setback> {
        loop {
            let moved = self.pump()?;
            if let Some((_, news)) = self.hub.news() {
                return news.map_err(|end| self.ended(end));
            }
            if has_come(&self.context, deadline) {
                return Err(self.silent());
            }
            rest(moved).await;
        }
    }

    pub(super) fn send(&mut self, message: &Message) {
        self.link.into_iter().for_each(|link| self.hub.send(link, message));
    }

    /// Tells the root why this rank gives up, and gives that a moment to leave.
    pub(super) async fn say_last(&mut self, verdict: &Verdict) {
        self.send(&Message::Verdict(verdict.clone()));
        self.flush().await;
    }

    /// As [`Self::say_last`], before the root has sent the roster. It may not even know of this rank, and would keep
    /// the others waiting until the timeout. So if the link has broken, or never stood, another is tried.
    pub(super) async fn give_up(mut self, verdict: &Verdict) {
        self.say_last(verdict).await;
        let link = self.link.and_then(|link| self.hub.link(link));
        if !self.is_futile && !link.is_some_and(|link| link.is_trusted() && !link.has_ended()) {
            Self::report_afresh(&self.context, self.meeting, verdict).await;
        }
    }

    /// Makes one more attempt to tell the root of this rank's failure, whatever made the first go wrong.
    pub(super) async fn report_afresh(context: &Context, meeting: Meeting, verdict: &Verdict) {
        let meeting = Meeting { is_prearranged: false, ..meeting };
        let patience = Patience::read(context).unwrap_or_default();
        let Ok(mut uplink) = Self::with(context, meeting, patience, AbortFlag::new()) else { return };
        if uplink.reach(patience.grace).await.is_ok() {
            uplink.send(&Message::Join { rank: meeting.own.rank, ranks: meeting.ranks, entry: Err(verdict.clone()) });
            uplink.flush().await;
        }
    }

    /// What it means that the root sent something other than what was due.
    pub(super) fn unexpected(&mut self, message: Message) -> Setback {
        self.is_futile = true;
        match message {
            Message::Verdict(verdict) => verdict.into(),
            _ => self.ended(End::Garbled),
        }
    }

    fn pump(&mut self) -> Result<bool, Setback> {
        self.abort.check().and_then(|()| self.hub.pump()).map_err(|error| Setback::own(self.meeting.own, error))
    }

    async fn flush(&mut self) {
        let deadline = after(&self.context, self.patience.grace);
        while self.hub.pump().is_ok() && !self.hub.is_flushed() && !has_come(&self.context, deadline) {
            task::pause().await;
        }
    }

    fn ended(&self, end: End) -> Setback {
        let Meeting { own, address, .. } = self.meeting;
        match end {
            End::Closed(_) | End::Refused => self.blame(
                Reason::Disconnected,
                format_args!("is gone, or has served this id already, or {own} has lost its connection to it: {end}"),
            ),
            End::Stranger => self.blame(
                Reason::Mismatch,
                format_args!("does not hold this job's secret; is {} the same on all ranks?", SECRET.name()),
            ),
            End::Garbled => {
                self.blame(Reason::Disconnected, format_args!("sent a message that makes no sense to {own}"))
            }
            End::Broken(error) => {
                Setback::own(own, Error::system(format_args!("talking to the root at {address}"), error))
            }
        }
    }

    fn silent(&mut self) -> Setback {
        self.is_futile = true;
        self.blame(Reason::Frozen, format_args!("does not answer, {}", self.patience.exceeded()))
    }

    fn blame(&self, reason: Reason, what: impl Display) -> Setback {
        let Meeting { own, root, address, .. } = self.meeting;
        let names: Vec<_> = root.into_iter().chain((reason != Reason::Frozen).then_some(own)).collect();
        Setback::from(match root {
            Some(root) => Verdict::new(reason, &names, format_args!("{root}, the root at {address}, {what}")),
            None => {
                let cause = format_args!("the process that made the unique id (usually rank 0), at {address}, {what}");
                Verdict::new(reason, &names, cause).with_root().for_others()
            }
        })
    }
}
