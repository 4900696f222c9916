//! The built-in provider: one TCP connection for each comm, for host memory.
//!
//! The sender first presents the cookie from the listener's handle. After that each message is a 32-bit little-endian
//! length and the payload.

mod connect;
mod listen;
mod queue;
mod recv;
mod send;

use std::collections::BTreeMap;
use std::io;
use std::path::Path;

use parking_lot::Mutex;
use ringlab_base::log::Subsystem;
use ringlab_base::os::Interface;
use ringlab_base::{Context, Error, ErrorKind, Result, interface};

use crate::seam::{
    DeviceHandle, InitConfig, ListenComm, ListenHandle, MemorySupport, Net, Properties, Provider, SendComm,
};

const HEADER_BYTES: usize = size_of::<u32>();
const SPEED_MBPS_UNKNOWN: i32 = 10_000;
const SPEED_FILE_BYTES_MAX: usize = 64;
const COMMS_MAX: i32 = 65_536;

/// The provider that needs only TCP. Its name is `Socket`.
#[derive(Clone, Copy, Debug, Default)]
pub struct SocketProvider;

impl Provider for SocketProvider {
    fn name(&self) -> &str {
        "Socket"
    }

    fn init(&self, context: &Context, config: &InitConfig) -> Result<Box<dyn Net>> {
        let interfaces = interface::choose(context, config.towards)?;
        for (device, Interface { name, address, .. }) in interfaces.iter().enumerate() {
            context.log().info(Subsystem::Net, format_args!("NET/Socket: device {device} is {name} ({address})"));
        }
        Ok(Box::new(SocketNet { context: context.clone(), interfaces, attempts: Mutex::default() }))
    }
}

struct SocketNet {
    context: Context,
    interfaces: Vec<Interface>,
    /// Connections that have not yet presented their cookie.
    attempts: Mutex<BTreeMap<connect::Cookie, connect::ConnectState>>,
}

impl SocketNet {
    fn interface(&self, device: usize) -> Result<&Interface> {
        let missing = || Error::new(ErrorKind::Internal, format_args!("Socket has no device {device}"));
        self.interfaces.get(device).ok_or_else(missing)
    }
}

impl Net for SocketNet {
    fn devices(&self) -> Result<usize> {
        Ok(self.interfaces.len())
    }

    fn properties(&self, device: usize) -> Result<Properties> {
        let name = self.interface(device)?.name.clone();
        let (files, directory) = (&self.context.os().files, Path::new("/sys/class/net").join(&name));
        let speed = files.read(&directory.join("speed"), SPEED_FILE_BYTES_MAX).unwrap_or_default();
        let speed = String::from_utf8_lossy(&speed).trim().parse().ok().filter(|&speed| speed > 0);
        Ok(Properties {
            name,
            pci_path: files.resolve(&directory.join("device")).ok(),
            guid: device as u64,
            memory: MemorySupport { host: true, device: false, dma_buf: false },
            speed_mbps: speed.unwrap_or(SPEED_MBPS_UNKNOWN),
            max_comms: COMMS_MAX,
            members: vec![device as i32],
            ..Properties::default()
        })
    }

    fn listen(&self, device: usize, handle: &mut ListenHandle) -> Result<Box<dyn ListenComm>> {
        listen::open(&self.context, self.interface(device)?, handle)
    }

    fn connect(
        &self,
        device: usize,
        handle: &mut ListenHandle,
        _offload: Option<&mut DeviceHandle>,
    ) -> Result<Option<Box<dyn SendComm>>> {
        let stream = connect::advance(self.context.os(), self.interface(device)?, handle, &mut self.attempts.lock())?;
        Ok(stream.map(send::open))
    }

    fn finalize(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

/// The result of a socket call, or `None` if the call must be retried. A failure that the peer caused is a remote
/// error.
#[track_caller]
fn attempt<T>(call: &str, outcome: io::Result<T>) -> Result<Option<T>> {
    use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionRefused, ConnectionReset, Interrupted, WouldBlock};
    match outcome {
        Ok(value) => Ok(Some(value)),
        Err(error) => match error.kind() {
            WouldBlock | Interrupted => Ok(None),
            BrokenPipe | ConnectionAborted | ConnectionRefused | ConnectionReset => {
                Err(Error::new(ErrorKind::Remote, format_args!("{call}: {error}")))
            }
            _ => Err(Error::system(call, error)),
        },
    }
}
