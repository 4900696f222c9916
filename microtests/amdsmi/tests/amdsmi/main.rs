//! Microtests of the GPU inventory.

mod abi;
mod backends;
mod fabric;
mod fake;
mod fixture;
mod host;
mod library;
mod loopback;
mod pci;
mod sysfs;
mod telemetry;
