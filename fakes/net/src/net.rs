//! The plugin, its context, and the way to a connection.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::{Context, Result};
use ringlab_fake_machine::{Call, Process, Resource};
use ringlab_net::seam::{
    Attributes, Buffer, DeviceHandle, InitConfig, ListenComm, ListenHandle, Net, Offload, Properties, Provider,
    RecvComm, SendComm,
};

use crate::calls::{ACCEPT, CLOSE_LISTEN, CONNECT, DEVICES, FINALIZE, GET_PROPERTIES, INIT, LISTEN, SET_NET_ATTR};
use crate::devices;
use crate::end::{Member, Side};
use crate::nic::{Nic, gone};
use crate::recv::{Receiver, Receives};
use crate::send::Sender;
use crate::wire::{Fabric, Wire};

/// A handle's words: this mark, the listener's number, and when a refused `connect` may be retried.
const MARK: [u8; 8] = *b"fake-net";

/// The fake plugin of one process. Its name is `Fake`.
pub struct FakeNet {
    nic: Nic,
    hints: Arc<Mutex<Attributes>>,
}

impl FakeNet {
    /// The plugin as this process sees it.
    pub fn new(process: &Process) -> Self {
        Self { nic: Nic::new(process), hints: Arc::new(Mutex::new(Attributes::UNKNOWN)) }
    }

    /// What it was last told through `setNetAttr`.
    pub fn hints(&self) -> Attributes {
        *self.hints.lock()
    }
}

impl Provider for FakeNet {
    fn name(&self) -> &str {
        "Fake"
    }

    fn init(&self, context: &Context, _config: &InitConfig) -> Result<Box<dyn Net>> {
        let nic = self.nic.init(context, &INIT)?;
        let (resource, fabric) = (nic.process.acquire("net context"), nic.process.lab().shared());
        let (device_count, hints) = (devices::cards(&nic).len(), self.hints.clone());
        Ok(Box::new(Session { nic, device_count, hints, resource, fabric, open: Arc::default() }))
    }
}

struct Session {
    nic: Nic,
    device_count: usize,
    hints: Arc<Mutex<Attributes>>,
    resource: Resource,
    fabric: Arc<Fabric>,
    /// How many of its comms and listeners are open.
    open: Arc<AtomicUsize>,
}

impl Session {
    fn enter_on(&self, call: &Call, device: usize) -> Result<()> {
        self.nic.enter(call)?;
        if device >= self.device_count {
            return Err(self.nic.misuse(call, format_args!("there is no device {device}")));
        }
        Ok(())
    }
}

