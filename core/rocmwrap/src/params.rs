//! This crate's parameters.

use ringlab_base::params::Param;
pub(crate) use ringlab_gpu::{DMABUF_ENABLE as DMABUF, LAUNCH_BLOCKING};

/// The parameters that this crate reads.
pub const PARAMETERS: &[Param] = &[CUMEM, CUMEM_HOST, DMABUF, FORCE_DMABUF, ROCR_PATH, LAUNCH_BLOCKING, KERNELS];

pub(crate) const CUMEM_AUTOMATIC: i64 = -2;

pub(crate) const CUMEM: Param =
    Param::integer("NCCL_CUMEM_ENABLE", CUMEM_AUTOMATIC, "Virtual memory management: 0 off, 1 on, -2 on for gfx1250");
pub(crate) const CUMEM_HOST: Param =
    Param::integer("NCCL_CUMEM_HOST_ENABLE", -1, "0 keeps virtual memory management away from host memory");
pub(crate) const FORCE_DMABUF: Param =
    Param::integer("RCCL_FORCE_ENABLE_DMABUF", 0, "Other than 0 prefers DMA-BUF, and skips the kernel's checks");
pub(crate) const ROCR_PATH: Param = Param::text("RCCL_ROCR_PATH", "The folder that holds libhsa-runtime64.so");
pub(crate) const KERNELS: Param =
    Param::text("RINGLAB_HIP_KERNELS", "The code object with the reduction kernels for AMD GPUs");
