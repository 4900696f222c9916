//! The commands, run as a user runs them.

mod bench;
mod manual;
mod params;
mod plugin_check;
mod run;
mod sim;
mod topo;
