//! The plugin, its context, and the way to a group.

use std::sync::Arc;

use parking_lot::Mutex;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_coll_net::seam::{CollComm, CollNet, Connect, ListenComm, ListenHandle, Properties, Provider, Reduction};
use ringlab_fake_machine::description::network::CollNetTraits;
use ringlab_fake_machine::description::{Nic as Card, NicKind};
use ringlab_fake_machine::{Call, Process, Status};
use ringlab_fake_net::parts::{Held, Nic};
use ringlab_reduce::{DataType, ReduceOp};

use crate::calls::{CLOSE_LISTEN, CONNECT, DEVICES, FINALIZE, GET_PROPERTIES, INIT, LISTEN, REDUCE_SUPPORT};
use crate::comm::Comm;
use crate::switch::{Fabric, Name, Presence, Switch};

/// A handle's words: this mark, the listener's number, and its process.
const MARK: [u8; 8] = *b"fake-col";

/// The fake plugin of one process. Its name is `Fake`.
pub struct FakeCollNet(Nic);

impl FakeCollNet {
    /// The plugin as this process sees it.
    pub fn new(process: &Process) -> Self {
        Self(Nic::new(process))
    }
}

impl Provider for FakeCollNet {
    fn name(&self) -> &str {
        "Fake"
    }

    fn init(&self, context: &Context, _comm_id: u64) -> Result<Box<dyn CollNet>> {
        Ok(Box::new(Session(Held::context(self.0.init(context, &INIT)?, "CollNet context"))))
    }
}

pub(crate) fn traits(nic: &Nic) -> &CollNetTraits {
    &nic.process.machine().network.coll_net
}

pub(crate) fn reduces(nic: &Nic, Reduction { datatype, op }: Reduction) -> bool {
    let is_known = matches!(op, ReduceOp::Prod | ReduceOp::Max | ReduceOp::Min) && !traits(nic).sum_only;
    (op == ReduceOp::Sum || is_known) && datatype.size_bytes() >= traits(nic).element_bytes_min.into()
}

fn cards(nic: &Nic) -> impl Iterator<Item = &Card> {
    nic.process.machine().nics.iter().filter(|card| traits(nic).present && card.up && card.kind != NicKind::Ethernet)
}

fn card<'a>(nic: &'a Nic, call: &Call, device: usize) -> Result<&'a Card> {
    nic.enter(call)?;
    cards(nic).nth(device).ok_or_else(|| nic.misuse(call, format_args!("there is no device {device}")))
}

struct Session(Held);

impl CollNet for Session {
    fn devices(&self) -> Result<usize> {
        self.0.nic.enter(&DEVICES).map(|()| cards(&self.0.nic).count())
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        let nic = &self.0.nic;
        let (card, mut properties) = (card(nic, &GET_PROPERTIES, device)?, Properties::default());
        (properties.name, properties.pci_path) = (card.name.clone(), Some(card.pci_path().into()));
        (properties.memory, properties.force_flush) = (nic.memory(), nic.traits().force_flush);
        properties.speed_mbps = card.speed_mbps.try_into().unwrap_or(i32::MAX);
        properties.max_coll_bytes = traits(nic).operation_bytes_max;
        Ok(properties)
    }

    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
        card(&self.0.nic, &LISTEN, device)?;
        let held = self.0.open("CollNet listen comm");
        let words = [MARK, held.number().to_le_bytes(), (held.nic.process.rank() as u64).to_le_bytes()];
        handle[..size_of_val(&words)].copy_from_slice(words.as_flattened());
        Ok(Box::new(Listener(held)))
    }

    fn supports(&self, datatype: DataType, op: ReduceOp) -> Result<bool> {
        self.0.nic.enter(&REDUCE_SUPPORT).map(|()| reduces(&self.0.nic, Reduction { datatype, op }))
    }

    fn has_windows(&self) -> bool {
        traits(&self.0.nic).windows
    }

    fn finalize(self: Box<Self>) -> Result<()> {
        self.0.finalize(&FINALIZE)
    }
}

struct Listener(Held);

impl ListenComm for Listener {
    fn connect(self: Box<Self>, handles: &[ListenHandle], rank: usize) -> Box<dyn Connect> {
        let read = |handle: &ListenHandle| match handle.as_chunks().0 {
            [MARK, number, process, ..] => Some((u64::from_le_bytes(*number), u64::from_le_bytes(*process) as usize)),
            _ => None,
        };
        let names = handles.iter().map(read).collect::<Option<_>>().unwrap_or_default();
        Box::new(Job { listener: self.0, names, member: rank, has_begun: false, seat: None })
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.0.close(&CLOSE_LISTEN)
    }
}

/// A member's place in a group. The others find it gone once it is dropped, unless its process is frozen.
pub(crate) struct Seat {
    nic: Nic,
    pub(crate) switch: Arc<Mutex<Switch>>,
    pub(crate) member: usize,
}

impl Drop for Seat {
    fn drop(&mut self) {
        if self.nic.process.status() != Status::Hung {
            let mut switch = self.switch.lock();
            switch.presence[self.member] = Presence::Gone;
            switch.wake_all(&self.nic);
        }
    }
}

struct Job {
    listener: Held,
    /// It is empty if any handle did not come from `listen`.
    names: Vec<Name>,
    member: usize,
    has_begun: bool,
    /// From the start of the call to its end.
    seat: Option<Seat>,
}

impl Job {
    fn begin(&self) -> Result<Seat> {
        let (nic, member) = (&self.listener.nic, self.member);
        nic.enter(&CONNECT)?;
        let is_own = self.names.get(member).is_some_and(|&(number, _)| number == self.listener.number());
        nic.require(&CONNECT, is_own, "the handles are not the members' own, in order")?;
        let new = || {
            let reports_loss = nic.choose(traits(nic).reports_loss);
            Arc::new(Mutex::new(Switch::new(self.names.iter().map(|&(_, rank)| rank).collect(), reports_loss)))
        };
        let fabric = nic.process.lab().shared::<Fabric>();
        let shared = fabric.0.lock().entry(self.names.clone()).or_insert_with(new).clone();
        let mut switch = shared.lock();
        switch.presence[member] = Presence::Joined;
        if switch.presence.iter().all(|&presence| presence == Presence::Joined) {
            switch.formed_at = switch.wake_all(nic);
            fabric.0.lock().remove(&self.names);
        }
        Ok(Seat { nic: nic.clone(), switch: shared.clone(), member })
    }
}

impl Connect for Job {
    fn blocks(&self) -> bool {
        false
    }

    fn advance(&mut self) -> Result<Option<Box<dyn CollComm>>> {
        if !std::mem::replace(&mut self.has_begun, true) {
            self.seat = Some(self.begin()?);
        }
        let nic = &self.listener.nic;
        let seat = self.seat.take().ok_or_else(|| nic.misuse(&CONNECT, "the call has ended"))?;
        let (formed_at, has_lost) = {
            let switch = seat.switch.lock();
            (
                switch.formed_at.get(self.member).copied(),
                switch.reports_loss && switch.presence.contains(&Presence::Gone),
            )
        };
        match formed_at {
            Some(time) if time <= nic.process.now() => {
                Ok(Some(Box::new(Comm::new(self.listener.open("CollNet comm"), seat))))
            }
            None if has_lost => Err(gone()),
            _ => {
                self.seat = Some(seat);
                Ok(None)
            }
        }
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.listener.close(&CLOSE_LISTEN)
    }
}

pub(crate) fn gone() -> Error {
    Error::new(ErrorKind::Remote, "a member of the CollNet group is gone")
}
