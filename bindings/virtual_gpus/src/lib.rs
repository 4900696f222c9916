//! `libringlab-gpus.so`, which `ringlab run --gpus N` preloads to show the real NVIDIA GPUs as N *virtual devices*.
//!
//! Each virtual device has a CUDA context of its own, and so its own default stream, synchronisation and modules. A
//! thread's device is that of its current context, as in CUDA itself. Only calls that name a device or allocate memory
//! are hooked, so a launch or a copy costs nothing more.
//!
//! A program sees the virtual devices through the runtime, the driver and NVML. The runtime's own code and NVIDIA's
//! libraries go on seeing the real GPUs, because they also use private interfaces of the driver, which know no others.
//! They work in whichever context is current.

#![allow(non_snake_case, non_camel_case_types, reason = "the hooks have the vendor's names")]

mod api;
mod call;
mod contexts;
mod devices;
mod elf;
mod hook;
mod layout;
mod ledger;
mod lookup;
mod modules;
mod real;
mod runtimes;
mod static_runtime;
mod stripped;
