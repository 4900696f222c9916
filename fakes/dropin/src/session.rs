//! This process's part in the run that started it.

use std::io;
use std::path::Path;
use std::sync::{Arc, OnceLock};

use ringlab_base::os::RANK_VARIABLES;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{Fault, Lab};

use crate::current::warn;
use crate::fakes::Fakes;
use crate::journal::JournalFiles;
use crate::memory::Memory;
use crate::{FOLDER_VARIABLE, Folder, calls};

static SESSION: OnceLock<Option<Session>> = OnceLock::new();

struct Session {
    fakes: Fakes,
    memory: Arc<Memory>,
}

impl Session {
    fn join(path: &Path) -> io::Result<Self> {
        let folder = Folder::open(path)?;
        let rank = RANK_VARIABLES.iter().find_map(|name| std::env::var(name).ok()?.parse::<u16>().ok()).unwrap_or(0);
        let lab = Lab::reporting_to(folder.machine().clone(), Arc::new(JournalFiles::open(&folder, rank.into())?));
        for line in std::fs::read_to_string(folder.journal("plan"))?.lines() {
            lab.plan(Fault::parse(line, calls()).map_err(io::Error::other)?);
        }
        // A lab numbers its processes in the order of starting, so the lower ranks are started as placeholders.
        (0..rank).for_each(|_| drop(lab.spawn(0)));
        let (process, memory) = (lab.spawn(0), Arc::new(Memory::new(&folder)));
        FakeGpu::new(&process).share_through(memory.clone());
        Ok(Self { fakes: Fakes::of_run(process), memory })
    }
}

/// The fakes of the run, if the process is part of one.
pub(crate) fn fakes() -> Option<&'static Fakes> {
    let join = || {
        let path = std::env::var_os(FOLDER_VARIABLE)?;
        let failed = |error: &_| warn(format_args!("cannot use the fake machine in {}: {error}", path.display()));
        Session::join(Path::new(&path)).inspect_err(failed).ok()
    };
    SESSION.get_or_init(join).as_ref().map(|session| &session.fakes)
}

/// Runs as the process exits.
pub(crate) extern "C" fn on_exit() {
    if let Some(Some(Session { fakes, memory })) = SESSION.get() {
        // A forked child that has not used the GPU skips this step. It has no journal of its own, and may have
        // inherited a held lock.
        fakes.started_rocm().filter(|_| fakes.runs_streams()).inspect(|rocm| rocm.forget_closed_descriptors());
        memory.on_exit();
    }
}
