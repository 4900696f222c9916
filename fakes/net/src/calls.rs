//! The plugin's calls, as the fault plan knows them.

use ringlab_fake_machine::Call;

const STATUSES: &[(&str, i32)] = &[
    ("ncclUnhandledCudaError", 1),
    ("ncclSystemError", 2),
    ("ncclInternalError", 3),
    ("ncclInvalidArgument", 4),
    ("ncclInvalidUsage", 5),
    ("ncclRemoteError", 6),
];

const fn call(name: &'static str) -> Call {
    Call::new(name, STATUSES, 2)
}

pub(crate) const INIT: Call = call("net.init");
pub(crate) const DEVICES: Call = call("net.devices");
pub(crate) const GET_PROPERTIES: Call = call("net.getProperties");
pub(crate) const LISTEN: Call = call("net.listen");
pub(crate) const CONNECT: Call = call("net.connect");
pub(crate) const ACCEPT: Call = call("net.accept");
pub(crate) const REG_MR: Call = call("net.regMr");
pub(crate) const REG_MR_DMA_BUF: Call = call("net.regMrDmaBuf");
pub(crate) const DEREG_MR: Call = call("net.deregMr");
pub(crate) const ISEND: Call = call("net.isend").moving_data();
pub(crate) const IRECV: Call = call("net.irecv").moving_data();
pub(crate) const IFLUSH: Call = call("net.iflush");
pub(crate) const TEST: Call = call("net.test");
pub(crate) const CLOSE_SEND: Call = call("net.closeSend");
pub(crate) const CLOSE_RECV: Call = call("net.closeRecv");
pub(crate) const CLOSE_LISTEN: Call = call("net.closeListen");
pub(crate) const IRECV_CONSUMED: Call = call("net.irecvConsumed");
pub(crate) const FINALIZE: Call = call("net.finalize");
pub(crate) const SET_NET_ATTR: Call = call("net.setNetAttr");

/// Every call that can be counted and failed.
pub const CALLS: &[Call] = &[
    INIT,
    DEVICES,
    GET_PROPERTIES,
    LISTEN,
    CONNECT,
    ACCEPT,
    REG_MR,
    REG_MR_DMA_BUF,
    DEREG_MR,
    ISEND,
    IRECV,
    IFLUSH,
    TEST,
    CLOSE_SEND,
    CLOSE_RECV,
    CLOSE_LISTEN,
    IRECV_CONSUMED,
    FINALIZE,
    SET_NET_ATTR,
];
