//! Thin calls into a plugin's table. They hide the differences between versions, and check nothing that C would not.
//!
//! # Safety
//! Every unsafe method has the same duties. The table is of the kind that has this call. Each context, comm,
//! registration and request came from this table and is live. Each pointer is valid for what the contract lets the
//! plugin do with it, and for as long.
#![allow(clippy::missing_safety_doc, reason = "the module states the duties, which are the same for every call")]

mod common;
mod failure;
mod net;
mod properties;
mod session;
mod table;

pub use failure::{Failure, Outcome, Reason};
pub(super) use net::Array;
pub use properties::PropertiesBuffer;
pub use session::Session;
pub use table::Table;

pub use super::logger::{Listening, logger};

/// Calls a slot with these arguments, each given with its C type. It must stand in an `unsafe` block.
#[macro_export]
macro_rules! call_plugin {
    ($table:expr, $slot:expr $(, $argument:expr => $type:ty)* $(,)?) => {
        $table.call($slot, |address| {
            type Function = unsafe extern "C" fn($($type),*) -> $crate::plugin::abi::Status;
            std::mem::transmute::<$crate::plugin::abi::Pointer, Function>(address)($($argument),*)
        })
    };
}
