//! Microtests of the engine unit: whole ranks on fakes, in virtual time.

mod agreement;
mod arguments;
mod coll_net;
mod collectives;
mod device;
mod groups;
mod hints;
mod observer;
mod pace;
mod placement;
mod platform;
mod repeats;
mod scenarios;
mod settings;
mod shrink;
mod split;
mod transfers;
