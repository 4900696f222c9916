//! The calls that are exported so that programs load. None pretends to have done what it has not.

use std::ffi::{c_char, c_int, c_void};

use ringlab_comm::Result;

use crate::arguments::{Preamble, invalid, misuse, non_null, versioned};
use crate::boundary::export;
use crate::handle::Handle;
use crate::request::Stream;
use crate::{PLATFORM, group};

/// The start of `ncclEncryptionConfig_t`.
#[repr(C)]
pub struct EncryptionConfig {
    preamble: Preamble,
    mode: c_int,
}

export! {
    /// Accepts only "no encryption".
    fn ncclSetEncryption(config: *const EncryptionConfig) {
        let given = non_null("the configuration", config)?;
        // SAFETY: zeros are a valid structure, and the caller vouches for the given one.
        match unsafe { versioned(given, std::mem::zeroed(), "NCCL_ENCRYPTION_CONFIG_INITIALIZER") }?.mode {
            0 => Ok(()),
            1 => Err(misuse("encryption is not supported: ringlab's sockets carry plain data")),
            other => Err(invalid(format_args!("{other} is no mode of encryption"))),
        }
    }

    /// Does nothing, as in RCCL.
    fn mscclLoadAlgo(_path: *const c_char, _algorithm: *mut c_int, _rank: c_int) {
        without_msccl()
    }

    /// Refuses. RCCL reports success here and moves no data.
    fn mscclRunAlgo(
        _input: *const c_void, _input_counts: *const usize, _input_offsets: *const usize,
        _output: *mut c_void, _output_counts: *const usize, _output_offsets: *const usize,
        _count: usize, _code: c_int, _root: c_int, _peer: c_int, _op: c_int, _algorithm: c_int, _comm: Handle, _stream: Stream,
    ) {
        refuse("MSCCL")
    }

    /// Does nothing, as in RCCL.
    fn mscclUnloadAlgo(_algorithm: c_int) {
        without_msccl()
    }
}

pub(super) fn refuse(what: &str) -> Result<()> {
    group::member(|| Err(misuse(format_args!("{what} is not supported"))))
}

fn without_msccl() -> Result<()> {
    PLATFORM.context().log().warn("MSCCL is not supported, and its algorithms are neither loaded nor unloaded");
    Ok(())
}
