//! Discovery on this host, on a fake machine, or in a copy of a machine's files.

use std::path::Path;
use std::sync::Arc;

use ringlab_base::Context;
use ringlab_base::log::Subsystem;
use ringlab_base::os::Os;
use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::GpuRuntime;
use ringlab_input::Invalid;
use ringlab_rocmwrap::{Rocm, kernel};
use ringlab_topo::{Seams, Topology};

use crate::settings::context;
use crate::sysroot::Sysroot;
use crate::telemetry::{self, TelemetryReport};

/// What the core discovered.
///
/// In each constructor, `os` gives the variables and takes the log, in which warnings show unless `NCCL_DEBUG` is set.
pub struct Discovery {
    pub(crate) context: Context,
    pub(crate) topology: Arc<Topology>,
    pub(crate) runtime: Option<Arc<dyn GpuRuntime>>,
    /// Whether the vendor's libraries were tried, so that having no runtime means that there is none.
    pub(crate) tried_libraries: bool,
    pub(crate) dmabuf: bool,
    /// The fabric counters of each GPU of the topology.
    pub(crate) telemetry: Vec<Option<TelemetryReport>>,
}

impl Discovery {
    /// The machine that `os` runs on.
    pub fn of_host(os: Os) -> Self {
        let context = context(os.clone(), &os);
        let runtime = Rocm::load(&context).map(|rocm| Arc::new(rocm) as _);
        Self::with_runtime(context, Seams::default(), runtime)
    }

    /// A fake machine.
    pub fn of_machine(machine: Machine, os: Os) -> Self {
        let process = Lab::new(machine, 0).spawn(0);
        let context = context(FakeOs::new(&process).os(), &os);
        let runtime = FakeRocm::new(&process, &*context.os().environment).start(&context);
        Self::with_runtime(context, Seams { amd_smi: FakeAmdSmi::seam(&process), runtime: None }, runtime)
    }

    /// A copy of a machine's files. No vendor library is loaded, so only the kernel decides DMA-BUF support.
    pub fn of_sysroot(root: &Path, os: Os) -> Result<Self, Invalid> {
        let sysroot = Arc::new(Sysroot::new(root, &os)?);
        let context = context(Os { files: sysroot.clone(), libraries: sysroot, ..os.clone() }, &os);
        let (topology, telemetry) = telemetry::discover(&context, &Seams::default());
        let dmabuf = kernel::supports_dmabuf(&context);
        Ok(Self { context, topology: Arc::new(topology), runtime: None, tried_libraries: false, dmabuf, telemetry })
    }

    /// Refuses a bad `NCCL_TOPO_FILE` and writes `NCCL_TOPO_DUMP_FILE`, as the init of rank 0 would.
    pub fn use_topology_files(&self) -> Result<(), Invalid> {
        ringlab_topo::check_file(&self.context).map_err(|error| Invalid::new(error.cause()))?;
        Topology::dump_for(&self.context, 0, || &self.topology);
        Ok(())
    }

    fn with_runtime(context: Context, seams: Seams, runtime: ringlab_base::Result<Arc<dyn GpuRuntime>>) -> Self {
        let absent = |error: &_| context.log().info(Subsystem::Init, format_args!("There is no GPU runtime: {error}"));
        let runtime = runtime.inspect_err(absent).ok();
        let (topology, telemetry) = telemetry::discover(&context, &Seams { runtime: runtime.clone(), ..seams });
        let dmabuf = runtime.as_ref().is_some_and(|runtime| runtime.features().dmabuf);
        Self { context, topology: Arc::new(topology), runtime, tried_libraries: true, dmabuf, telemetry }
    }
}
