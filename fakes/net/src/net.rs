//! The plugin, its context, and connection set-up.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::{Context, Error, Result};
use ringlab_fake_machine::{Call, Process};
use ringlab_net::seam::{
    Attributes, Buffer, DeviceHandle, InitConfig, ListenComm, ListenHandle, Net, Offload, Properties, Provider,
    RecvComm, SendComm,
};

use crate::calls::{
    ACCEPT, CLOSE_LISTEN, CONNECT, DEVICES, FINALIZE, GET_PROPERTIES, INIT, LISTEN, MAKE_V_DEVICE, SET_NET_ATTR,
};
use crate::connection::{Connection, Listeners, OwnAddresses};
use crate::devices;
use crate::endpoint::Side;
use crate::env::{PluginEnv, gone};
use crate::link::{Link, LinkAddress, LinkListener};
use crate::object::PluginObject;
use crate::recv::{Receiver, Receives};
use crate::send::Sender;
use crate::virtual_devices::VirtualDevices;

/// The first word of a listen handle. The next two are the listener's number and the time at which a refused `connect`
/// may be retried.
const HANDLE_MAGIC: [u8; 8] = *b"fake-net";
/// Where the handle of a real process has the address at which other processes reach its listener.
const LINK_ADDRESS: std::ops::Range<usize> = 48..64;

/// The fake plugin of one process. Its name is `Fake`.
pub struct FakeNet {
    env: PluginEnv,
    hints: Arc<Mutex<Attributes>>,
    virtual_devices: VirtualDevices,
}

impl FakeNet {
    /// The plugin as this process sees it.
    pub fn new(process: &Process) -> Self {
        let hints = Arc::new(Mutex::new(Attributes::UNKNOWN));
        Self { env: PluginEnv::new(process), hints, virtual_devices: VirtualDevices::default() }
    }

    /// The attributes that were last passed to `setNetAttr`.
    pub fn hints(&self) -> Attributes {
        *self.hints.lock()
    }

    /// `init`, for a C caller. Before v11 there is no `finalize`, so the context is then no leak.
    pub fn init_from_c(&self, has_finalize: bool) -> Result<Box<dyn Net>> {
        self.env.enter(&INIT)?;
        let context = self.context(self.env.clone());
        if !has_finalize {
            context.object.keep_open();
        }
        Ok(Box::new(context))
    }

    /// `makeVDevice`, with at least one member. Gives the number of the new device.
    pub fn make_virtual_device(&self, members: &[usize]) -> Result<usize> {
        self.virtual_devices.make(&self.env, &MAKE_V_DEVICE, &devices::nics(&self.env), members)
    }

    fn context(&self, env: PluginEnv) -> NetContext {
        let object = PluginObject::context(env, "net context");
        let (physical_count, listeners) = (devices::nics(&object.env).len(), object.env.process.lab().shared());
        let (virtual_devices, hints) = (self.virtual_devices.clone(), self.hints.clone());
        NetContext { object, physical_count, virtual_devices, hints, listeners }
    }
}

impl Provider for FakeNet {
    fn name(&self) -> &str {
        "Fake"
    }

    fn init(&self, context: &Context, _config: &InitConfig) -> Result<Box<dyn Net>> {
        Ok(Box::new(self.context(self.env.init(context, &INIT)?)))
    }
}

struct NetContext {
    object: PluginObject,
    physical_count: usize,
    virtual_devices: VirtualDevices,
    hints: Arc<Mutex<Attributes>>,
    listeners: Arc<Listeners>,
}

impl NetContext {
    fn device_count(&self) -> usize {
        self.physical_count + self.virtual_devices.count()
    }

    /// Lets other processes reach a listener, if this one is real.
    fn listen_for_links(&self, handle: &mut ListenHandle) -> Result<Option<LinkListener>> {
        let process = &self.object.env.process;
        if !process.is_real() {
            return Ok(None);
        }
        let (listener, address) = LinkListener::open().map_err(|error| Error::system("opening a socket", error))?;
        process.lab().shared::<OwnAddresses>().0.lock().insert(address);
        handle[LINK_ADDRESS].copy_from_slice(&address);
        Ok(Some(listener))
    }

