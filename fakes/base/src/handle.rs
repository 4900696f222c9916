//! A resource that a process holds. It stays in the ledger until the handle is dropped.

use std::io;

use ringlab_fake_machine::{Call, Process, Resource, Status};

pub(crate) struct Handle {
    pub(crate) process: Process,
    resource: Option<Resource>,
    release: &'static Call,
}

impl Handle {
    /// Records in the ledger the resource that the latest call gave out. `release` is the call that frees it.
    pub(crate) fn new(process: &Process, kind: &'static str, release: &'static Call) -> Self {
        Self { process: process.clone(), resource: Some(process.acquire(kind)), release }
    }

    /// Releases the resource, and returns whether other processes can notice. They cannot if this process is frozen.
    pub(crate) fn release(&mut self) -> bool {
        let Some(resource) = self.resource.take() else { return false };
        // A releasing call frees its resource even when it fails, and a destructor cannot report the error.
        let _ = self.process.enter(self.release);
        self.process.release(resource);
        self.process.status() != Status::Hung
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.release();
    }
}

pub(crate) fn errno(code: i32) -> io::Error {
    io::Error::from_raw_os_error(code)
}
