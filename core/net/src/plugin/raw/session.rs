//! One communicator's use of a table.

use std::ptr::null_mut;
use std::sync::Arc;

use ringlab_base::{Context, Result};

use super::{Listening, Outcome, Table};
use crate::plugin::abi::{Pointer, Slot};
use crate::plugin::watchdog::Watchdog;

/// A plugin's lifetime from `init` to `finalize`. Each comm holds the session, so the library outlives every comm.
pub struct Session {
    table: Arc<Table>,
    context: Pointer,
    is_open: bool,
    log: Listening,
    _watchdog: Arc<Watchdog>,
}

// SAFETY: the contract lets any thread use a context.
unsafe impl Send for Session {}
// SAFETY: as for `Send`.
unsafe impl Sync for Session {}

impl Session {
    /// Runs `init`, which gives the plugin's context. Before v11 there is no context, and only the table's first user
    /// runs `init`.
    pub fn start(table: &Arc<Table>, context: &Context, init: impl FnOnce() -> Outcome<Pointer>) -> Result<Arc<Self>> {
        let (log, _watchdog) = (Listening::start(context), Watchdog::shared(context)?);
        let mut users = table.users.lock();
        let context = if table.version() >= 11 || *users == 0 { init()? } else { null_mut() };
        *users += 1;
        Ok(Arc::new(Self { table: table.clone(), context, is_open: true, log, _watchdog }))
    }

    /// The table, on which `init` has succeeded.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The plugin's context.
    pub fn context(&self) -> Pointer {
        self.context
    }

    /// Runs `finalize`. If something else still holds the session, `finalize` runs when the last holder is dropped.
    pub fn finalize(self: Arc<Self>) -> Result<()> {
        Arc::into_inner(self).map_or(Ok(()), |mut session| Ok(session.end()?))
    }

    fn end(&mut self) -> Outcome {
        if !std::mem::take(&mut self.is_open) {
            return Ok(());
        }
        let mut users = self.table.users.lock();
        *users -= 1;
        // SAFETY: the context came from this table's `init`, and is ended once.
        if self.table.version() >= 11 { unsafe { self.table.close(Slot::Finalize, self.context) } } else { Ok(()) }
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        if let Err(failure) = self.end() {
            self.log.context().log().warn(failure);
        }
    }
}
