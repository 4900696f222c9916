//! Reading the journal when a run has ended.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, BufReader, Read};
use std::path::PathBuf;

use ringlab_fake_machine::{Call, Fault, Leak, Misuse};
use serde::{Deserialize, Serialize};

use crate::journal::{COUNT_BYTES, ENTRY_BYTES};
use crate::{Folder, calls};

/// What a run's processes did with the fake machine.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Findings {
    /// The calls that each rank made, in the order of their first use.
    pub uses: Vec<Use>,
    /// What the processes still held when they ended.
    pub leaks: Vec<Leak>,
    /// Breaches of a library's contract.
    pub misuses: Vec<Misuse>,
    /// What was asked for and is not modelled.
    pub unmodelled: Vec<String>,
    /// The planned faults that never took effect.
    pub unfired: Vec<Fault>,
}

/// A rank's uses of one call.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Use {
    /// The rank.
    pub rank: usize,
    /// The call.
    pub call: Call,
    /// How often the rank made the call.
    pub count: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum NoteKind {
    Misuse,
    Unmodelled,
}

impl Findings {
    pub(crate) fn read(folder: &Folder, faults: &[Fault]) -> io::Result<Self> {
        let has_fired = |position: usize| folder.journal("fired").join(position.to_string()).exists();
        let unfired = faults.iter().zip(0..).filter(|&(_, position)| !has_fired(position)).map(|(&fault, _)| fault);
        let mut findings =
            Self { uses: uses(folder)?, leaks: leaks(folder)?, unfired: unfired.collect(), ..Self::default() };
        let (notes, mut seen) = (fs::read(folder.journal("notes")).unwrap_or_default(), BTreeSet::new());
        for note in notes.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok()) {
            let (kind, rank, message): (NoteKind, usize, String) = note;
            match kind {
                NoteKind::Misuse if seen.insert((Some(rank), message.clone())) => {
                    findings.misuses.push(Misuse::new(rank, message))
                }
                NoteKind::Unmodelled if seen.insert((None, message.clone())) => findings.unmodelled.push(message),
                _ => {}
            }
        }
        // HIP keeps ROCr running until the process ends, so an unreleased `hsa_init` leaks nothing in a process that
        // uses HIP.
        let has_hip = |rank| findings.uses.iter().any(|used| used.rank == rank && used.call.name().starts_with("hip"));
        findings.leaks.retain(|leak| leak.call != "hsa_init" || !has_hip(leak.rank));
        findings.misuses.sort_by_key(|note| note.rank);
        Ok(findings)
    }
}

/// The files in a folder of the journal, each with the rank that starts its name.
fn by_rank(folder: &Folder, name: &str) -> io::Result<Vec<(usize, PathBuf)>> {
    let rank = |entry: &fs::DirEntry| entry.file_name().to_str()?.split('-').next()?.parse().ok();
    Ok(folder.journal(name).read_dir()?.flatten().filter_map(|entry| Some((rank(&entry)?, entry.path()))).collect())
}

fn word(bytes: &[u8]) -> u64 {
    bytes.first_chunk().map_or(0, |&bytes| u64::from_ne_bytes(bytes))
}

fn uses(folder: &Folder) -> io::Result<Vec<Use>> {
    let mut uses = Vec::new();
    for (rank, path) in by_rank(folder, "counts")? {
        for (entry, &call) in fs::read(path)?.chunks_exact(COUNT_BYTES).zip(calls()) {
            let (count, first) = (word(entry), word(&entry[8..]));
            uses.extend((count > 0).then_some((first, Use { rank, call, count })));
        }
    }
    uses.sort_by_key(|&(first, _)| first);
    Ok(uses.into_iter().map(|(_, used)| used).collect())
}

fn leaks(folder: &Folder) -> io::Result<Vec<Leak>> {
    let mut held = Vec::new();
    for (rank, path) in by_rank(folder, "ledgers")? {
        let (mut ledger, mut entry) = (BufReader::new(File::open(path)?), [0; ENTRY_BYTES]);
        // Entries are filled in order and keep their kind when released, so the first entry without a kind ends the
        // list.
        while ledger.read_exact(&mut entry).is_ok() && entry[10] != 0 {
            let (nth, position) = (word(&entry), u16::from_ne_bytes([entry[8], entry[9]]));
            let Some(call) = calls().get(usize::from(position)).filter(|_| nth != 0) else { continue };
            let kind = String::from_utf8_lossy(&entry[10..]).trim_end_matches('\0').to_owned();
            held.push((rank, kind, call.name(), nth));
        }
    }
    Ok(Leak::group(held))
}