    /// The address in a handle that came from another real process.
    fn foreign_address(&self, handle: &ListenHandle) -> Option<LinkAddress> {
        let (process, address) = (&self.object.env.process, handle[LINK_ADDRESS].try_into().ok()?);
        (process.is_real() && !process.lab().shared::<OwnAddresses>().0.lock().contains(&address)).then_some(address)
    }

    fn connect_link(&self, address: LinkAddress) -> Result<Box<dyn SendComm>> {
        let link = Link::connect(address).map_err(|error| match error.kind() {
            std::io::ErrorKind::ConnectionRefused => gone("listener"),
            _ => Error::system("opening a socket", error),
        })?;
        let rank = self.object.env.process.rank();
        let connection = Connection { link: Some(link), receiver: rank, sender: Some(rank), ..Connection::default() };
        Ok(Box::new(Sender::new(self.object.open("net send comm"), Arc::new(Mutex::new(connection)))))
    }

    fn enter_on(&self, call: &Call, device: usize) -> Result<()> {
        self.object.env.enter(call)?;
        self.object.env.require(call, device < self.device_count(), format_args!("there is no device {device}"))
    }
}

impl Net for NetContext {
    fn devices(&self) -> Result<usize> {
        self.object.env.enter(&DEVICES).map(|()| self.device_count())
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        self.enter_on(&GET_PROPERTIES, device)?;
        let env = &self.object.env;
        Ok(env.claims(
            device,
            self.virtual_devices.describe(device, self.physical_count, |nic| devices::describe(env, nic)),
        ))
    }

    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
        self.enter_on(&LISTEN, device)?;
        self.object.env.require_no_decoy(&LISTEN, device)?;
        let links = self.listen_for_links(handle)?;
        let object = self.object.open("net listen comm");
        let waits_for_receiver = self.object.env.choose(self.object.env.traits().waits_for_receiver);
        let connection =
            Connection { receiver: self.object.env.process.rank(), waits_for_receiver, ..Connection::default() };
        let connection = Arc::new(Mutex::new(connection));
        self.listeners.0.lock().insert(object.number(), connection.clone());
        handle[..24].copy_from_slice([HANDLE_MAGIC, object.number().to_le_bytes(), [0; 8]].as_flattened());
        Ok(Box::new(Listener {
            object,
            listeners: self.listeners.clone(),
            connection: Some(connection),
            links,
            retry_at: None,
            record: None,
        }))
    }

    fn connect(
        &self,
        device: usize,
        handle: &mut ListenHandle,
        _offload: Option<&mut DeviceHandle>,
    ) -> Result<Option<Box<dyn SendComm>>> {
        self.enter_on(&CONNECT, device)?;
        self.object.env.require_no_decoy(&CONNECT, device)?;
        let (env, foreign) = (&self.object.env, self.foreign_address(handle));
        let [HANDLE_MAGIC, number, retry_at, ..] = handle.as_chunks_mut::<8>().0 else {
            return Err(env.misuse(&CONNECT, "the handle did not come from listen"));
        };
        if let Some(address) = foreign {
            return (!refuses_in_handle(env, retry_at)).then(|| self.connect_link(address)).transpose();
        }
        let shared =
            self.listeners.0.lock().get(&u64::from_le_bytes(*number)).cloned().ok_or_else(|| gone("listener"))?;
        let mut connection = shared.lock();
        if env.sees_gone(connection.receiver, false) {
            return Err(gone("listener"));
        }
        if connection.connected_at.is_some() {
            return Err(env.misuse(&CONNECT, "the handle has been used before"));
        }
        connection.sender = Some(env.process.rank());
        connection.sender_is_blocked = connection.waits_for_receiver && !connection.is_accepting;
        if connection.sender_is_blocked || refuses_in_handle(env, retry_at) {
            return Ok(None);
        }
        connection.connected_at = Some(env.wake_soon(connection.receiver));
        Ok(Some(Box::new(Sender::new(self.object.open("net send comm"), shared.clone()))))
    }

    fn takes_attributes(&self) -> bool {
        self.object.env.traits().hints
    }

    fn set_attributes(&self, attributes: &Attributes) -> Result<()> {
        self.object.env.enter(&SET_NET_ATTR)?;
        if !self.takes_attributes() {
            return Err(self.object.env.misuse(&SET_NET_ATTR, "the plugin has no such call"));
        }
        *self.hints.lock() = *attributes;
        Ok(())
    }

    fn finalize(self: Box<Self>) -> Result<()> {
        self.object.finalize(&FINALIZE)
    }
}

