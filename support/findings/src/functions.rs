//! The functions of the C API that can be counted and failed.

use ringlab_fake_lab::Call;

const STATUSES: &[(&str, i32)] = &[
    ("ncclUnhandledCudaError", 1),
    ("ncclSystemError", 2),
    ("ncclInternalError", 3),
    ("ncclInvalidArgument", 4),
    ("ncclInvalidUsage", 5),
    ("ncclRemoteError", 6),
];

macro_rules! functions {
    ($($name:ident)*) => { &[$(Call::new(stringify!($name), STATUSES, 2)),*] };
}

/// First come the operations, then the other calls that wait for ranks of a communicator, then those that make one.
/// NCCL has no barrier, so PyTorch's has its own name. All calls of `ringlab.shmem` count as `rocshmem`.
#[rustfmt::skip]
pub const FUNCTIONS: &[Call] = functions! {
    barrier
    ncclAllReduce ncclReduce ncclReduceScatter ncclBroadcast ncclBcast ncclAllGather ncclAlltoAll ncclAllToAll
    ncclGather ncclScatter ncclAlltoAllv ncclAllToAllv ncclAllReduceWithBias ncclAllReduceConfig ncclReduceConfig
    ncclReduceScatterConfig ncclBroadcastConfig ncclAllGatherConfig ncclAlltoAllConfig ncclGatherConfig
    ncclScatterConfig ncclSend ncclRecv

    ncclGroupEnd ncclCommSplit ncclCommFinalize ncclCommDestroy ncclCommSuspend ncclCommResume ncclCommWindowRegister
    ncclPutSignal ncclSignal ncclWaitSignal rocshmem ncclDevCommCreate ncclDevCommDestroy

    ncclCommInitRank ncclCommInitRankConfig ncclCommInitRankScalable ncclCommInitAll ncclCommGrow ncclCommShrink

    ncclGetUniqueId ncclGroupStart ncclCommAbort ncclCommRevoke ncclCommGetAsyncError ncclCommCount ncclCommUserRank
    ncclCommCuDevice ncclCommMemStats ncclCommRegister ncclCommDeregister ncclCommGetUniqueId
    ncclCommWindowDeregister ncclMemAlloc ncclMemFree ncclRedOpCreatePreMulSum ncclRedOpDestroy
};

/// A position in [`FUNCTIONS`], or one past its end for any other function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Function(pub u8);

impl Function {
    /// The function with this name.
    pub const fn named(name: &str) -> Self {
        let mut position = 0;
        while position < FUNCTIONS.len() && !is_same(FUNCTIONS[position].name().as_bytes(), name.as_bytes()) {
            position += 1;
        }
        Self(position as u8)
    }

    /// The function as a target of faults.
    pub fn call(self) -> Option<&'static Call> {
        FUNCTIONS.get(usize::from(self.0))
    }

    /// The function's name.
    pub fn name(self) -> &'static str {
        self.call().map_or("a call", Call::name)
    }

    /// Whether the function is a collective, a send or a receive.
    #[inline]
    pub fn is_operation(self) -> bool {
        self.0 <= const { Self::named("ncclRecv").0 }
    }

    /// Whether only ranks of its communicators can hold up a call of the function.
    #[inline]
    pub fn waits_for_members(self) -> bool {
        self.0 <= const { Self::named("ncclDevCommDestroy").0 }
    }

    /// Whether the function makes a communicator of ranks that have to meet first.
    #[inline]
    pub fn joins(self) -> bool {
        !self.waits_for_members() && self.0 <= const { Self::named("ncclCommShrink").0 }
    }
}

const fn is_same(one: &[u8], other: &[u8]) -> bool {
    match (one, other) {
        ([first, rest @ ..], [other_first, other_rest @ ..]) => *first == *other_first && is_same(rest, other_rest),
        _ => one.len() == other.len(),
    }
}
