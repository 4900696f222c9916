//! The fakes that serve a real process. Each is made at its library's first call, when the real one would read its
//! variables.

use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ringlab_base::os::Os;
use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_gpu::Engine;
use ringlab_fake_machine::Process;
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_fake_roctx::FakeRoctx;

pub(crate) struct Fakes {
    pub(crate) process: Process,
    pub(crate) roctx: FakeRoctx,
    amd_smi: OnceLock<Arc<FakeAmdSmi>>,
    rocm: OnceLock<FakeRocm>,
    /// Whether a driver shares the GPUs with other processes, and so gives out the descriptors of exported memory.
    has_driver: bool,
    engine: Mutex<Option<Engine>>,
    /// The id of the process whose thread runs the streams. A forked child needs its own thread.
    engine_owner: AtomicU32,
}

impl Fakes {
    /// The fakes of a process in a run. They keep no ranges, as the process may run for a long time.
    pub(crate) fn of_run(process: Process) -> Self {
        Self::new(FakeRoctx::forgetful(&process), process, true)
    }

    /// The fakes of a lab that the process has to itself.
    pub(crate) fn of_lab(process: Process) -> Self {
        Self::new(FakeRoctx::new(&process), process, false)
    }

    fn new(roctx: FakeRoctx, process: Process, has_driver: bool) -> Self {
        let (amd_smi, rocm, engine, engine_owner) = Default::default();
        Self { process, roctx, amd_smi, rocm, has_driver, engine, engine_owner }
    }

    pub(crate) fn amd_smi(&self) -> Arc<FakeAmdSmi> {
        self.amd_smi.get_or_init(|| Arc::new(FakeAmdSmi::new(&self.process))).clone()
    }

    pub(crate) fn rocm(&self) -> FakeRocm {
        let rocm = self.rocm.get_or_init(|| {
            let rocm = FakeRocm::new(&self.process, &*Os::real().environment);
            if !self.has_driver {
                rocm.use_real_descriptors();
            }
            rocm
        });
        let process = std::process::id();
        if self.engine_owner.swap(process, Relaxed) != process {
            crate::fork::prepare();
            // An earlier engine is the parent's. Its thread does not exist here, and so cannot be joined.
            std::mem::forget(self.engine.lock().replace(rocm.gpu().start_engine()));
        }
        rocm.clone()
    }

    /// HIP and ROCr, if this process or its parent has called either.
    pub(crate) fn started_rocm(&self) -> Option<&FakeRocm> {
        self.rocm.get()
    }

    /// Whether this very process has called HIP or ROCr.
    pub(crate) fn runs_streams(&self) -> bool {
        self.engine_owner.load(Relaxed) == std::process::id()
    }

    /// Ends the thread that runs the streams, so that they touch the program's memory no more.
    pub(crate) fn stop_streams(&self) {
        let engine = self.engine.lock().take();
        if !self.runs_streams() {
            std::mem::forget(engine);
        }
    }
}

impl Drop for Fakes {
    fn drop(&mut self) {
        self.stop_streams();
    }
}
