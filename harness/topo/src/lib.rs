//! Shows and captures what the core discovers about a machine: the work behind `ringlab topo`.

mod capture;
mod details;
mod report;
mod selection;
mod settings;
mod survey;
mod svg;
mod sysroot;
mod table;

pub use report::{GpuReport, LinkReport, NicReport, Report};
pub use selection::Selection;
pub use survey::Survey;
