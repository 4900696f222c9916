//! Starting ROCr, and the DMA-BUF gate.

use std::sync::Arc;

use ringlab_base::log::Subsystem;
use ringlab_base::{Context, Result};
use ringlab_gpu::{DeviceAddress, Export};

use crate::calls::{self, check_rocr};
use crate::rocr::{self, Rocr};
use crate::{kernel, params};

/// Logs ROCr's version, and says whether it gave one. HIP must have started, since that starts ROCr.
pub(crate) fn reports_version(context: &Context, rocr: &dyn Rocr) -> bool {
    // SAFETY: both attributes are 16 bits wide.
    let part = |attribute| unsafe { system_info::<u16>(rocr, attribute) };
    let version = part(rocr::INFO_VERSION_MAJOR).and_then(|major| Ok((major, part(rocr::INFO_VERSION_MINOR)?)));
    match &version {
        Ok((major, minor)) => context.log().info(Subsystem::Init, format_args!("ROCr version {major}.{minor}")),
        Err(error) => context.log().warn(format_args!("DMA-BUF is off: {error}")),
    }
    version.is_ok()
}

pub(crate) fn has_dmabuf_functions(rocr: &dyn Rocr) -> bool {
    rocr::DMABUF_FUNCTIONS.iter().all(|function| rocr.has(function))
}

/// Proof that DMA-BUF export may be used. A gate exists only if every check has passed, and it holds a reference on
/// ROCr.
pub(crate) struct Gate {
    context: Context,
    rocr: Arc<dyn Rocr>,
}

impl Gate {
    /// Runs the checks. The log says why one failed.
    pub(crate) fn open(context: &Context, rocr: &Arc<dyn Rocr>, cumem: bool) -> Option<Self> {
        let off = |reason: &dyn std::fmt::Display| {
            context.log().info(Subsystem::Init, format_args!("DMA-BUF is off: {reason}"));
            None
        };
        let forced = context.enabled(&params::FORCE_DMABUF);
        let (switch, force) = (params::DMABUF.name(), params::FORCE_DMABUF.name());
        match (forced, context.enabled(&params::DMABUF)) {
            (true, _) => context.log().warn(format_args!("{force} is set, so the kernel is not checked for DMA-BUF")),
            (false, true) => {}
            (false, false) if cumem => {
                context.log().warn(format_args!("{switch}=0 is ignored, as cuMem needs DMA-BUF"))
            }
            (false, false) => return off(&format_args!("{switch}=0")),
        }
        // SAFETY: the attribute is one byte wide.
        match unsafe { system_info::<u8>(&**rocr, rocr::INFO_DMABUF_SUPPORTED) } {
            Err(error) => return off(&error),
            Ok(0) => return off(&"ROCr does not support it"),
            Ok(_) if !has_dmabuf_functions(&**rocr) => return off(&"ROCr has no hsa_amd_portable_export_dmabuf"),
            Ok(_) if !forced && !kernel::supports_dmabuf(context) => return None,
            Ok(_) => {}
        }
        // SAFETY: the call has no arguments.
        if let Err(error) = check_rocr("hsa_init", unsafe { rocr.hsa_init() }) {
            return off(&error);
        }
        context.log().info(Subsystem::Init, "DMA-BUF is on");
        Some(Self { context: context.clone(), rocr: rocr.clone() })
    }

    pub(crate) fn export(&self, address: DeviceAddress, bytes: usize) -> Result<Export> {
        const CALL: &str = "hsa_amd_portable_export_dmabuf";
        let (mut descriptor, mut offset) = (-1, 0);
        // SAFETY: the answers have the right types, and ROCr checks the range.
        let status =
            unsafe { self.rocr.hsa_amd_portable_export_dmabuf(address.as_ptr(), bytes, &mut descriptor, &mut offset) };
        check_rocr(CALL, status)?;
        calls::exported(CALL, descriptor, offset)
    }

    pub(crate) fn rocr(&self) -> &dyn Rocr {
        &*self.rocr
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        // SAFETY: the call balances the one `hsa_init` that made this value.
        if let Err(error) = check_rocr("hsa_shut_down", unsafe { self.rocr.hsa_shut_down() }) {
            self.context.log().warn(error);
        }
    }
}

/// # Safety
/// `T` is a number as wide as the attribute.
unsafe fn system_info<T: Default>(rocr: &dyn Rocr, attribute: rocr::c_int) -> Result<T> {
    let mut value = T::default();
    // SAFETY: the caller has matched the type to the attribute.
    check_rocr("hsa_system_get_info", unsafe { rocr.hsa_system_get_info(attribute, (&raw mut value).cast()) })?;
    Ok(value)
}
