//! Calls that fail after they have returned, and what the launcher hears of them.

use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::time::Duration;

use ringlab_comm::{Communicator, Operation};

use super::{communicators, platform, sum};

/// Rank 0, once a barrier in its background has failed by what `peer` did, and a way to read the launcher's next mail.
fn with_lost_barrier(test: &str, peer: impl FnOnce(&Communicator)) -> (Communicator, impl Fn() -> String) {
    let name = format!("ringlab-{test}-{}", std::process::id());
    let mailbox = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
    mailbox.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let next = move || {
        let mut buffer = [0; 1024];
        let count = mailbox.recv(&mut buffer).unwrap();
        String::from_utf8_lossy(&buffer[..count]).into_owned()
    };
    let [own, other] = communicators(&platform(&[("RINGLAB_BYSTANDER", &name)]));
    own.submit(vec![Operation::barrier()]);
    peer(&other);
    let mail = next();
    assert!(mail.starts_with('F') && mail.contains("rank 1"), "{mail}");
    (own, next)
}

#[test]
fn revoking_does_not_erase_a_failure_that_came_before() {
    let (own, _) = with_lost_barrier("before", |other| assert!(other.run(&sum(&mut [1])).is_err()));
    own.revoke().unwrap();
    assert!(own.destroy().unwrap_err().cause().contains("ranks disagree"));
}

#[test]
fn revoking_gives_up_work_that_a_peer_gave_up_a_moment_sooner() {
    let (own, next) = with_lost_barrier("sooner", Communicator::abort);
    own.revoke().unwrap();
    assert!(own.destroy().is_ok() && next().starts_with('S'));
}
