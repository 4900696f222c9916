//! Values that the ranks of one process find by a number, so that they need only one copy.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use crate::fork_depth;

/// It keeps no value alive. A forked child finds none of its parent's, whose threads it lacks. Clones share their entries.
#[derive(Clone, Default)]
pub struct Directory(Arc<Mutex<Entries>>);

type Entries = BTreeMap<(usize, u64), Weak<dyn Any + Send + Sync>>;

impl Directory {
    /// Enters a value, in the place of any other with this number.
    pub fn insert(&self, number: u64, value: &Arc<impl Any + Send + Sync>) {
        let mut entries = self.0.lock();
        entries.retain(|_, value| value.strong_count() > 0);
        entries.insert((fork_depth(), number), Arc::downgrade(value) as _);
    }

    /// The value with this number, if it is alive and of this type.
    pub fn get<T: Any + Send + Sync>(&self, number: u64) -> Option<Arc<T>> {
        self.0.lock().get(&(fork_depth(), number))?.upgrade()?.downcast().ok()
    }
}
