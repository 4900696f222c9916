//! A process's environment, clock and entropy.

use std::collections::BTreeMap;
use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use ringlab_base::os::{Clock, Entropy, Environment};
use ringlab_fake_machine::Process;

use crate::calls;

const PROCESS_ID_FIRST: u32 = 1000;

pub(crate) struct FakeProcess {
    process: Process,
    pub(crate) host_name: Mutex<String>,
    pub(crate) variables: Mutex<BTreeMap<String, String>>,
    pub(crate) diagnostics: Mutex<String>,
}

impl FakeProcess {
    pub(crate) fn new(process: &Process) -> Self {
        Self {
            process: process.clone(),
            host_name: Mutex::new(format!("node{}", process.node())),
            variables: Mutex::default(),
            diagnostics: Mutex::default(),
        }
    }
}

impl Environment for FakeProcess {
    fn variable(&self, name: &str) -> Option<String> {
        self.variables.lock().get(name).cloned()
    }

    fn host_name(&self) -> String {
        self.host_name.lock().clone()
    }

    fn process_id(&self) -> u32 {
        PROCESS_ID_FIRST + self.process.rank() as u32
    }

    fn write_diagnostic(&self, line: &str) {
        self.diagnostics.lock().push_str(line);
    }

    fn export(&self, name: &str, value: &str) {
        self.variables.lock().entry(name.to_owned()).or_insert_with(|| value.to_owned());
    }
}

impl Clock for FakeProcess {
    fn now(&self) -> Duration {
        self.process.now()
    }

    fn wake_at(&self, time: Duration) {
        self.process.set_alarm(time);
    }
}

impl Entropy for FakeProcess {
    fn fill(&self, buffer: &mut [u8]) -> io::Result<()> {
        self.process.enter(&calls::GETRANDOM)?;
        for part in buffer.chunks_mut(8) {
            part.copy_from_slice(&self.process.random(..).to_le_bytes()[..part.len()]);
        }
        Ok(())
    }
}
