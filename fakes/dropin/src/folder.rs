//! The folder that the processes of a run share.
//!
//! | Path | Holds |
//! |---|---|
//! | `machine.json`, `root/` | the machine, and its files |
//! | `journal/plan` | the faults, one a line |
//! | `journal/fired/N` | an empty file for each that has fired |
//! | `journal/counts/RANK` | how often a rank has made each call, and when it first did |
//! | `journal/ledgers/RANK-ID` | what one process holds |
//! | `journal/notes` | misuse, and what was not modelled |
//! | `memory/OWNER/` | one process's device memory, and how much of each GPU that takes |
//!
//! Nothing outlives the run, and one build writes and reads it all, so the files have no version.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;
use std::{fs, io};

use ringlab_fake_machine::{Fault, Machine};

use crate::{Findings, memory};

/// The variable that names the folder to the libraries.
pub const FOLDER_VARIABLE: &str = "RINGLAB_MACHINE_FOLDER";
/// A killed process's memory stays visible in sysfs for up to this long.
const REAP_INTERVAL: Duration = Duration::from_millis(10);

/// A fake machine that real processes can use.
#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    machine: Arc<Machine>,
}

impl Folder {
    /// Sets up a machine in the empty folder `path`. Device memory goes under `store`, which is `path` or another empty
    /// folder.
    pub fn create(path: &Path, store: &Path, machine: Machine) -> io::Result<Self> {
        let folder = Self { path: path.to_owned(), machine: machine.into() };
        fs::write(path.join("machine.json"), serde_json::to_vec(&*folder.machine)?)?;
        fs::create_dir(store.join("memory"))?;
        if store != path {
            std::os::unix::fs::symlink(store.join("memory"), folder.memory())?;
        }
        fs::create_dir(folder.journal(""))?;
        folder.machine.files().write_to(&folder.root())?;
        Ok(folder)
    }

    pub(crate) fn open(path: &Path) -> io::Result<Self> {
        let machine: Machine = serde_json::from_slice(&fs::read(path.join("machine.json"))?)?;
        Ok(Self { path: path.to_owned(), machine: machine.into() })
    }

    /// The value for [`FOLDER_VARIABLE`].
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// The machine.
    pub fn machine(&self) -> &Arc<Machine> {
        &self.machine
    }

    /// The folder with the machine's `sys`, `proc`, `dev` and `boot`.
    pub fn root(&self) -> PathBuf {
        self.path.join("root")
    }

    /// Opens a new journal with a plan of faults, runs `job`, and reads the journal. All of the job's processes must
    /// have ended when `job` returns.
    pub fn audit<T>(&self, faults: &[Fault], job: impl FnOnce() -> T) -> io::Result<(T, Findings)> {
        fs::remove_dir_all(self.journal(""))?;
        ["fired", "counts", "ledgers"].into_iter().try_for_each(|name| fs::create_dir_all(self.journal(name)))?;
        fs::write(self.journal("plan"), faults.iter().map(|fault| format!("{fault}\n")).collect::<String>())?;
        let outcome = std::thread::scope(|scope| {
            let (_running, has_ended) = channel::<()>();
            scope.spawn(move || {
                while has_ended.recv_timeout(REAP_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                    // An error is ignored, because the next round tries again.
                    let _ = memory::reap(self);
                }
            });
            job()
        });
        memory::reap(self)?;
        Ok((outcome, Findings::read(self, faults)?))
    }

    pub(crate) fn journal(&self, name: impl AsRef<Path>) -> PathBuf {
        self.path.join("journal").join(name)
    }

    pub(crate) fn memory(&self) -> PathBuf {
        self.path.join("memory")
    }
}