impl Net for Session {
    fn devices(&self) -> Result<usize> {
        self.nic.enter(&DEVICES).map(|()| self.device_count)
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        self.enter_on(&GET_PROPERTIES, device)?;
        Ok(devices::describe(&self.nic, device))
    }

    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
        self.enter_on(&LISTEN, device)?;
        let member = Member::new(&self.nic, &self.open, "net listen comm");
        let waits_for_receiver = self.nic.choose(self.nic.traits().waits_for_receiver);
        let wire = Wire { receiver: self.nic.process.rank(), waits_for_receiver, ..Wire::default() };
        let wire = Arc::new(Mutex::new(wire));
        self.fabric.0.lock().insert(member.number(), wire.clone());
        handle[..24].copy_from_slice([MARK, member.number().to_le_bytes(), [0; 8]].as_flattened());
        Ok(Box::new(Listener { member, fabric: self.fabric.clone(), wire: Some(wire), retry_at: None, record: None }))
    }

    fn connect(
        &self,
        device: usize,
        handle: &mut ListenHandle,
        _offload: Option<&mut DeviceHandle>,
    ) -> Result<Option<Box<dyn SendComm>>> {
        self.enter_on(&CONNECT, device)?;
        let nic = &self.nic;
        let [MARK, number, retry_at, ..] = handle.as_chunks_mut::<8>().0 else {
            return Err(nic.misuse(&CONNECT, "the handle did not come from listen"));
        };
        let shared = self.fabric.0.lock().get(&u64::from_le_bytes(*number)).cloned().ok_or_else(|| gone("listener"))?;
        let mut wire = shared.lock();
        if nic.has_crashed(wire.receiver) {
            return Err(gone("listener"));
        }
        if wire.connected_at.is_some() {
            return Err(nic.misuse(&CONNECT, "the handle has been used before"));
        }
        wire.sender = Some(nic.process.rank());
        wire.sender_is_blocked = wire.waits_for_receiver && !wire.is_accepting;
        if wire.sender_is_blocked || refuses_in_handle(nic, retry_at) {
            return Ok(None);
        }
        wire.connected_at = Some(nic.wake_soon(wire.receiver));
        Ok(Some(Box::new(Sender::new(Member::new(nic, &self.open, "net send comm"), shared.clone()))))
    }

    fn takes_attributes(&self) -> bool {
        self.nic.traits().hints
    }

    fn set_attributes(&self, attributes: &Attributes) -> Result<()> {
        self.nic.enter(&SET_NET_ATTR)?;
        if !self.takes_attributes() {
            return Err(self.nic.misuse(&SET_NET_ATTR, "the plugin has no such call"));
        }
        *self.hints.lock() = *attributes;
        Ok(())
    }

    fn finalize(self: Box<Self>) -> Result<()> {
        let outcome = self.nic.enter(&FINALIZE);
        self.nic.process.release(self.resource);
        match self.open.load(std::sync::atomic::Ordering::Relaxed) {
            0 => outcome,
            open => Err(self.nic.misuse(&FINALIZE, format_args!("comms are still open: {open}"))),
        }
    }
}

/// Keeps a refusal in the caller's handle, as a plugin may.
fn refuses_in_handle(nic: &Nic, word: &mut [u8; 8]) -> bool {
    let mut retry_at = u64::from_le_bytes(*word).checked_sub(1).map(Duration::from_nanos);
    let refuses = nic.refuses(&mut retry_at);
    *word = retry_at.map_or(0, |time| time.as_nanos() as u64 + 1).to_le_bytes();
    refuses
}

struct Listener {
    member: Member,
    fabric: Arc<Fabric>,
    /// Until it is accepted.
    wire: Option<Arc<Mutex<Wire>>>,
    retry_at: Option<Duration>,
    /// What it wrote into the device handle, which must still be there on a retry.
    record: Option<Buffer>,
}

impl ListenComm for Listener {
    fn accept(&mut self, offload: Option<&mut DeviceHandle>) -> Result<Option<Box<dyn RecvComm>>> {
        let nic = &self.member.nic;
        nic.enter(&ACCEPT)?;
        if let Some(handle) = offload.filter(|_| nic.traits().unpack) {
            let record = Buffer { address: self.member.number() as usize, bytes: 1 };
            if handle.record != self.record.replace(record).unwrap_or_default() {
                return Err(nic.misuse(&ACCEPT, "the device handle was not kept between retries"));
            }
            *handle = DeviceHandle { offload: Offload::UNPACK, record, needs_proxy_progress: true };
        }
        let shared = self.wire.as_ref().ok_or_else(|| nic.misuse(&ACCEPT, "the connection was accepted before"))?;
        let mut wire = shared.lock();
        if !std::mem::replace(&mut wire.is_accepting, true)
            && let Some(sender) = wire.unblock_sender()
        {
            nic.wake_soon(sender);
        }
        if wire.connected_at.is_none_or(|time| nic.process.now() < time) || nic.refuses(&mut self.retry_at) {
            return Ok(None);
        }
        drop(wire);
        let receiver = Receiver::new(self.member.sibling("net receive comm"), shared.clone());
        self.wire = None;
        Ok(Some(Box::new(receiver)))
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.member.close(&CLOSE_LISTEN)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if !self.member.hangs_up() {
            return;
        }
        self.fabric.0.lock().remove(&self.member.number());
        if let Some(wire) = &self.wire {
            Receives::hang_up(&self.member.nic, &mut wire.lock());
        }
    }
}
