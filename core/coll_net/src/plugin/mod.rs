//! `ncclCollNet` v6 to v12, adapted to the seam. The layers are those of [`ringlab_net::plugin`], and share its code.

mod adapter;
pub mod raw;

use std::sync::{Arc, Mutex, PoisonError, Weak};

use ringlab_net::plugin::Plugin;
use ringlab_net::plugin::raw::Table;

/// The CollNet side of a net plugin's library, as a [`Provider`](crate::seam::Provider).
pub struct CollNetPlugin {
    name: String,
    table: Arc<Table>,
}

impl CollNetPlugin {
    /// The ABI version of the CollNet table, which may differ from the version of the net table.
    pub fn version(&self) -> u32 {
        self.table.version()
    }
}

/// A process's CollNet plugin. Communicators share the plugin, so that one older than v11 is initialised only once.
/// Clones share their state.
#[derive(Clone, Default)]
pub struct CollNetPlugins(Arc<Mutex<Weak<Table>>>);

impl CollNetPlugins {
    /// The newest CollNet table in the library of the net plugin that serves this process, if it has one.
    pub fn beside(&self, net: &Plugin) -> Option<CollNetPlugin> {
        let mut shared = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let table = shared.upgrade().or_else(|| Table::newest(net.library(), &raw::COLL_NET).map(Arc::new))?;
        *shared = Arc::downgrade(&table);
        Some(CollNetPlugin { name: table.name().unwrap_or_default(), table })
    }
}
