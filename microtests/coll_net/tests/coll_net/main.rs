//! Microtests of the CollNet transport and its fake.

mod device;
mod fake;
mod layout;
mod plugin;
mod progress;
mod ranks;
mod reductions;
mod setup;
mod user;
mod world;
