//! The parameters of bootstrap and liveness.

use std::time::Duration;

use ringlab_base::params::Param;
use ringlab_base::{Context, Result, timeout};

/// Every parameter that this unit reads, beside the timeout.
pub const PARAMETERS: &[Param] = &[RETRIES, RETRY_SLEEP, HOSTID, COMM_ID, SECRET];

const RETRIES: Param = Param::integer("NCCL_SOCKET_RETRY_CNT", -1, "Gives up on a root that refuses so many tries");
const RETRY_SLEEP: Param =
    Param::integer("NCCL_SOCKET_RETRY_SLEEP_MSEC", 100, "What each of those tries waits longer than the last");
pub(crate) const HOSTID: Param =
    Param::text("NCCL_HOSTID", "Ranks with different values take each other for different hosts");
pub(crate) const COMM_ID: Param = Param::text("NCCL_COMM_ID", "HOST:PORT at which rank 0 waits for the others");
pub(crate) const SECRET: Param = Param::text("RINGLAB_SECRET", "What ranks must know to join at NCCL_COMM_ID").secret();

/// How long a rank waits.
#[derive(Clone, Copy)]
pub struct Timeouts {
    /// How long a peer has to do its part.
    pub timeout: Duration,
    /// How long a live peer has to answer, and a message that is already on its way has to arrive.
    pub grace: Duration,
}

impl Timeouts {
    /// Reads `RINGLAB_TIMEOUT`, from which the grace follows.
    pub fn read(context: &Context) -> Result<Self> {
        timeout::read(context).map(Self::of)
    }

    /// For how long a root that is not there yet is tried.
    pub(crate) fn retry_time(self, context: &Context) -> Duration {
        let Ok(retries) = u64::try_from(context.integer(&RETRIES)) else { return self.timeout };
        let sleep = u64::try_from(context.integer(&RETRY_SLEEP)).unwrap_or(0);
        let total = (retries.saturating_mul(retries + 1) / 2).saturating_mul(sleep);
        Duration::from_millis(total).max(self.grace).min(self.timeout)
    }

    fn of(timeout: Duration) -> Self {
        Self { timeout, grace: (timeout / 4).clamp(Duration::from_millis(250), Duration::from_secs(1)) }
    }

    /// The clause that ends the message of a wait which took too long.
    pub fn exceeded(self) -> impl std::fmt::Display {
        timeout::exceeded(self.timeout)
    }
}

impl Default for Timeouts {
    fn default() -> Self {
        Self::of(timeout::DEFAULT)
    }
}
