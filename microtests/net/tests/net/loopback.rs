//! The socket provider on the operating system's sockets.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_contracts::net::{RULES, Subject};
use ringlab_net::SocketProvider;

use crate::support::World;

const PATIENCE: Duration = Duration::from_secs(60);

/// Real sockets and memory, with an environment that keeps to loopback.
fn context() -> Context {
    let world = World::new(0);
    world.set("NCCL_SOCKET_IFNAME", "=lo");
    Context::new(Os { environment: world.os[0].os().environment, ..Os::real() })
}

#[test]
fn the_socket_provider_keeps_every_rule() {
    for (name, check) in RULES {
        println!("{name}");
        let start = Instant::now();
        let wait = || {
            assert!(start.elapsed() < PATIENCE, "it never ends");
            std::thread::yield_now();
        };
        let end = || (Arc::new(SocketProvider) as _, context());
        check(&Subject { sender: end(), receiver: end(), wait: &wait });
    }
}
