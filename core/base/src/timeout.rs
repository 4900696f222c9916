//! `RINGLAB_TIMEOUT`.

use std::fmt;
use std::time::Duration;

use crate::params::Param;
use crate::{Context, Error, ErrorKind, Result};

pub(crate) const TIMEOUT: Param =
    Param::text("RINGLAB_TIMEOUT", "Seconds that init and every wait for a peer may take; 600 if unset");

/// The time-out where the variable is unset.
pub const DEFAULT: Duration = Duration::from_secs(600);
/// Thirty years. Anything longer means the same, and the bound keeps sums of deadlines from overflowing.
const SECONDS_MAX: f64 = 1e9;

/// How long a wait may take.
pub fn read(context: &Context) -> Result<Duration> {
    let Some(text) = context.text(&TIMEOUT) else { return Ok(DEFAULT) };
    match text.parse::<f64>() {
        Ok(seconds) if seconds > 0.0 => Ok(Duration::from_secs_f64(seconds.min(SECONDS_MAX))),
        _ => {
            let cause = format_args!("{}={text}: it must be a number of seconds above 0", TIMEOUT.name());
            Err(Error::new(ErrorKind::InvalidUsage, cause))
        }
    }
}

/// The clause that ends the message of a wait which took too long.
pub fn exceeded(timeout: Duration) -> impl fmt::Display {
    fmt::from_fn(move |f| write!(f, "after {}={} s", TIMEOUT.name(), timeout.as_secs_f64()))
}
