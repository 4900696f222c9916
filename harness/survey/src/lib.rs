//! Shows and captures what the core discovers about a machine: the work behind `ringlab topo`.

mod capture;
mod details;
mod report;
mod survey;
mod svg;
mod sysroot;
mod table;

pub use report::{GpuReport, LinkReport, NicReport, Report};
pub use survey::Survey;
