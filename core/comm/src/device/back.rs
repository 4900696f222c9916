//! The member's side: the host's part of each call, the relay, and the watch over peers. It never calls the GPU runtime.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use futures_lite::future::zip;
use parking_lot::Mutex;
use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_gpu::Link;
use ringlab_net::Lifetime;

use super::{Desk, Device, Front, HostPart, dial};
use crate::coll_net::Registration;
use crate::connections::{Connections, Trouble};
use crate::control::{Control, Wait};
use crate::deadline::{after, has_come, rest};
use crate::executor::Executor;
use crate::member::Member;
use crate::operation::{Operation, name_of};

/// A roll call has given its verdict after 3 graces, if a peer is to blame.
const GRACES_BEFORE_BLAMING_THE_STREAM: u32 = 4;

pub(crate) struct Back {
    desk: Arc<Desk>,
    parts: VecDeque<HostPart>,
    /// Whether the executor is working on the first part.
    has_started: bool,
    finished: u64,
    /// What the stream had reached at the last pass.
    reached: u64,
    dialling: Vec<Link>,
    /// The call that the host last started on.
    name: &'static str,
    stalled_since: Option<Duration>,
}

/// A failure that names a peer may follow from that peer's own.
fn trouble_of(error: Error) -> Trouble {
    match error.peer() {
        Some(peer) => Trouble::Connection { peer, error },
        None => Trouble::Own(error),
    }
}

impl Back {
    fn new(desk: Arc<Desk>) -> Self {
        let (parts, dialling) = Default::default();
        Self { desk, parts, has_started: false, finished: 0, reached: 0, dialling, name: "a call", stalled_since: None }
    }

    /// Moves whatever can be moved, says whether there was anything, and notes whom the rest waits for.
    fn pass(
        &mut self,
        executor: &mut Executor,
        connections: &mut Connections,
        control: &mut Control,
        waits: &mut Vec<Wait>,
    ) -> Result<bool, Trouble> {
        waits.clear();
        let reached = self.desk.relay.reached();
        let mut moved = std::mem::replace(&mut self.reached, reached) != reached;
        moved |= self.exchange_mail(control)?;
        if let Some(part) = self.parts.front().filter(|part| part.starts_at <= reached) {
            if !std::mem::replace(&mut self.has_started, true) {
                self.name = part.name;
                executor.start(&part.operations, connections).map_err(Trouble::Own)?;
            }
            moved |= executor.advance(&part.operations, connections, waits)?;
            moved |= connections.progress(control, waits)?;
            if executor.is_done() && waits.is_empty() {
                self.parts.pop_front();
                (self.has_started, self.finished, moved) = (false, self.finished + 1, true);
                self.desk.relay.release(self.finished);
            }
        }
        waits.extend(self.dialling.iter().map(|link| Wait { peer: link.peer, may_lag: true }));
        Ok(self.desk.relay.progress(|peer| waits.push(Wait { peer, may_lag: true })).map_err(trouble_of)? || moved)
    }

    fn exchange_mail(&mut self, control: &mut Control) -> Result<bool, Trouble> {
        let mut moved = self.desk.has_mail.swap(false, Ordering::Acquire);
        if moved {
            let mail = &mut *self.desk.mail.lock();
            mail.trouble.take().map_or(Ok(()), |error| Err(trouble_of(error)))?;
            self.parts.append(&mut mail.parts);
            self.dialling.clone_from(&mail.dialling);
            mail.to_send.drain(..).for_each(|(peer, channel, offer)| control.offer(peer, channel, offer));
        }
        let keys = self
            .dialling
            .iter()
            .flat_map(|&link| dial::channels(link).into_iter().map(move |channel| (link.peer, channel)));
        let arrived: Vec<_> = keys.filter_map(|key| Some((key, control.take_offer(key.0, key.1)?))).collect();
        if !arrived.is_empty() {
            self.desk.mail.lock().arrived.extend(arrived);
            moved = true;
        }
        Ok(moved)
    }
}

