//! Discovery on this host, on a fake machine, or in a copy of a machine's files.

use std::path::Path;
use std::sync::Arc;

use ringlab_base::Context;
use ringlab_base::log::Subsystem;
use ringlab_base::os::{Environment, Os};
use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_base::FakeOs;
use ringlab_fake_machine::{Lab, Machine};
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_gpu::GpuRuntime;
use ringlab_input::Invalid;
use ringlab_rocmwrap::{Rocm, kernel};
use ringlab_topo::{Seams, Topology};

use crate::sysroot::Sysroot;

/// What the core discovered.
///
/// In each way of making one, `os` gives the variables and takes the log, in which warnings show unless `NCCL_DEBUG` is set.
pub struct Survey {
    pub(crate) context: Context,
    pub(crate) topology: Topology,
    pub(crate) runtime: Option<Arc<dyn GpuRuntime>>,
    /// Whether the vendor's libraries were tried, so that having no runtime means that there is none.
    pub(crate) tried_libraries: bool,
    pub(crate) dmabuf: bool,
}

impl Survey {
    /// The machine that `os` runs on.
    pub fn of_host(os: Os) -> Self {
        let context = context(os);
        let runtime = Rocm::load(&context).map(|rocm| Arc::new(rocm) as _);
        Self::with_runtime(context, Seams::default(), runtime)
    }

    /// A fake machine.
    pub fn of_machine(machine: Machine, os: Os) -> Self {
        let process = Lab::new(machine, 0).spawn(0);
        let mut fake = FakeOs::new(&process).os();
        fake.environment = os.environment;
        let context = context(fake);
        let runtime = FakeRocm::new(&process, &*context.os().environment).start(&context);
        Self::with_runtime(context, Seams { amd_smi: FakeAmdSmi::seam(&process), runtime: None }, runtime)
    }

    /// A copy of a machine's files. No vendor library is loaded, so only the kernel has a say on DMA-BUF.
    pub fn of_sysroot(root: &Path, os: Os) -> Result<Self, Invalid> {
        let sysroot = Arc::new(Sysroot::new(root, &os)?);
        let context = context(Os { files: sysroot.clone(), libraries: sysroot, ..os });
        let (topology, dmabuf) = (Topology::discover(&context, &Seams::default()), kernel::supports_dmabuf(&context));
        Ok(Self { context, topology, runtime: None, tried_libraries: false, dmabuf })
    }

    fn with_runtime(context: Context, seams: Seams, runtime: ringlab_base::Result<Arc<dyn GpuRuntime>>) -> Self {
        let absent = |error: &_| context.log().info(Subsystem::Init, format_args!("There is no GPU runtime: {error}"));
        let runtime = runtime.inspect_err(absent).ok();
        let topology = Topology::discover(&context, &Seams { runtime: runtime.clone(), ..seams });
        let dmabuf = runtime.as_ref().is_some_and(|runtime| runtime.features().dmabuf);
        Self { context, topology, runtime, tried_libraries: true, dmabuf }
    }
}

fn context(os: Os) -> Context {
    Context::new(Os { environment: Arc::new(ShowWarnings(os.environment.clone())), ..os })
}

struct ShowWarnings(Arc<dyn Environment>);

impl Environment for ShowWarnings {
    fn variable(&self, name: &str) -> Option<String> {
        self.0.variable(name).or_else(|| (name == "NCCL_DEBUG").then(|| "WARN".to_owned()))
    }

    fn host_name(&self) -> String {
        self.0.host_name()
    }

    fn process_id(&self) -> u32 {
        self.0.process_id()
    }

    fn write_diagnostic(&self, line: &str) {
        self.0.write_diagnostic(line);
    }
}
