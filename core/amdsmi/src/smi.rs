//! The choice of backend, and what can be asked of any.

use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

use ringlab_base::log::Subsystem;
use ringlab_base::pci::PciAddress;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_gpu::GpuRuntime;

use crate::backend::Backend;
use crate::fabric::FABRIC_DEVICES_MAX;
use crate::library::Library;
use crate::runtime::Runtime;
use crate::sysfs::{NODES, Sysfs};
use crate::telemetry::{Category, Telemetry};
use crate::{AmdSmi, Binding, Fabric, Link, USE_LIBRARY};

/// The vendors' libraries, as far as the caller has them already.
#[derive(Clone, Default)]
pub struct Seams {
    /// The amd_smi library. If it is `None`, the library is loaded through the context when it is needed.
    pub amd_smi: Option<Arc<dyn AmdSmi>>,
    /// The GPU runtime. If it is `None`, GPUs that only the runtime knows are not found.
    pub runtime: Option<Arc<dyn GpuRuntime>>,
}

/// Where answers come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Source {
    /// The driver's files.
    Sysfs,
    /// The amd_smi library.
    Library,
    /// The GPU runtime: under WSL2, or for another vendor's GPUs. It leaves out those that the process may not see.
    Runtime,
}

/// A GPU, or a partition of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Device {
    /// The GPU's PCI address.
    pub address: PciAddress,
    /// The GPU's place in the order of the runtime, which the visible-device variables count in.
    pub runtime_index: usize,
    /// The serial number of the GPU's package, or 0 if it has none.
    pub unique_id: u64,
    /// The GPU's node in KFD.
    pub node: Option<u32>,
}

impl Device {
    /// The folder of the GPU's node in sysfs.
    pub fn kfd_folder(&self) -> Option<PathBuf> {
        self.node.map(|node| Path::new(NODES).join(node.to_string()))
    }
}

/// The machine's GPUs, numbered from 0.
pub struct Smi {
    context: Context,
    source: Source,
    backend: Box<dyn Backend>,
    fabrics: OnceLock<Result<Vec<Option<Fabric>>>>,
}

impl Smi {
    /// Picks a backend and lists the GPUs. A machine with no GPU driver has none, which is no error.
    ///
    /// If the library cannot be loaded or fails, that is a warning, and sysfs is read instead.
    pub fn open(context: &Context, seams: &Seams) -> Result<Self> {
        let (source, backend) = choose(context, seams)?;
        context.log().info(Subsystem::Init, format_args!("GPUs found by {source:?}: {}", backend.devices().len()));
        Ok(Self { context: context.clone(), source, backend, fabrics: OnceLock::new() })
    }

    /// Stops the library, if it is in use. Dropping does the same, but only logs a failure.
    pub fn close(self) -> Result<()> {
        self.backend.library().map_or(Ok(()), Library::shut_down)
    }

    /// The backend in use.
    pub fn source(&self) -> Source {
        self.source
    }

    /// The GPUs. From sysfs they come by address, and otherwise in the order of the runtime.
    pub fn devices(&self) -> &[Device] {
        self.backend.devices()
    }

    /// The GPU at an address. Of partitions that share one, it is the first.
    pub fn index_of(&self, address: PciAddress) -> Result<usize> {
        self.backend.index_of(address).inspect_err(|error| self.context.log().warn(error))
    }

    /// The link from one GPU to another.
    pub fn link(&self, from: usize, to: usize) -> Result<Link> {
        self.backend.link(self.known("source GPU", from)?, self.known("destination GPU", to)?)
    }

    /// The version of a GPU's compute firmware (MEC), or 0 if it is not known.
    pub fn firmware_version(&self, index: usize) -> Result<u64> {
        self.backend.firmware_version(self.known("GPU", index)?)
    }

    /// A GPU's place in a fabric, if it has one. The first call finds those of all GPUs.
    pub fn fabric(&self, index: usize) -> Result<Option<Fabric>> {
        let fabrics = self.fabrics.get_or_init(|| {
            let count = self.devices().len();
            if count > FABRIC_DEVICES_MAX {
                let cause = format!("cannot look for a fabric among {count} GPUs: the limit is {FABRIC_DEVICES_MAX}");
                self.context.log().warn(&cause);
                return Err(Error::new(ErrorKind::Internal, cause));
            }
            Ok(self.backend.fabrics())
        });
        let fabric = fabrics.as_ref().map_err(Error::clone)?.get(index).copied();
        fabric.ok_or_else(|| Error::new(ErrorKind::InvalidArgument, format_args!("there is no GPU {index}")))
    }

    /// The bandwidth of a GPU's fabric. It is 0 where there is no such GPU, or no fabric that is supported.
    pub fn fabric_bandwidth(&self, index: usize) -> Result<u32> {
        match self.fabric(index) {
            Err(error) if error.kind() == ErrorKind::InvalidArgument => Ok(0),
            fabric => Ok(fabric?.filter(Fabric::is_supported).map_or(0, |fabric| fabric.bandwidth)),
        }
    }

    /// Allocates a buffer for some categories of a GPU's fabric counters. Only the library has them.
    pub fn telemetry(&self, index: usize, categories: &[Category]) -> Result<Telemetry<'_>> {
        let absent = || Error::new(ErrorKind::System, format_args!("fabric telemetry needs {}=1", USE_LIBRARY.name()));
        Telemetry::allocate(self.backend.library().ok_or_else(absent)?, self.known("GPU", index)?, categories)
    }

    fn known(&self, role: &str, index: usize) -> Result<usize> {
        let count = self.devices().len();
        if index < count {
            return Ok(index);
        }
        let error = Error::new(ErrorKind::Internal, format_args!("there is no {role} {index} among {count}"));
        self.context.log().error(&error);
        Err(error)
    }
}

fn choose(context: &Context, seams: &Seams) -> Result<(Source, Box<dyn Backend>)> {
    let wsl2 = context.os().files.exists(Path::new("/dev/dxg"));
    if let Some(runtime) = seams.runtime.as_deref().filter(|runtime| wsl2 || runtime.name() != "HIP") {
        return Ok((Source::Runtime, Box::new(Runtime::open(context, runtime)?)));
    }
    if wsl2 {
        context.log().info(Subsystem::Init, "/dev/dxg exists, so this is WSL2, and there is no GPU runtime to ask");
        return Ok((Source::Runtime, Box::new(Runtime::default())));
    }
    if context.enabled(&USE_LIBRARY) {
        match open_library(context, seams) {
            Ok(library) => return Ok((Source::Library, Box::new(library))),
            Err(error) => context.log().warn(format_args!("reading sysfs, not amd_smi: {error}")),
        }
    }
    Ok((Source::Sysfs, Box::new(Sysfs::open(context)?)))
}

fn open_library(context: &Context, seams: &Seams) -> Result<Library> {
    let api = match &seams.amd_smi {
        Some(api) => api.clone(),
        None => Arc::new(Binding::load(&*context.os().libraries).map_err(|error| Error::system("dlopen", error))?),
    };
    Library::open(context, api)
}
