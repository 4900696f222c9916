//! Records which plugin calls a worker is inside. The record is a mapped file, so it can be read after the worker has
//! died.

use std::path::Path;
use std::sync::atomic::{AtomicU8, Ordering};
use std::{fs, io};

use memmap2::MmapRaw;
use ringlab_coll_net::plugin::raw::COLL_NET;
use ringlab_net::plugin::abi::{NET, Slot};

const FILE: &str = "calls";

/// For each function of the plugin's table, the number of threads that are inside it.
pub(crate) struct ActiveCalls(MmapRaw);

impl ActiveCalls {
    pub(crate) fn open(folder: &Path) -> io::Result<Self> {
        let file = fs::File::options().read(true).write(true).create(true).truncate(false).open(folder.join(FILE))?;
        file.set_len(Slot::COUNT as u64)?;
        MmapRaw::map_raw(&file).map(Self)
    }

    pub(crate) fn during<T>(&self, slot: Slot, call: impl FnOnce() -> T) -> T {
        // SAFETY: the mapping has a byte for each slot, and is only ever changed through these atomics.
        let count = unsafe { AtomicU8::from_ptr(self.0.as_mut_ptr().add(slot as usize)) };
        count.fetch_add(1, Ordering::SeqCst);
        let result = call();
        count.fetch_sub(1, Ordering::SeqCst);
        result
    }

    /// Describes which calls the worker of `folder` is inside, or was when it died, such as `in isend`.
    pub(crate) fn describe(folder: &Path) -> String {
        let counts = fs::read(folder.join(FILE)).unwrap_or_default();
        let slots = NET.slots.iter().chain(COLL_NET.slots).map(|(slot, _)| *slot);
        let open = slots.filter(|&slot| counts.get(slot as usize).is_some_and(|&count| count > 0));
        let names: std::collections::BTreeSet<_> = open.map(|slot| slot.to_string()).collect();
        if names.is_empty() {
            "outside any call".to_owned()
        } else {
            format!("in {}", Vec::from_iter(names).join(" and "))
        }
    }
}