/// Decides whether `connect` says "try again". The retry time is stored in the caller's handle, as the contract allows.
fn refuses_in_handle(env: &PluginEnv, word: &mut [u8; 8]) -> bool {
    let mut retry_at = u64::from_le_bytes(*word).checked_sub(1).map(Duration::from_nanos);
    let refuses = env.refuses(&mut retry_at);
    *word = retry_at.map_or(0, |time| time.as_nanos() as u64 + 1).to_le_bytes();
    refuses
}

struct Listener {
    object: PluginObject,
    listeners: Arc<Listeners>,
    /// The pending connection. It is `None` once it has been accepted.
    connection: Option<Arc<Mutex<Connection>>>,
    /// Where other processes connect, until there is a sender.
    links: Option<LinkListener>,
    retry_at: Option<Duration>,
    /// The record that `accept` wrote into the device handle, which must still be there on a retry.
    record: Option<Buffer>,
}

impl ListenComm for Listener {
    fn accept(&mut self, offload: Option<&mut DeviceHandle>) -> Result<Option<Box<dyn RecvComm>>> {
        let env = &self.object.env;
        env.enter(&ACCEPT)?;
        if let Some(handle) = offload.filter(|_| env.traits().unpack) {
            let record = Buffer { address: self.object.number() as usize, bytes: 1 };
            if handle.record != self.record.replace(record).unwrap_or_default() {
                return Err(env.misuse(&ACCEPT, "the device handle was not kept between retries"));
            }
            *handle = DeviceHandle { offload: Offload::UNPACK, record, needs_proxy_progress: true };
        }
        let shared =
            self.connection.as_ref().ok_or_else(|| env.misuse(&ACCEPT, "the connection was accepted before"))?;
        let mut connection = shared.lock();
        if connection.sender.is_some() {
            self.links = None;
        }
        let link = self.links.as_ref().map(LinkListener::accept).transpose();
        if let Some(link) = link.map_err(|error| Error::system("accepting on a socket", error))?.flatten() {
            // The other process cannot learn what is posted here, so its sends never wait for their receives.
            (self.links, connection.link, connection.waits_for_receiver) = (None, Some(link), false);
            // The other process has no rank in this lab, so this one stands for it.
            connection.sender = Some(connection.receiver);
            connection.connected_at = Some(env.wake_soon(connection.receiver));
        }
        if !std::mem::replace(&mut connection.is_accepting, true)
            && let Some(sender) = connection.unblock_sender()
        {
            env.wake_soon(sender);
        }
        if connection.connected_at.is_none_or(|time| env.process.now() < time) || env.refuses(&mut self.retry_at) {
            return Ok(None);
        }
        drop(connection);
        let receiver = Receiver::new(self.object.open("net receive comm"), shared.clone());
        self.connection = None;
        Ok(Some(Box::new(receiver)))
    }

    fn close(mut self: Box<Self>) -> Result<()> {
        self.object.close(&CLOSE_LISTEN)
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if !self.object.disconnects_on_drop() {
            return;
        }
        self.listeners.0.lock().remove(&self.object.number());
        if let Some(connection) = &self.connection {
            Receives::disconnect(&self.object.env, &mut connection.lock());
        }
    }
}
