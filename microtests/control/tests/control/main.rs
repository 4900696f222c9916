//! Microtests of the control unit: whole ranks on fakes, in virtual time.

mod bootstrap;
mod control;
mod departure;
mod liveness;
mod root;
mod strangers;
