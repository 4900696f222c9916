//! Microtests of the NET transport, the socket provider and the fake plugin.

mod contract;
mod gpu;
mod host;
mod loopback;
mod socket;
mod support;
