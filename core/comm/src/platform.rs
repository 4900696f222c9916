//! Everything outside the core that a process's communicators use.

use std::sync::Arc;

use ringlab_base::Context;
use ringlab_base::os::Os;
use ringlab_net::seam::Provider;

/// The seams of one process. Make one, and give it to each of the process's communicators.
#[derive(Clone)]
pub struct Platform {
    context: Context,
    nets: Vec<Arc<dyn Provider>>,
}

impl Platform {
    /// A platform with nothing but an operating system, on which ranks of different hosts talk over sockets.
    pub fn new(context: Context) -> Self {
        Self { context, nets: Vec::new() }
    }

    /// The machine that this process runs on.
    pub fn real() -> Self {
        Self::new(Context::new(Os::real()))
    }

    /// Adds a network provider. They are tried in the order of adding, and sockets last.
    #[must_use]
    pub fn with_net(mut self, provider: Arc<dyn Provider>) -> Self {
        self.nets.push(provider);
        self
    }

    /// The operating system, settings and log.
    pub fn context(&self) -> &Context {
        &self.context
    }

    pub(crate) fn nets(&self) -> &[Arc<dyn Provider>] {
        &self.nets
    }
}
