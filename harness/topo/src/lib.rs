//! Shows and captures what the core discovers about a machine: the work behind `ringlab topo`.

mod capture;
mod details;
mod discovery;
mod report;
mod selection;
mod settings;
mod svg;
mod sysroot;
mod table;
mod telemetry;

pub use discovery::Discovery;
pub use report::{GpuReport, LinkReport, NicReport, Report};
pub use selection::Selection;
pub use telemetry::{CounterReport, TelemetryReport};
