//! Starting ROCm: the libraries, and then the gates.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use ringlab_base::log::Subsystem;
use ringlab_base::{Context, Error, ErrorKind, Result};
use ringlab_gpu::Features;
use ringlab_gpu::kernel::AMD_BUNDLE;

use crate::calls::hip_succeeded;
use crate::hip::{self, Hip, HipLibrary};
use crate::rocr::{Rocr, RocrLibrary};
use crate::{cumem, dmabuf, kernel, params};

const CODE_OBJECT_BYTES_MAX: usize = 1 << 28;
const IMAGE_HEADER_BYTES: usize = 64;

/// What [`Rocm`] runs on.
#[derive(Clone)]
pub struct Seams {
    /// HIP.
    pub hip: Arc<dyn Hip>,
    /// ROCr. Without it there is no DMA-BUF.
    pub rocr: Option<Arc<dyn Rocr>>,
    /// The reduction kernels for AMD GPUs, unless `RINGLAB_HIP_KERNELS` names others. Only stream programs need them.
    pub code_object: Option<&'static [u8]>,
}

/// HIP as a [`GpuRuntime`](ringlab_gpu::GpuRuntime). A process makes one, so the gates run once.
pub struct Rocm {
    pub(crate) hip: Arc<dyn Hip>,
    pub(crate) features: Features,
    pub(crate) gate: Option<dmabuf::Gate>,
    pub(crate) context: Context,
    pub(crate) is_before_hip_7: OnceLock<bool>,
    code_object: Option<&'static [u8]>,
}

impl Rocm {
    /// Loads the real libraries and starts them. A missing HIP is an [`ErrorKind::System`] error.
    pub fn load(context: &Context) -> Result<Self> {
        let hip = Arc::new(HipLibrary::load(&*context.os().libraries)?);
        let rocr = RocrLibrary::load(context).inspect_err(|error| context.log().warn(error)).ok();
        Self::new(context, Seams { hip, rocr: rocr.map(|rocr| Arc::new(rocr) as _), code_object: Some(AMD_BUNDLE) })
    }

    /// Starts HIP and runs the gates on the calling thread's device. A gate that fails costs only its feature.
    pub fn new(context: &Context, seams: Seams) -> Result<Self> {
        let Seams { hip, rocr, code_object } = seams;
        let mut features = Features::default();
        features.launch_blocking = context.text(&params::LAUNCH_BLOCKING).is_some_and(|value| value != "0");
        let mut rocm =
            Self { hip, features, gate: None, context: context.clone(), is_before_hip_7: OnceLock::new(), code_object };
        // SAFETY: the flags must be 0.
        if hip_succeeded(&*rocm.hip, "hipInit", unsafe { rocm.hip.hipInit(0) }, hip::ERROR_NO_DEVICE)? {
            rocm.run_gates(rocr);
        }
        Ok(rocm)
    }

    fn run_gates(&mut self, rocr: Option<Arc<dyn Rocr>>) {
        let (context, features) = (&self.context, &mut self.features);
        let rocr = rocr.filter(|rocr| dmabuf::reports_version(context, &**rocr));
        let dmabuf_rocr = rocr.as_deref().filter(|rocr| dmabuf::has_dmabuf_functions(*rocr));
        let gates = cumem::Gates { context, hip: &*self.hip, dmabuf_rocr };
        features.cumem = gates.is_enabled(rocr.is_some());
        if features.cumem {
            features.cumem_host = gates.is_enabled_for_host();
            let host = if features.cumem_host { "and" } else { "but not" };
            context.log().info(Subsystem::Init, format_args!("cuMem is on, for device {host} host memory"));
        }
        self.gate = rocr.and_then(|rocr| dmabuf::Gate::open(context, &rocr, features.cumem));
        features.dmabuf = self.gate.is_some();
        features.hsa_exporter = features.dmabuf;
        features.dmabuf_forced = features.dmabuf && context.enabled(&params::FORCE_DMABUF);
        // A WSL2 guest has no control over the IOMMU.
        if !context.os().files.exists(Path::new("/dev/dxg")) && !kernel::has_iommu_passthrough(context) {
            context.log().warn("the kernel's command line lacks iommu=pt, so transfers between GPUs may hang");
        }
    }

    pub(crate) fn code_object(&self) -> Result<Vec<u8>> {
        let name = params::KERNELS.name();
        let Some(path) = self.context.text(&params::KERNELS) else {
            let missing = || Error::new(ErrorKind::InvalidUsage, format_args!("stream programs on HIP need {name}"));
            return self.code_object.map(<[u8]>::to_vec).ok_or_else(missing);
        };
        let bytes = self.context.os().files.read(Path::new(&path), CODE_OBJECT_BYTES_MAX);
        let mut bytes = bytes.map_err(|error| Error::system(format_args!("{name}: cannot read {path}"), error))?;
        // HIP is told no length, and reads a header's worth of any file before it refuses it.
        bytes.resize(bytes.len().max(IMAGE_HEADER_BYTES), 0);
        Ok(bytes)
    }
}
