//! Microtests of the NET transport, the socket provider and the fake plugin.

mod contract;
mod fake;
mod host;
mod loopback;
mod proxy;
mod socket;
mod support;
mod transport;
