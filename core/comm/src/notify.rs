//! What a rank tells `ringlab run`, in datagrams to the abstract socket that a variable names.
//!
//! The first byte says what a datagram is. Without it the launcher can only diagnose by the exit status.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::Once;
use std::time::Duration;

use ringlab_base::{Context, Error};

/// The launcher reads at once, unless it has been stopped.
const SEND_TIME: Duration = Duration::from_secs(1);

/// Says that this process has learnt of another rank's failure, so that its own exit is not taken for the cause.
pub fn report_bystander(context: &Context) {
    static REPORT: Once = Once::new();
    REPORT.call_once(|| send(context, "B"));
}

/// Says that calls failed after they had returned. `token` is a word that no other such failure has.
pub(crate) fn report_unreported(context: &Context, token: &str, error: &Error) {
    send(context, &format!("F{token} {error}"));
}

/// Says that the program has since been given that error.
pub(crate) fn report_given(context: &Context, token: &str) {
    send(context, &format!("S{token}"));
}

fn send(context: &Context, text: &str) {
    let deliver = |name: String| -> io::Result<usize> {
        let socket = UnixDatagram::unbound()?;
        socket.set_write_timeout(Some(SEND_TIME))?;
        socket.send_to_addr(text.as_bytes(), &SocketAddr::from_abstract_name(name)?)
    };
    drop(context.os().environment.variable("RINGLAB_BYSTANDER").map(deliver));
}
