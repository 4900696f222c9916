//! This process's environment and entropy.

use std::io::{self, Write};

use rustix::rand::{GetRandomFlags, getrandom};

use crate::os::{Entropy, Environment};

pub(super) struct Process;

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

    fn export(&self, name: &str, value: &str) {
        if std::env::var_os(name).is_none() && !name.contains(['\0', '=']) && !value.contains('\0') {
            // SAFETY: C code that reads the environment at this moment races with it. NCCL makes the same call during
            // init, as do plugins, so a program that can run on NCCL has no such reader.
            unsafe { std::env::set_var(name, value) };
        }
    }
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
