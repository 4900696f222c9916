//! Microtests of the machine unit.

mod description;
mod lab;
