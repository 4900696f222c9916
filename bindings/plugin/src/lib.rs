//! The socket provider as a net plugin of every ABI version, with fault injection.
//!
//! It exports `ncclNetPlugin_v6` to `ncclNetPlugin_v12`, named `ringlab`. Any thread may make any call, and no panic
//! leaves one. The plugin contract is what makes each pointer argument valid.

mod boundary;
mod comm;
mod connect;
mod device;
mod faults;
mod tables;
