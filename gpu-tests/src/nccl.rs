//! The C API of a library that is loaded at run time, so that one test body serves ringlab and NVIDIA's NCCL.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::LazyLock;

use libloading::Library;
use ringlab_comm::{Collective, ReduceOp, Spec};
use ringlab_gpu::DeviceAddress;

/// A result other than success, with the library's message.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Failure {
    /// The `ncclResult_t`.
    pub code: c_int,
    /// What `ncclGetLastError` gave.
    pub message: String,
}

/// The library that `RINGLAB_GPU_LIBRARY` names, or else the launcher's `libnccl.so.2`.
pub struct Nccl(Library);

/// Calls a function of the library, and gives a `Result<(), Failure>`. The arguments must have its parameters' types.
#[macro_export]
macro_rules! nccl {
    (@type $argument:expr) => { _ };
    ($name:ident($($argument:expr),* $(,)?)) => {{
        let library = $crate::Nccl::get();
        let function = library.function::<unsafe extern "C" fn($($crate::nccl!(@type $argument)),*) -> i32>(stringify!($name));
        library.check(function($($argument),*))
    }};
}

impl Nccl {
    /// Loads the library on first use.
    pub fn get() -> &'static Self {
        static LIBRARY: LazyLock<Nccl> = LazyLock::new(|| {
            let name = crate::test_machine::variable("RINGLAB_GPU_LIBRARY").unwrap_or_else(|| "libnccl.so.2".into());
            // SAFETY: it is one of the two libraries under test.
            Nccl(unsafe { Library::new(&name) }.unwrap_or_else(|error| panic!("{name}: {error:?}")))
        });
        &LIBRARY
    }

    /// # Safety
    /// `F` is the function's type.
    #[doc(hidden)]
    pub unsafe fn function<F: Copy>(&self, name: &str) -> F {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        *unsafe { self.0.get(name) }.unwrap_or_else(|error| panic!("{name}: {error:?}"))
    }

    #[doc(hidden)]
    pub fn check(&self, code: c_int) -> Result<(), Failure> {
        if code == 0 {
            return Ok(());
        }
        // SAFETY: `ncclGetLastError` has this type, accepts a null comm, and returns a C string.
        let message = unsafe {
            CStr::from_ptr(self.function::<unsafe extern "C" fn(usize) -> *const c_char>("ncclGetLastError")(0))
        };
        Err(Failure { code, message: message.to_string_lossy().into_owned() })
    }
}

/// `ncclComm_t`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub struct Comm(usize);

#[allow(clippy::undocumented_unsafe_blocks, reason = "the arguments have the types that nccl.h gives")]
impl Comm {
    /// `ncclCommGetAsyncError`.
    pub fn status(self) -> Result<(), Failure> {
        let mut state: c_int = 0;
        unsafe { nccl!(ncclCommGetAsyncError(self, &raw mut state)) }.and_then(|()| Nccl::get().check(state))
    }

    /// Makes the call that a spec stands for. Send-receive passes the input to the next rank.
    ///
    /// # Safety
    /// The buffers are large enough, and live until the stream has run the call.
    pub unsafe fn call(self, spec: Spec, [input, output]: [DeviceAddress; 2], stream: usize) -> Result<(), Failure> {
        let (count, datatype, root) = (spec.count, spec.datatype.code(), spec.root as c_int);
        let (mut op, mut rank, mut ranks): (u32, c_int, c_int) = (spec.op.code(), 0, 0);
        unsafe {
            if let ReduceOp::PreMulSum(factor) = spec.op {
                const IMMEDIATE: c_int = 1;
                let factor = factor.to_bytes();
                let factor = factor.as_ptr().cast::<c_void>();
                nccl!(ncclRedOpCreatePreMulSum(&raw mut op, factor, datatype, IMMEDIATE, self))?;
            }
            match spec.collective {
                Collective::AllReduce => nccl!(ncclAllReduce(input, output, count, datatype, op, self, stream)),
                Collective::Reduce => nccl!(ncclReduce(input, output, count, datatype, op, root, self, stream)),
                Collective::ReduceScatter => nccl!(ncclReduceScatter(input, output, count, datatype, op, self, stream)),
                Collective::AllGather => nccl!(ncclAllGather(input, output, count, datatype, self, stream)),
                Collective::AllToAll => nccl!(ncclAlltoAll(input, output, count, datatype, self, stream)),
                Collective::Broadcast => nccl!(ncclBroadcast(input, output, count, datatype, root, self, stream)),
                Collective::Gather => nccl!(ncclGather(input, output, count, datatype, root, self, stream)),
                Collective::Scatter => nccl!(ncclScatter(input, output, count, datatype, root, self, stream)),
                Collective::SendRecv => {
                    nccl!(ncclCommUserRank(self, &raw mut rank))?;
                    nccl!(ncclCommCount(self, &raw mut ranks))?;
                    nccl!(ncclGroupStart())?;
                    let sent = nccl!(ncclSend(input, count, datatype, (rank + 1) % ranks, self, stream));
                    let received = nccl!(ncclRecv(output, count, datatype, (rank + ranks - 1) % ranks, self, stream));
                    sent.and(received).and(nccl!(ncclGroupEnd()))
                }
            }?;
            if matches!(spec.op, ReduceOp::PreMulSum(_)) { nccl!(ncclRedOpDestroy(op, self)) } else { Ok(()) }
        }
    }
}
