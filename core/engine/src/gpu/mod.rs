//! Calls on GPU buffers.
//!
//! The calling thread works the [`Enqueuer`], which makes every call of the GPU runtime and needs no part of the member.
//! The member works the [`GpuProxy`], which does the host's part of each call and relays for the stream. So a caller that
//! blocks in the runtime never holds up what its stream is waiting for. The two share the [`GpuQueue`].

mod connector;
mod enqueuer;
mod plan;
mod proxy;
mod queue;

use std::sync::Arc;

use parking_lot::Mutex;

pub(crate) use self::enqueuer::Enqueuer;
pub(crate) use self::proxy::GpuProxy;
pub(crate) use self::queue::{FailureHook, GpuQueue};

/// A member's GPU path. The proxy is dropped first, as the enqueuer decides when the rest can be freed.
pub(crate) struct GpuPath {
    pub(crate) proxy: GpuProxy,
    pub(crate) enqueuer: Arc<Mutex<Enqueuer>>,
}
