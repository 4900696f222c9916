//! Which fakes answer a call: those of the open lab, or else those of the run that started the process.

use std::ffi::CStr;
use std::io::{self, Write};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use ringlab_fake_amdsmi::FakeAmdSmi;
use ringlab_fake_rocmwrap::FakeRocm;
use ringlab_fake_roctx::FakeRoctx;

use crate::fakes::Fakes;
use crate::{lab, session};

/// A fake library, which says once that it has no machine to answer from.
pub(crate) struct Library {
    name: &'static str,
    has_explained: AtomicBool,
}

static AMD_SMI: Library = Library::new("amd_smi");
static ROCM: Library = Library::new("HIP and ROCr");
static ROCTX: Library = Library::new("ROCTx");

impl Library {
    pub(crate) const fn new(name: &'static str) -> Self {
        Self { name, has_explained: AtomicBool::new(false) }
    }

    fn find<T>(&self, fake: fn(&Fakes) -> T) -> Option<T> {
        let found = lab::current().map(|lab| fake(&lab.fakes)).or_else(|| session::fakes().map(fake));
        // The collective library looks for ROCm on every machine, which matters only if a real GPU is being hidden.
        let hides_gpu = || ["/dev/kfd", "/dev/dxg"].iter().any(|device| Path::new(device).exists());
        if found.is_none() && !self.has_explained.load(Relaxed) && (hides_gpu() || !is_called_by_collectives()) {
            self.explain(
                "there are GPUs only inside a lab (`ringlab_lab_open`) or under `ringlab run --machine`; to use real \
                 ones, put `ringlab libs --collectives` on the library path in place of `ringlab libs`",
            );
        }
        found
    }

    pub(crate) fn explain(&self, why: &str) {
        if !self.has_explained.swap(true, Relaxed) {
            warn(format_args!("this process has called ringlab's fake {}, but {why}", self.name));
        }
    }
}

pub(crate) fn warn(text: std::fmt::Arguments<'_>) {
    let _ = io::stderr().write_all(format!("ringlab: {text}\n").as_bytes());
}

/// Whether NCCL or RCCL is among the callers on this thread's stack.
fn is_called_by_collectives() -> bool {
    let mut frames = [std::ptr::null_mut(); 64];
    // SAFETY: the array has room for this many frames.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as _) };
    frames.into_iter().take(count as usize).any(|frame| {
        // SAFETY: the record is plain data. After a success its file name is a C string, which lives as long as the
        // library, and the library has a frame on this stack.
        let file = unsafe {
            let mut found: libc::Dl_info = std::mem::zeroed();
            (libc::dladdr(frame, &mut found) != 0).then(|| CStr::from_ptr(found.dli_fname).to_bytes())
        };
        let name = file.and_then(|path| path.rsplit(|&byte| byte == b'/').next()).unwrap_or_default();
        name.starts_with(b"libnccl.so") || name.starts_with(b"librccl.so")
    })
}

pub(crate) fn amd_smi() -> Option<Arc<FakeAmdSmi>> {
    AMD_SMI.find(Fakes::amd_smi)
}

pub(crate) fn rocm() -> Option<FakeRocm> {
    ROCM.find(Fakes::rocm)
}

pub(crate) fn roctx() -> Option<FakeRoctx> {
    ROCTX.find(|fakes| fakes.roctx.clone())
}
