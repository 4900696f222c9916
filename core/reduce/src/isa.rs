//! The instruction sets that the kernels are compiled for, and the choice among them.

use std::fmt;

use crate::element::{Element, Float16};
use crate::kernel::Kernels;

/// Declares a [`crate::kernel::Target`] and the table of its kernels.
macro_rules! target {
    ($table:ident, $name:ident, $float16:ty $(, $features:literal)?) => {
        static $table: [$crate::kernel::Kernels; 14] = $crate::kernel::Table::<$name>::ALL;

        struct $name;

        impl $crate::kernel::Target for $name {
            type Float16 = $float16;

            $(#[target_feature(enable = $features)])?
            unsafe fn kernel<E: Element, F: $crate::kernel::Formula<E>>(
                dst: *mut u8,
                received: *const u8,
                local: *const u8,
                bytes: usize,
                argument: $crate::Scalar,
            ) {
                // SAFETY: the caller makes the same promise.
                unsafe { $crate::kernel::run::<E, F>(dst, received, local, bytes, argument) }
            }
        }
    };
}

#[cfg(target_arch = "aarch64")]
mod arm;
#[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
mod float16;
#[cfg(target_arch = "x86_64")]
mod x86;

#[cfg(target_arch = "aarch64")]
use arm as arch;
#[cfg(target_arch = "x86_64")]
use x86 as arch;

target!(PORTABLE, Portable, Float16);

/// An instruction set that this processor has. All of them give the same bits.
#[derive(Clone, Copy)]
pub struct InstructionSet {
    name: &'static str,
    pub(crate) kernels: &'static [Kernels; 14],
}

impl InstructionSet {
    /// What every processor of the architecture has.
    const PORTABLE: Self = Self { name: "portable", kernels: &PORTABLE };

    /// Every instruction set that this processor has, quickest first.
    #[inline]
    pub fn available() -> impl Iterator<Item = Self> {
        #[cfg(any(target_arch = "aarch64", target_arch = "x86_64"))]
        let extensions = arch::detect();
        #[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
        let extensions = [None];
        extensions.into_iter().flatten().chain([Self::PORTABLE])
    }

    /// The quickest instruction set that this processor has.
    #[inline]
    pub fn best() -> Self {
        Self::available().next().unwrap_or(Self::PORTABLE)
    }

    /// `avx512`, `avx2`, `neon` or `portable`.
    pub fn name(self) -> &'static str {
        self.name
    }
}

impl fmt::Debug for InstructionSet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name)
    }
}
