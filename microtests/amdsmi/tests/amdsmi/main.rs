//! Microtests of the GPU inventory.

mod backends;
mod fabric;
mod fake;
mod host;
mod library;
mod loopback;
mod nvml;
mod pci;
mod rig;
mod sysfs;
mod telemetry;
