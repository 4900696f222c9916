//! The flag that ends a wait from outside.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ringlab_base::{Error, ErrorKind, Result};

/// Every wait of a communicator watches its flag. Clones are the same flag, and it is never lowered.
#[derive(Clone, Debug, Default)]
pub struct AbortFlag(Arc<AtomicBool>);

impl AbortFlag {
    /// A lowered flag.
    pub fn new() -> Self {
        Self::default()
    }

    /// Makes the current call and all later ones fail. It is safe in a signal handler.
    pub fn raise(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether the flag has been raised.
    #[inline]
    pub fn is_raised(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }

    /// Fails once the flag is raised.
    pub fn check(&self) -> Result<()> {
        if self.is_raised() { Err(Self::error()) } else { Ok(()) }
    }

    /// What a call fails with once the flag is raised.
    #[track_caller]
    pub fn error() -> Error {
        Error::new(ErrorKind::InvalidUsage, "the communicator was aborted")
    }
}
