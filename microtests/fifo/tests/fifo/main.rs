//! Microtests of the step FIFO.

mod damage;
mod filler;
mod layout;
mod messages;
mod ordering;
mod proxy;
mod region;
mod support;
mod traffic;
mod wire;
