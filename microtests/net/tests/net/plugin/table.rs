//! A plugin's table of functions.

use std::ffi::c_void;
use std::ptr::NonNull;
use std::sync::Arc;

use ringlab_base::os::Library;
use ringlab_net::plugin::abi::{NET, Slot};
use ringlab_net::plugin::raw::Table;

/// Every symbol is a table in which no entry is null.
struct Full([usize; 32]);

impl Library for Full {
    fn symbol(&self, _: &str) -> Option<NonNull<c_void>> {
        Some(NonNull::from(&self.0).cast())
    }
}

#[test]
fn a_net_table_has_none_of_the_functions_that_only_coll_net_has() {
    let table = Table::newest(&(Arc::new(Full([1; 32])) as Arc<dyn Library>), &NET).unwrap();
    assert!(table.has(Slot::SetNetAttr));
    assert!(![Slot::ReduceSupport, Slot::Ireducescatter, Slot::CloseColl].into_iter().any(|slot| table.has(slot)));
}
