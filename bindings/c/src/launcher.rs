//! The one thing that the library tells `ringlab run`.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Once;

/// Says that this process has learnt of another rank's failure, so that its own exit is not taken for the cause.
pub(crate) fn report_bystander() {
    static REPORT: Once = Once::new();
    // Without it the launcher may only pick the wrong exit status.
    REPORT.call_once(|| drop(std::env::var("RINGLAB_BYSTANDER").map(|name| knock(&name))));
}

fn knock(name: &str) -> io::Result<usize> {
    let socket = UnixDatagram::unbound()?;
    socket.set_nonblocking(true)?;
    socket.send_to_addr(&[0], &SocketAddr::from_abstract_name(name)?)
}
