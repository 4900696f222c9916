//! One process's part of its run's journal. Counts and the ledger are mappings, so a call makes no system call.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Write};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use memmap2::{MmapMut, MmapRaw};
use ringlab_fake_machine::{Call, Entry, Journal, Misuse, Resource};

use crate::findings::NoteKind;
use crate::{Folder, names};

/// The size of a call's entry in a file of counts. The entry has the number of uses and the time of the first.
pub(crate) const COUNT_BYTES: usize = 16;
/// The size of a ledger entry. The entry has the use number of the acquiring call (8 bytes, 0 once released), that
/// call's index (2 bytes), and the resource's kind, padded with zeros.
pub(crate) const ENTRY_BYTES: usize = 64;
/// Resources beyond this many are not recorded. The kernel allows a process fewer mappings than this.
const ENTRIES_MAX: usize = 1 << 18;
/// A process's notes beyond this many are dropped.
const NOTES_MAX: usize = 1000;

pub(crate) struct JournalFiles {
    folder: Folder,
    rank: usize,
    counts: MmapRaw,
    state: Mutex<ProcessState>,
}

/// The journal state of one process. A forked child starts with a new one.
#[derive(Default)]
struct ProcessState {
    process: u32,
    ledger: Option<MmapMut>,
    places: HashMap<Resource, usize>,
    free_send_slot: Vec<usize>,
    notes: HashSet<String>,
    fired: HashSet<usize>,
}

impl JournalFiles {
    pub(crate) fn open(folder: &Folder, rank: usize) -> io::Result<Self> {
        let path = folder.journal("counts").join(rank.to_string());
        let file = File::options().read(true).write(true).create(true).truncate(false).open(path)?;
        file.set_len((names::calls().len() * COUNT_BYTES) as u64)?;
        Ok(Self { folder: folder.clone(), rank, counts: MmapRaw::map_raw(&file)?, state: Mutex::default() })
    }

    fn state(&self) -> MutexGuard<'_, ProcessState> {
        let (mut state, process) = (self.state.lock().unwrap_or_else(PoisonError::into_inner), std::process::id());
        if state.process != process {
            *state = ProcessState { process, ..ProcessState::default() };
        }
        state
    }

    fn new_ledger(&self) -> io::Result<MmapMut> {
        let name = format!("{}-{}-{}", self.rank, std::process::id(), self.now().as_nanos());
        let file = File::create_new(self.folder.journal("ledgers").join(name))?;
        file.set_len((ENTRIES_MAX * ENTRY_BYTES) as u64)?;
        // SAFETY: only this process uses the file, which is read only after the process has ended.
        unsafe { MmapMut::map_mut(&file) }
    }

    fn note(&self, kind: NoteKind, text: &str) {
        let line = format!("{}\n", serde_json::json!((kind, self.rank, text)));
        let mut state = self.state();
        if state.notes.len() < NOTES_MAX && state.notes.insert(line.clone()) {
            let file = File::options().append(true).create(true).open(self.folder.journal("notes"));
            warn_on_error(file.and_then(|mut file| file.write_all(line.as_bytes())));
        }
    }
}

/// Prints a warning if a write to the journal failed. The program continues, but the user must know that the report is
/// incomplete.
fn warn_on_error<T>(result: io::Result<T>) -> Option<T> {
    result.inspect_err(|error| _ = writeln!(io::stderr(), "ringlab: cannot write in the run's journal: {error}")).ok()
}

impl Journal for JournalFiles {
    fn count(&self, call: &Call) -> u64 {
        let Some(position) = names::position(call.name()) else { return 1 };
        // SAFETY: the mapping has an aligned entry for each call, and all processes use them only as atomics.
        let [uses, first] = unsafe { &*self.counts.as_ptr().add(position * COUNT_BYTES).cast::<[AtomicU64; 2]>() };
        let nth = uses.fetch_add(1, Relaxed) + 1;
        if nth == 1 {
            first.store(self.now().as_nanos() as u64, Relaxed);
        }
        nth
    }

    fn fired(&self, position: usize) {
        if self.state().fired.insert(position) {
            warn_on_error(File::create(self.folder.journal("fired").join(position.to_string())));
        }
    }

    fn acquired(&self, resource: Resource, Entry { kind, origin, .. }: &Entry) {
        let state = &mut *self.state();
        state.ledger = state.ledger.take().or_else(|| warn_on_error(self.new_ledger()));
        let place = state.free_send_slot.pop().unwrap_or(state.places.len());
        let entry = state.ledger.as_mut().and_then(|ledger| ledger.as_chunks_mut::<ENTRY_BYTES>().0.get_mut(place));
        let Some(entry) = entry else { return };
        let (position, nth) = origin.and_then(|(call, nth)| Some((names::position(call)?, nth))).unwrap_or((0, 1));
        let mut bytes = [&nth.to_ne_bytes()[..], &(position as u16).to_ne_bytes(), kind.as_bytes()].concat();
        bytes.resize(ENTRY_BYTES, 0);
        entry.copy_from_slice(&bytes);
        state.places.insert(resource, place);
    }

    fn released(&self, resource: Resource) {
        let state = &mut *self.state();
        if let Some((ledger, place)) = state.ledger.as_mut().zip(state.places.remove(&resource)) {
            ledger[place * ENTRY_BYTES..][..size_of::<u64>()].fill(0);
            state.free_send_slot.push(place);
        }
    }

    fn misuse(&self, misuse: &Misuse) {
        self.note(NoteKind::Misuse, &misuse.message);
    }

    fn unmodelled(&self, what: &str) {
        self.note(NoteKind::Unmodelled, what);
    }

    fn now(&self) -> Duration {
        let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        // SAFETY: the answer goes to a local.
        unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut now) };
        Duration::new(now.tv_sec as u64, now.tv_nsec as u32)
    }
}
