//! The objects of one kind that C holds, by the numbers that stand for their pointers.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::boundary::{Failure, Outcome, breach};
use crate::lab::new_handle;

/// A `void *` that is only a number: a context, a comm, a registration or a request.
pub(super) type Handle = usize;

/// Each object has a lock of its own, so that a call that a fault delays holds up no other comm.
pub(super) struct Handles<T> {
    kind: &'static str,
    objects: Mutex<BTreeMap<Handle, Arc<Mutex<Option<T>>>>>,
}

impl<T> Handles<T> {
    pub(super) fn new(kind: &'static str) -> Self {
        Self { kind, objects: Mutex::default() }
    }

    pub(super) fn give(&self, object: T) -> Handle {
        let handle = new_handle();
        self.objects.lock().insert(handle, Arc::new(Mutex::new(Some(object))));
        handle
    }

    pub(super) fn with<R>(&self, handle: Handle, body: impl FnOnce(&mut T) -> Outcome<R>) -> Outcome<R> {
        let object = self.objects.lock().get(&handle).cloned().ok_or_else(|| self.unknown(handle))?;
        body(object.lock().as_mut().ok_or_else(|| self.unknown(handle))?)
    }

    pub(super) fn take(&self, handle: Handle) -> Outcome<T> {
        let object = self.objects.lock().remove(&handle);
        object.and_then(|object| object.lock().take()).ok_or_else(|| self.unknown(handle))
    }

    /// The given context or else, for a call that takes none, the newest.
    pub(super) fn or_newest(&self, context: Option<Handle>) -> Outcome<Handle> {
        let newest = || self.objects.lock().keys().next_back().copied();
        context.or_else(newest).ok_or_else(|| breach("the plugin is not initialised in this lab"))
    }

    fn unknown(&self, handle: Handle) -> Failure {
        let state = if handle == 0 { "is null" } else { "is closed, of another kind, or not from this lab" };
        breach(format_args!("the {} {state}", self.kind))
    }
}
