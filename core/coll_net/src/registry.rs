//! Users' GPU buffers that the provider reads and writes in place.
//!
//! Only a rank that is alone on its host can work in place, because it has nothing to combine or forward. The provider
//! gets the same calls as with the pool, so each member of a group decides for itself.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use ringlab_base::Result;

use crate::proxy::State;
use crate::seam::{Buffer, Region};
use crate::{Group, Proxy};

/// A registered buffer. Dropping this value deregisters the buffer, as soon as no collective is using it.
pub struct Registration {
    proxy: Weak<Mutex<State>>,
    number: u64,
}

impl Registration {
    pub(crate) fn new(proxy: &Proxy, number: u64) -> Self {
        Self { proxy: Arc::downgrade(&proxy.0), number }
    }

    /// Does the same as dropping the registration, but returns a failure instead of logging it.
    pub fn close(mut self) -> Result<()> {
        std::mem::take(&mut self.proxy).upgrade().map_or(Ok(()), |state| state.lock().withdraw(self.number))
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        if let Some(state) = self.proxy.upgrade() {
            let mut state = state.lock();
            let outcome = state.withdraw(self.number);
            state.group.session.warn_if_failed(outcome);
        }
    }
}

struct Record {
    region: Region,
    is_withdrawn: bool,
    /// Each [`UserBuffers`] that lies in this region holds a reference.
    users: Arc<()>,
}

/// The input and the output of one collective, which stay registered while this value lives.
pub(crate) struct UserBuffers {
    pub(crate) regions: [Region; 2],
    _holds: [Arc<()>; 2],
}

#[derive(Default)]
pub(crate) struct Registry {
    records: BTreeMap<u64, Record>,
    number_last: u64,
}

impl Registry {
    pub(crate) fn add(&mut self, region: Region) -> u64 {
        self.number_last += 1;
        self.records.insert(self.number_last, Record { region, is_withdrawn: false, users: Arc::default() });
        self.number_last
    }

    pub(crate) fn withdraw(&mut self, number: u64) {
        self.records.entry(number).and_modify(|record| record.is_withdrawn = true);
    }

    /// Holds the registrations of a collective's input and output, if both lie inside registered buffers.
    pub(crate) fn acquire(&self, buffers: [Buffer; 2]) -> Option<UserBuffers> {
        let find = |buffer| self.records.values().find(|it| !it.is_withdrawn && it.region.buffer.contains(buffer));
        let [input, output] =
            buffers.map(|buffer| find(buffer).map(|it| (Region { buffer, ..it.region }, it.users.clone())));
        input
            .zip(output)
            .map(|(input, output)| UserBuffers { regions: [input.0, output.0], _holds: [input.1, output.1] })
    }

    /// Deregisters every buffer that is withdrawn and unused, even after a failure, and returns the first failure.
    pub(crate) fn deregister_unused(&mut self, group: &mut Group) -> Result<()> {
        let unused = self.records.extract_if(.., |_, it| it.is_withdrawn && Arc::strong_count(&it.users) == 1);
        // SAFETY: no collective holds the registration, so no request that is tested again uses it.
        unused.map(|(_, record)| unsafe { group.deregister(record.region.mr) }).fold(Ok(()), Result::and)
    }
}
