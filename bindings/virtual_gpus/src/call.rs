//! One call of a hooked function.
//!
//! The methods that follow an argument as a pointer refuse null, and otherwise trust the program as the vendor's
//! function would. A handler names only arguments that the vendor's header gives that meaning.

use std::ffi::{CStr, c_int};
use std::sync::OnceLock;

use crate::devices::{self, Device};
use crate::hook::{BEFORE_13, RUNTIME_SHIFT};
use crate::modules;
use crate::real::{ARGUMENTS_MAX, Function, INVALID_VALUE, Library, Outcome, invoke, say};
use crate::runtimes::{MARK_OF_13, Original};

const NVML_INVALID_ARGUMENT: c_int = 2;

pub(crate) struct Call {
    pub(crate) function: &'static Function,
    pub(crate) arguments: [usize; ARGUMENTS_MAX],
    /// The address in the caller's code to which the call returns.
    pub(crate) caller: usize,
    /// Whether the caller got the function from a look-up, and not from the linker.
    pub(crate) is_looked_up: bool,
    /// Whether that look-up was a static runtime's own.
    pub(crate) is_from_static_runtime: bool,
    /// Whether the caller numbers devices as the real driver does.
    pub(crate) sees_real: bool,
    /// The vendor's function, if it is that of another runtime than the default one.
    pub(crate) original: Option<Original>,
}

impl Call {
    /// Calls the vendor's function, with the arguments as they are now.
    pub(crate) fn forward(&self) -> Outcome {
        let address = self.original.map_or_else(|| self.function.address(), |original| original.address);
        // SAFETY: the arguments are the program's, or stand for the same things.
        unsafe { invoke(self.function.library, address, &self.arguments) }
    }

    /// Fails a call that cannot be made faithful, and says why.
    pub(crate) fn refuse<T>(&self, why: &str) -> Outcome<T> {
        say(format!("{} is refused: {why}", self.function.name.to_string_lossy()));
        Err(self.function.library.not_supported())
    }

    /// Whether the runtime is that of CUDA 13 or later.
    pub(crate) fn is_from_13(&self) -> bool {
        static BY_DEFAULT: OnceLock<bool> = OnceLock::new();
        let look = || modules::holding(self.function.address()).is_some_and(|it| it.find(MARK_OF_13) != 0);
        let by_default = || *BY_DEFAULT.get_or_init(look);
        self.original.map_or_else(by_default, |original| original.flags & BEFORE_13 == 0)
    }

    /// The number of the runtime.
    pub(crate) fn runtime(&self) -> usize {
        self.original.map_or(0, |original| original.flags >> RUNTIME_SHIFT)
    }

    pub(crate) fn int(&self, position: usize) -> c_int {
        self.arguments[position] as c_int
    }

    /// The visible devices. The runtime starts the driver by itself, and the driver's own functions do not.
    pub(crate) fn devices(&self) -> Outcome<&'static [Device]> {
        if self.function.library == Library::Runtime { devices::start() } else { devices::visible() }
    }

    /// The device that an argument numbers.
    pub(crate) fn device(&self, position: usize) -> Outcome<&'static Device> {
        self.devices().and_then(|_| devices::numbered(self.int(position)))
    }

    /// Replaces an argument that numbers a device with the number of its real GPU.
    pub(crate) fn make_real(&mut self, position: usize) -> Outcome<&'static Device> {
        self.device(position).inspect(|device| self.arguments[position] = device.real as usize)
    }

    /// Reads what lies `offset` bytes into what an argument points to.
    pub(crate) fn read<T: Copy>(&self, position: usize, offset: usize) -> Outcome<T> {
        // SAFETY: see the module's description.
        self.pointer(position, offset).map(|pointer: *mut T| unsafe { pointer.read_unaligned() })
    }

    pub(crate) fn write<T>(&self, position: usize, offset: usize, value: T) -> Outcome {
        // SAFETY: see the module's description.
        self.pointer(position, offset).map(|pointer: *mut T| unsafe { pointer.write_unaligned(value) })
    }

    pub(crate) fn text(&self, position: usize) -> Outcome<String> {
        // SAFETY: see the module's description.
        self.pointer(position, 0).map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned())
    }

    /// Writes as much of a C string as fits in `room` bytes.
    pub(crate) fn write_text(&self, position: usize, offset: usize, room: usize, text: &str) -> Outcome {
        let bytes = text.bytes().take(room.saturating_sub(1)).chain([0]).take(room);
        bytes.enumerate().try_for_each(|(index, byte)| self.write(position, offset + index, byte))
    }

    fn pointer<T>(&self, position: usize, offset: usize) -> Outcome<*mut T> {
        match self.arguments[position] {
            0 if self.function.library == Library::Nvml => Err(NVML_INVALID_ARGUMENT),
            0 => Err(INVALID_VALUE),
            address => Ok(std::ptr::with_exposed_provenance_mut(address + offset)),
        }
    }
}
