//! The fake net and CollNet plugins of the microtests, behind the C tables of `include/ringlab/net.h`.
//!
//! The fakes check the contract. This layer adds what only a C caller can get wrong, such as a null pointer or a closed
//! comm, and it moves the lab's clock: whenever a call answers "not yet", the clock jumps to the next event.
//!
//! # Safety
//! The tables' functions need pointers to be null or valid for what NCCL's header says. Contexts, comms, registrations
//! and requests are never followed, and so may have any value.

mod boundary;
mod coll_net;
mod common;
mod handles;
mod net;
mod requests;
mod stall;
mod tables;

use parking_lot::Mutex;
use ringlab_coll_net::seam::CollNet;
use ringlab_fake_coll_net::FakeCollNet;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::Process;
use ringlab_fake_net::FakeNet;
use ringlab_net::plugin::abi::Logger;
use ringlab_net::seam::{ListenComm, Net};

use self::handles::Handles;
use self::requests::Requests;
use self::stall::Stall;
pub(super) use self::tables::{coll_net_table, net_table};

/// Everything that a lab's plugins have given out.
pub(super) struct Plugins {
    net: FakeNet,
    coll_net: FakeCollNet,
    gpu: FakeGpu,
    /// Marks the listen handles of this lab and of no other, in any process.
    stamp: [u8; 16],
    net_contexts: Handles<Box<dyn Net>>,
    net_listeners: Handles<Box<dyn ListenComm>>,
    net_comms: Handles<net::Endpoint>,
    coll_contexts: Handles<Box<dyn CollNet>>,
    coll_listeners: Handles<coll_net::Listener>,
    coll_comms: Handles<coll_net::Member>,
    requests: Requests,
    stall: Stall,
    /// The logger that the latest `init` was given.
    logger: Mutex<Option<Logger>>,
}

impl Plugins {
    pub(super) fn new(process: &Process) -> Self {
        Self {
            net: FakeNet::new(process),
            coll_net: FakeCollNet::new(process),
            gpu: FakeGpu::new(process),
            stamp: common::new_stamp(),
            net_contexts: Handles::new("context"),
            net_listeners: Handles::new("listen comm"),
            net_comms: Handles::new("comm"),
            coll_contexts: Handles::new("context"),
            coll_listeners: Handles::new("listen comm"),
            coll_comms: Handles::new("comm"),
            requests: Requests::default(),
            stall: Stall::default(),
            logger: Mutex::default(),
        }
    }
}
