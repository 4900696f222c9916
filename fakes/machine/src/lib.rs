//! The description of a machine, from which all fakes answer.
//!
//! A [`Lab`] is a cluster of such machines, with a seed, a virtual clock, a fault plan and a ledger. Those come from
//! `ringlab-fake-lab`, and are offered here too, so that a test needs only this crate.

pub mod description;

pub use description::Machine;
pub use ringlab_fake_lab::{
    CValue, Call, Effect, Entry, Event, Fault, HdpRegister, HeapPages, HostPin, Injected, Journal, Leak, Misuse,
    Resource, Status, Uses,
};

/// A cluster of equal [`Machine`]s, with its clock, fault plan and ledger.
pub type Lab = ringlab_fake_lab::Lab<Machine>;
/// One process of a [`Lab`].
pub type Process = ringlab_fake_lab::Process<Machine>;
