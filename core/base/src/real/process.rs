//! This process's environment, clock and entropy.

use std::io::{self, Write};
use std::time::{Duration, Instant};

use rustix::rand::{GetRandomFlags, getrandom};

use crate::os::{Clock, Entropy, Environment};

pub(super) struct Process {
    origin: Instant,
}

impl Process {
    pub(super) fn new() -> Self {
        Self { origin: Instant::now() }
    }
}

impl Environment for Process {
    fn variable(&self, name: &str) -> Option<String> {
        std::env::var_os(name).map(|value| value.to_string_lossy().into_owned())
    }

    fn host_name(&self) -> String {
        rustix::system::uname().nodename().to_string_lossy().into_owned()
    }

    fn process_id(&self) -> u32 {
        std::process::id()
    }

    fn write_diagnostic(&self, line: &str) {
        // With standard error closed there is nowhere left to complain.
        let _ = io::stderr().write_all(line.as_bytes());
    }
}

impl Clock for Process {
    fn now(&self) -> Duration {
        self.origin.elapsed()
    }

    fn wake_at(&self, _time: Duration) {}
}

impl Entropy for Process {
    fn fill(&self, buffer: &mut [u8]) -> io::Result<()> {
        // The kernel never cuts a request of up to 256 bytes short.
        for part in buffer.chunks_mut(256) {
            rustix::io::retry_on_intr(|| getrandom(&mut *part, GetRandomFlags::empty()))?;
        }
        Ok(())
    }
}
