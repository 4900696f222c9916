//! Something that a process holds, and that is in the ledger until it is dropped.

use std::io;

use ringlab_fake_machine::{Call, Process, Resource, Status};

pub(crate) struct Handle {
    pub(crate) process: Process,
    resource: Option<Resource>,
    release: &'static Call,
}

impl Handle {
    /// Books what the latest call gave out. `release` is the call that gives it back.
    pub(crate) fn new(process: &Process, kind: &'static str, release: &'static Call) -> Self {
        Self { process: process.clone(), resource: Some(process.acquire(kind)), release }
    }

    /// Gives it back, and says whether others can notice. They cannot if the process is frozen.
    pub(crate) fn release(&mut self) -> bool {
        let Some(resource) = self.resource.take() else { return false };
        // A call that releases something does so even when it fails, and a destructor has nobody to tell.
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
