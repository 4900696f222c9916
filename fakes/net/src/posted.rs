//! The buffers of pending requests, each with a copy of what it must hold. Only the plugin may write to them.

use ringlab_net::seam::{Buffer, Mr, Request};

/// Which way a posted buffer's data goes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// The plugin reads the buffer.
    Send,
    /// The plugin fills the buffer.
    Receive,
}

pub(crate) struct Posted {
    /// The number of the comm's set of registrations.
    pub(crate) owner: u64,
    pub(crate) request: Request,
    pub(crate) role: Role,
    /// The call that posted the buffer, such as `net.irecv#2`.
    pub(crate) origin: String,
    pub(crate) buffer: Buffer,
    pub(crate) mr: Mr,
    pub(crate) contents: Vec<u8>,
}

impl Posted {
    /// Compares the part of the copy that `range` covers with `now`, which is what `range` holds.
    pub(crate) fn check(&self, range: Buffer, now: &[u8]) -> Result<(), String> {
        let [own, theirs] = self.overlap(range);
        let (expected, now) = (&self.contents[own.clone()], &now[theirs]);
        if expected == now {
            return Ok(());
        }
        let offset = own.start + expected.iter().zip(now).take_while(|(expected, now)| expected == now).count();
        Err(format!("the buffer of {} changed before the request was done, at byte {offset}", self.origin))
    }

    /// Takes in what the plugin has written to `range`. That is no excuse for a change to what is being sent.
    pub(crate) fn follow(&mut self, range: Buffer, written: &[u8]) {
        let [own, theirs] = self.overlap(range);
        if self.role == Role::Receive {
            self.contents[own].copy_from_slice(&written[theirs]);
        }
    }

    /// The bytes that the buffer and `range` share, as offsets into each.
    fn overlap(&self, range: Buffer) -> [std::ops::Range<usize>; 2] {
        let start = self.buffer.address.max(range.address);
        let end = (self.buffer.address + self.buffer.bytes).min(range.address + range.bytes);
        [self.buffer, range].map(|it| if start < end { start - it.address..end - it.address } else { 0..0 })
    }
}

/// The posted buffers of all comms, since one comm may write where another has posted too.
#[derive(Default)]
pub(crate) struct AllPosted(pub(crate) parking_lot::Mutex<Vec<Posted>>);
