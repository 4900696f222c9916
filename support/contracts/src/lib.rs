//! One contract suite for each seam, to run against its fake and the real thing.

#[cfg(feature = "amdsmi")]
pub mod amdsmi;
#[cfg(feature = "gpu")]
pub mod gpu;
#[cfg(feature = "net")]
pub mod net;
pub mod os;
#[cfg(feature = "rocr")]
pub mod rocr;
#[cfg(feature = "roctx")]
pub mod roctx;
