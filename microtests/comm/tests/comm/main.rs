//! Microtests of the comm unit: real threads on loopback, and the same code under a seeded scheduler.

mod device;
mod loopback;
mod platform;
mod schedules;
mod skipping;
mod vendor;
