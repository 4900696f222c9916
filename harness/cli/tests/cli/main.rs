//! The commands, run as a user runs them.

mod bench;
mod limits;
mod manual;
mod params;
mod plugin_check;
mod reports;
mod run;
mod sim;
mod topo;
