//! The plugin, its context, and the way to a connection.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::{Context, Result};
use ringlab_fake_machine::{Call, Process};
use ringlab_net::seam::{
    Attributes, Buffer, DeviceHandle, InitConfig, ListenComm, ListenHandle, Net, Offload, Properties, Provider,
    RecvComm, SendComm,
};

use crate::calls::{ACCEPT, CLOSE_LISTEN, CONNECT, DEVICES, FINALIZE, GET_PROPERTIES, INIT, LISTEN, SET_NET_ATTR};
use crate::devices;
use crate::end::Side;
use crate::held::Held;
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
        let held = Held::context(self.nic.init(context, &INIT)?, "net context");
        let (device_count, fabric) = (devices::cards(&held.nic).len(), held.nic.process.lab().shared());
        Ok(Box::new(Session { held, device_count, hints: self.hints.clone(), fabric }))
    }
}

struct Session {
    held: Held,
    device_count: usize,
    hints: Arc<Mutex<Attributes>>,
    fabric: Arc<Fabric>,
}

impl Session {
    fn enter_on(&self, call: &Call, device: usize) -> Result<()> {
        self.held.nic.enter(call)?;
        self.held.nic.require(call, device < self.device_count, format_args!("there is no device {device}"))
    }
}

impl Net for Session {
    fn devices(&self) -> Result<usize> {
        self.held.nic.enter(&DEVICES).map(|()| self.device_count)
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        self.enter_on(&GET_PROPERTIES, device)?;
        Ok(devices::describe(&self.held.nic, device))
    }

    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
        self.enter_on(&LISTEN, device)?;
        let held = self.held.open("net listen comm");
        let waits_for_receiver = self.held.nic.choose(self.held.nic.traits().waits_for_receiver);
        let wire = Wire { receiver: self.held.nic.process.rank(), waits_for_receiver, ..Wire::default() };
        let wire = Arc::new(Mutex::new(wire));
        self.fabric.0.lock().insert(held.number(), wire.clone());
        handle[..24].copy_from_slice([MARK, held.number().to_le_bytes(), [0; 8]].as_flattened());
        Ok(Box::new(Listener { held, fabric: self.fabric.clone(), wire: Some(wire), retry_at: None, record: None }))
    }

    fn connect(
        &self,
        device: usize,
        handle: &mut ListenHandle,
        _offload: Option<&mut DeviceHandle>,
    ) -> Result<Option<Box<dyn SendComm>>> {
        self.enter_on(&CONNECT, device)?;
        let nic = &self.held.nic;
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
        Ok(Some(Box::new(Sender::new(self.held.open("net send comm"), shared.clone()))))
    }

    fn takes_attributes(&self) -> bool {
        self.held.nic.traits().hints
    }

    fn set_attributes(&self, attributes: &Attributes) -> Result<()> {
        self.held.nic.enter(&SET_NET_ATTR)?;
        if !self.takes_attributes() {
            return Err(self.held.nic.misuse(&SET_NET_ATTR, "the plugin has no such call"));
        }
        *self.hints.lock() = *attributes;
        Ok(())
    }

    fn finalize(self: Box<Self>) -> Result<()> {
        self.held.finalize(&FINALIZE)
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
    held: Held,
    fabric: Arc<Fabric>,
    /// Until it is accepted.
    wire: Option<Arc<Mutex<Wire>>>,
    retry_at: Option<Duration>,
    /// What it wrote into the device handle, which must still be there on a retry.
    record: Option<Buffer>,
}

impl ListenComm for Listener {
    fn accept(&mut self, offload: Option<&mut DeviceHandle>) -> Result<Option<Box<dyn RecvComm>>> {
        let nic = &self.held.nic;
        nic.enter(&ACCEPT)?;
        if let Some(handle) = offload.filter(|_| nic.traits().unpack) {
            let record = Buffer { address: self.held.number() as usize, bytes: 1 };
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
        let receiver = Receiver::new(self.held.open("net receive comm"), shared.clone());
        self.wire = None;
        Ok(Some(Box::new(receiver)))
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.held.close(&CLOSE_LISTEN)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if !self.held.hangs_up() {
            return;
        }
        self.fabric.0.lock().remove(&self.held.number());
        if let Some(wire) = &self.wire {
            Receives::hang_up(&self.held.nic, &mut wire.lock());
        }
    }
}
