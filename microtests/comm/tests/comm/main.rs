//! Microtests of the comm unit: whole ranks on fakes, in virtual time.

mod agreement;
mod arguments;
mod bootstrap;
mod cluster;
mod coll_net;
mod collectives;
mod control;
mod device;
mod groups;
mod hints;
mod liveness;
mod loopback;
mod pace;
mod placement;
mod platform;
mod repeats;
mod root;
mod settings;
mod shrink;
mod skipping;
mod split;
mod strangers;
mod tap;
mod transfers;
mod vendor;
