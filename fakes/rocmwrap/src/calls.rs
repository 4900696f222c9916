//! Every call of the two fakes, under its C name.

#![allow(non_upper_case_globals, missing_docs, reason = "each constant is the C function of its name")]

use ringlab_fake_machine::Call;
use ringlab_rocmwrap::{hip, rocr, with_hip_functions, with_rocr_functions};

use crate::further::{with_further_hip_functions, with_further_rocr_functions};

const fn starts_with(name: &str, prefix: &str) -> bool {
    let (name, prefix) = (name.as_bytes(), prefix.as_bytes());
    let mut same = 0;
    while same < name.len() && same < prefix.len() && name[same] == prefix[same] {
        same += 1;
    }
    same == prefix.len()
}

/// Builds the [`Call`] for any function of HIP or ROCr.
pub const fn call(name: &'static str) -> Call {
    if starts_with(name, "hsa_") {
        return Call::new(name, rocr::STATUSES, rocr::ERROR);
    }
    let allocates = starts_with(name, "hipMalloc")
        || starts_with(name, "hipExtMalloc")
        || starts_with(name, "hipHostMalloc")
        || starts_with(name, "hipHostAlloc")
        || starts_with(name, "hipMemCreate");
    let call = Call::new(name, hip::STATUSES, if allocates { hip::ERROR_OUT_OF_MEMORY } else { hip::ERROR_UNKNOWN });
    if starts_with(name, "hipMemcpy") || starts_with(name, "hipModuleLaunchKernel") { call.moving_data() } else { call }
}

/// The host's read of mapped device memory, which flushes what NICs have written.
pub const read_mapped: Call = call("gdrcopy.read");

macro_rules! declare {
    ($(#[$doc:meta])* $list:ident [$($more:ident)?] $($name:ident($($_arguments:tt)*);)*) => {
        $(pub const $name: Call = call(stringify!($name));)*

        $(#[$doc])*
        pub const $list: &[Call] = &[$($name,)* $($more)?];
    };
}

macro_rules! declare_with {
    ($with_rocr:ident $($hip:tt)*) => {
        $with_rocr!(declare! { $($hip)* });
    };
}

with_hip_functions!(declare_with! {
    with_rocr_functions
    /// Every call of the two seams.
    CALLS [read_mapped]
});
with_further_hip_functions!(declare_with! {
    with_further_rocr_functions
    /// Every call that only other programs make.
    FURTHER_CALLS []
});
