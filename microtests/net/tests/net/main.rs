//! Microtests of the NET transport, the socket provider and the fake plugin.

mod contract;
mod fake;
mod gpu;
mod hints;
mod host;
mod loopback;
mod nics;
mod plugin;
mod proxy;
mod socket;
mod support;
mod transport;
