//! The plugin loader, against tables whose every slot does what the test says.

mod calls;
mod discovery;
mod logger;
mod properties;
mod proxy;
mod stub;
mod table;
mod watchdog;
