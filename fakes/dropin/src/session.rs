//! The fakes of this process. Each is made at its library's first call, when the real one would read its variables.

use std::io::{self, Write};
use std::path::Path;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Once, OnceLock};

use ringlab_base::os::{Os, RANK_VARIABLES};
use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{Fault, Lab, Process};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_fake_roctx::FakeRoctx;

use crate::journal::JournalFiles;
use crate::memory::Memory;
use crate::{FOLDER_VARIABLE, Folder, calls};

static SESSION: OnceLock<Option<Session>> = OnceLock::new();

struct Session {
    process: Process,
    memory: Arc<Memory>,
    amd_smi: OnceLock<Arc<FakeAmdSmi>>,
    rocm: OnceLock<FakeRocm>,
    roctx: OnceLock<FakeRoctx>,
    /// The id of the process whose thread runs the streams. A forked child needs its own thread.
    engine_owner: AtomicU32,
}

impl Session {
    fn get() -> Option<&'static Self> {
        let join = || {
            let path = std::env::var_os(FOLDER_VARIABLE)?;
            let failed = |error: &_| warn(format_args!("cannot use the fake machine in {}: {error}", path.display()));
            Self::join(Path::new(&path)).inspect_err(failed).ok()
        };
        SESSION.get_or_init(join).as_ref()
    }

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
        let (amd_smi, rocm, roctx, engine_owner) = Default::default();
        Ok(Self { process, memory, amd_smi, rocm, roctx, engine_owner })
    }
}

fn warn(text: std::fmt::Arguments<'_>) {
    let _ = writeln!(io::stderr(), "ringlab: {text}");
}

/// Tells a user who has loaded these libraries by mistake why the GPUs are gone.
fn explain_absence() {
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        warn(format_args!(
            "this process has loaded ringlab's fake ROCm, which has GPUs only under `ringlab run --machine`; \
             to use real ones, put `ringlab libs --collectives` on the library path in place of `ringlab libs`"
        ));
    });
}

pub(crate) fn amd_smi() -> Option<Arc<FakeAmdSmi>> {
    let Some(session) = Session::get() else {
        explain_absence();
        return None;
    };
    Some(session.amd_smi.get_or_init(|| Arc::new(FakeAmdSmi::new(&session.process))).clone())
}

pub(crate) fn rocm() -> Option<FakeRocm> {
    let Some(session) = Session::get() else {
        // The collective library looks for HIP on every machine, so warn only if a real GPU is being hidden.
        if ["/dev/kfd", "/dev/dxg"].iter().any(|device| Path::new(device).exists()) {
            explain_absence();
        }
        return None;
    };
    let rocm = session.rocm.get_or_init(|| FakeRocm::new(&session.process, &*Os::real().environment));
    let process = std::process::id();
    if session.engine_owner.swap(process, Relaxed) != process {
        crate::fork::prepare();
        std::mem::forget(rocm.gpu().start_engine());
    }
    Some(rocm.clone())
}

pub(crate) fn roctx() -> Option<FakeRoctx> {
    let session = Session::get()?;
    Some(session.roctx.get_or_init(|| FakeRoctx::forgetful(&session.process)).clone())
}

/// Runs as the process exits.
pub(crate) extern "C" fn on_exit() {
    if let Some(Some(session)) = SESSION.get() {
        // A forked child that has not used the GPU skips this step. It has no journal of its own, and may have
        // inherited a held lock.
        let rocm = session.rocm.get().filter(|_| session.engine_owner.load(Relaxed) == std::process::id());
        rocm.inspect(|rocm| rocm.gpu().forget_closed_descriptors());
        session.memory.on_exit();
    }
}
