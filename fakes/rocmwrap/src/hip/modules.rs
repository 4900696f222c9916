//! Modules and launches. Code is never read: a module holds ringlab's kernels, whatever its image.

use std::ffi::CStr;

use ringlab_fake_gpu::Work;
use ringlab_gpu::kernel::{self, Arguments};
use ringlab_reduce::DataType;
use ringlab_rocmwrap::hip::*;

use super::{Failure, HipCall, Outcome, put, put_with, require};

/// How an ELF file, an offload bundle and a compressed one start.
const IMAGE_MAGICS: [&[u8; 4]; 3] = [b"\x7fELF", b"__CL", b"CCOB"];
const BLOCK_THREADS_MAX: u128 = 1024;
/// A function's handle is its module's handle times this number, plus the code of its data type.
const FUNCTIONS: usize = DataType::WITH_FNUZ.len();

impl HipCall<'_> {
    fn gpu_of_module(&self, module: Handle) -> Outcome<usize> {
        let gpu = self.fake.state().modules.get(&module).map(|&(gpu, _)| gpu);
        gpu.ok_or_else(|| self.misuse(ERROR_INVALID_HANDLE, "a module that is not loaded"))
    }

    fn misuse(&self, status: Status, what: impl std::fmt::Display) -> Failure {
        self.fake.process().misuse(format_args!("gave {} {what}", self.call.name()));
        Failure(status)
    }

    /// Loading waits for the whole device, which is why the core does it before any stream waits.
    pub(crate) unsafe fn hipModuleLoadData(&self, module: *mut Handle, image: *const c_void) -> Outcome {
        require(!image.is_null(), ERROR_INVALID_VALUE)?;
        require(IMAGE_MAGICS.contains(&unsafe { &*image.cast::<[u8; 4]>() }), ERROR_INVALID_IMAGE)?;
        let load = || {
            let gpu = self.current()?;
            self.gpu().synchronize_gpu(gpu, "loading a module")?;
            let resource = self.fake.process().acquire("GPU module");
            self.fake.state().modules.insert(resource.serial() as Handle, (gpu, resource));
            Ok(resource.serial() as Handle)
        };
        unsafe { put_with(module, load) }
    }

    pub(crate) fn hipModuleUnload(&self, module: Handle) -> Outcome {
        let waited = self.gpu().synchronize_gpu(self.gpu_of_module(module)?, "unloading a module");
        let loaded = self.fake.state().modules.remove(&module);
        loaded.inspect(|&(_, resource)| self.fake.process().release(resource));
        Ok(waited?)
    }

    pub(crate) unsafe fn hipModuleGetFunction(
        &self,
        function: *mut Handle,
        module: Handle,
        name: *const c_char,
    ) -> Outcome {
        self.gpu_of_module(module)?;
        require(!name.is_null(), ERROR_INVALID_VALUE)?;
        let name = unsafe { CStr::from_ptr(name) }.to_string_lossy();
        let datatype = DataType::WITH_FNUZ.into_iter().find(|&datatype| kernel::name(datatype) == name);
        let refuse =
            || self.misuse(ERROR_NOT_FOUND, format_args!("the name {name:?}, but only ringlab's own kernels can run"));
        unsafe { put(function, module * FUNCTIONS + datatype.ok_or_else(refuse)? as usize) }
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn hipModuleLaunchKernel(
        &self,
        function: Handle,
        grid_x: c_uint,
        grid_y: c_uint,
        grid_z: c_uint,
        block_x: c_uint,
        block_y: c_uint,
        block_z: c_uint,
        _: c_uint,
        stream: Handle,
        parameters: *mut *mut c_void,
        extra: *mut *mut c_void,
    ) -> Outcome {
        let volume = |sides: [c_uint; 3]| sides.into_iter().map(u128::from).product::<u128>();
        let (blocks, threads) = (volume([grid_x, grid_y, grid_z]), volume([block_x, block_y, block_z]));
        require(blocks != 0 && (1..=BLOCK_THREADS_MAX).contains(&threads), ERROR_INVALID_CONFIGURATION)?;
        if parameters.is_null() || !extra.is_null() {
            return Err(self.unmodelled("arguments in a buffer"));
        }
        let stream = self.stream(stream)?;
        if self.gpu_of_module(function / FUNCTIONS)? != self.gpu().gpu_of(stream)? {
            return Err(self.misuse(ERROR_INVALID_HANDLE, "a function of another device than the stream's"));
        }
        let arguments = unsafe { parameters.read().cast::<Arguments>().read_unaligned() };
        let (datatype, corrupt) =
            (DataType::WITH_FNUZ[function % FUNCTIONS], self.fake.process().must_corrupt(self.call));
        Ok(self.gpu().enqueue(stream, Work::Reduce { datatype, arguments, corrupt })?)
    }
}