impl Member {
    /// Puts a group of operations on GPU buffers on a stream, and returns without waiting for them.
    ///
    /// They run only while this future or [`Self::relay`] is polled. It waits for a peer that it has not exchanged GPU data with before, and while the stream is far behind. In
    /// the staged mode it returns when they have run. After an error the stream goes on, and the outputs hold garbage.
    ///
    /// # Safety
    /// `stream` is 0 or a stream of the rank's device. The buffers are memory that the device can use, and the rules of
    /// [`Buffers::raw`](crate::Buffers::raw) hold for them, in the stream's order, until the stream has run the group.
    pub async unsafe fn enqueue(&mut self, operations: &[Operation<'_>], stream: usize) -> Result<()> {
        let _ranges = self.open_ranges(operations);
        let name = name_of(operations);
        let front = self.front().map_err(|error| self.report(name, error))?;
        let mut front = front.lock_arc();
        // SAFETY: the contracts are the same.
        let accepted = unsafe { front.accept(operations, stream) }.map_err(|error| self.report(name, error))?;
        let desk = front.desk().clone();
        let relay = self.relay_while(|| desk.is_feeding.load(Ordering::Acquire));
        let (fed, relayed) = zip(front.feed(operations, accepted), relay).await;
        fed.and(relayed)
    }

    /// Serves the calls that have been enqueued, until the stream has run them all and their data has left.
    pub async fn relay(&mut self) -> Result<()> {
        let Some(desk) = self.device.as_ref().map(|device| device.back.desk.clone()) else { return Ok(()) };
        self.relay_while(|| desk.is_busy()).await?;
        desk.relay.check()
    }

    /// Lets sends and receives between hosts, and CollNet, move a GPU buffer with no copy, while the result lives. `None` means that
    /// it is copied as before.
    ///
    /// # Safety
    /// The buffer is not freed until the registration has gone and the calls that use it have run.
    pub unsafe fn register(
        &mut self,
        address: *const u8,
        bytes: usize,
        lifetime: Lifetime,
    ) -> Result<Option<Registration>> {
        // SAFETY: the contracts are the same.
        let registered = self.front().and_then(|front| unsafe { front.lock().register(address, bytes, lifetime) });
        registered.map_err(|error| self.report("register", error))
    }

    /// The calling thread's side of the GPU path, which is opened if it is new.
    pub(crate) fn front(&mut self) -> Result<Arc<Mutex<Front>>> {
        self.check()?;
        if let Some(device) = &self.device {
            return Ok(device.front.clone());
        }
        let front = Front::open(&self.platform, &self.control.roster, &self.executor, &self.connections);
        let front = front.map_err(|error| self.control.fail(error))?;
        let device = Device { back: Back::new(front.desk().clone()), front: Arc::new(Mutex::new(front)) };
        Ok(self.device.insert(Box::new(device)).front.clone())
    }

    /// Releases the stream, gives it a moment to run out, and lets go of the GPU path.
    pub(crate) async fn close_device(&mut self) {
        let Some(device) = self.device.take() else { return };
        let (relay, deadline) = (&device.back.desk.relay, after(self.context(), self.patience.grace));
        relay.halt(Error::new(ErrorKind::InvalidUsage, "the communicator was aborted").on_rank(self.rank()));
        while !relay.has_run_out() && !has_come(self.context(), deadline) {
            task::pause().await;
        }
    }

    async fn relay_while(&mut self, goes_on: impl Fn() -> bool) -> Result<()> {
        self.control.begin_call();
        let mut result = Ok(());
        while result.is_ok() && goes_on() {
            result = match self.relay_once() {
                Ok(stirred) => {
                    rest(stirred).await;
                    self.check()
                }
                Err(trouble) => Err(self.get_to_the_bottom_of(trouble).await),
            };
        }
        self.control.end_call();
        let Err(error) = result else { return Ok(()) };
        let back = &self.device.as_ref().expect("only a GPU path is relayed").back;
        let error = self.report(back.name, error);
        back.desk.fail(error.clone());
        task::moved().await;
        Err(error)
    }

    fn relay_once(&mut self) -> Result<bool, Trouble> {
        self.check().map_err(Trouble::Own)?;
        let Self { device, executor, connections, control, waits, .. } = self;
        let back = &mut device.as_mut().expect("only a GPU path is relayed").back;
        if back.pass(executor, connections, control, waits)? {
            back.stalled_since = None;
            self.service_if_due();
            return Ok(true);
        }
        let (mut since, name) = (back.stalled_since, (!back.has_started).then_some(back.name));
        let news = self.supervise(&mut since, name);
        self.device.iter_mut().for_each(|device| device.back.stalled_since = since);
        let limit = self.patience.timeout + self.patience.grace * GRACES_BEFORE_BLAMING_THE_STREAM;
        if since.is_some_and(|since| has_come(self.context(), since + limit)) {
            let cause = format_args!("its GPU stream has failed or is stuck, {}", self.patience.exceeded());
            return Err(Trouble::Own(Error::new(ErrorKind::Timeout, cause)));
        }
        Ok(news)
    }
}
