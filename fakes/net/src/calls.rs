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

/// A call that gives an `ncclResult_t`.
pub const fn plugin_call(name: &'static str) -> Call {
    Call::new(name, STATUSES, 2)
}

/// Declares a constant for each of a plugin's calls, and `CALLS`. The arguments list only the calls that are specific
/// to this kind of plugin.
#[macro_export]
macro_rules! plugin_calls {
    ($prefix:literal: $($own:tt)*) => {
        $crate::plugin_calls! {
            @all $prefix:
            INIT = "init", DEVICES = "devices", GET_PROPERTIES = "getProperties", LISTEN = "listen",
            CONNECT = "connect",
            REG_MR = "regMr", REG_MR_DMA_BUF = "regMrDmaBuf", DEREG_MR = "deregMr",
            $($own)*
            IFLUSH = "iflush", TEST = "test", CLOSE_LISTEN = "closeListen", FINALIZE = "finalize",
        }
        /// A call that only a C caller makes, and that is therefore not among [`CALLS`].
        pub const MAKE_V_DEVICE: Call = $crate::parts::plugin_call(concat!($prefix, ".makeVDevice"));
        pub(crate) const REGISTRATION: [Call; 3] = [REG_MR, REG_MR_DMA_BUF, DEREG_MR];
    };
    (@all $prefix:literal: $($constant:ident = $name:literal $(+ $mark:ident)?,)*) => {
        $(pub(crate) const $constant: Call = $crate::parts::plugin_call(concat!($prefix, ".", $name))$(.$mark())?;)*

        /// Every call that can be counted and failed.
        pub const CALLS: &[Call] = &[$($constant),*];
    };
}

plugin_calls! {
    "net":
    ACCEPT = "accept",
    GET_DEVICE_MR = "getDeviceMr",
    ISEND = "isend" + moving_data,
    IRECV = "irecv" + moving_data,
    IRECV_CONSUMED = "irecvConsumed",
    SET_NET_ATTR = "setNetAttr",
    CLOSE_SEND = "closeSend",
    CLOSE_RECV = "closeRecv",
}
