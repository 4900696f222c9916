//! Microtests of the GPU inventory.

mod backends;
mod fabric;
mod fake;
mod host;
mod library;
mod loopback;
mod pci;
mod rig;
mod sysfs;
mod telemetry;
