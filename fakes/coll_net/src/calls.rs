//! The plugin's calls, as the fault plan and the ledger know them.

use std::fmt::Display;
use std::time::Duration;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_fake_machine::description::network::{CollNetTraits, NetTraits};
use ringlab_fake_machine::{Call, Process};

const fn call(name: &'static str) -> Call {
    Call::new(name, &[("ncclSystemError", 2), ("ncclInternalError", 3), ("ncclRemoteError", 6)], 2)
}

pub(crate) const INIT: Call = call("coll_net.init");
pub(crate) const DEVICES: Call = call("coll_net.devices");
pub(crate) const GET_PROPERTIES: Call = call("coll_net.getProperties");
pub(crate) const LISTEN: Call = call("coll_net.listen");
pub(crate) const CONNECT: Call = call("coll_net.connect");
pub(crate) const REDUCE_SUPPORT: Call = call("coll_net.reduceSupport");
pub(crate) const REG_MR: Call = call("coll_net.regMr");
pub(crate) const REG_MR_DMA_BUF: Call = call("coll_net.regMrDmaBuf");
pub(crate) const DEREG_MR: Call = call("coll_net.deregMr");
pub(crate) const IALLREDUCE: Call = call("coll_net.iallreduce").moving_data();
pub(crate) const IALLGATHER: Call = call("coll_net.iallgather").moving_data();
pub(crate) const IREDUCESCATTER: Call = call("coll_net.ireducescatter").moving_data();
pub(crate) const IFLUSH: Call = call("coll_net.iflush");
pub(crate) const TEST: Call = call("coll_net.test");
pub(crate) const CLOSE_COLL: Call = call("coll_net.closeColl");
pub(crate) const CLOSE_LISTEN: Call = call("coll_net.closeListen");
pub(crate) const FINALIZE: Call = call("coll_net.finalize");

/// Every call that can be counted and failed.
pub const CALLS: &[Call] = &[
    INIT,
    DEVICES,
    GET_PROPERTIES,
    LISTEN,
    CONNECT,
    REDUCE_SUPPORT,
    REG_MR,
    REG_MR_DMA_BUF,
    DEREG_MR,
    IALLREDUCE,
    IALLGATHER,
    IREDUCESCATTER,
    IFLUSH,
    TEST,
    CLOSE_COLL,
    CLOSE_LISTEN,
    FINALIZE,
];

/// One process's way to the lab.
#[derive(Clone)]
pub(crate) struct Caller(pub(crate) Process);

impl Caller {
    pub(crate) fn traits(&self) -> &CollNetTraits {
        &self.0.machine().network.coll_net
    }

    pub(crate) fn nic(&self) -> &NetTraits {
        &self.0.machine().network.net
    }

    pub(crate) fn enter(&self, call: &Call) -> Result<()> {
        let kind = |status| ErrorKind::from_code(status).unwrap_or(ErrorKind::Internal);
        let cause = format_args!("{} failed with an injected fault", call.name());
        self.0.enter(call).map_err(|injected| Error::new(kind(injected.status), cause))
    }

    /// Unless a rule of the contract holds, books its breach and gives the error for it.
    pub(crate) fn require(&self, call: &Call, holds: bool, breach: impl Display) -> Result<()> {
        if holds { Ok(()) } else { Err(self.breach(call, breach)) }
    }

    pub(crate) fn breach(&self, call: &Call, breach: impl Display) -> Error {
        let error = Error::new(ErrorKind::Internal, format_args!("{}: {breach}", call.name()));
        self.0.misuse(error.cause());
        error
    }

    /// A moment one latency from now, at which `rank` is run. Most latencies are short, and a few long.
    pub(crate) fn wake_soon(&self, rank: usize) -> Duration {
        let longest = Duration::from_micros(self.nic().latency_us_max.into()) / if self.0.one_in(50) { 1 } else { 50 };
        let time = self.0.soon(longest / 50, longest);
        self.0.lab().wake(rank, time);
        time
    }
}
