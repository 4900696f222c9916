//! One direction of a connection, as a stream program sees it.

use ringlab_base::Result;

use crate::{DeviceAddress, WordHandle};

/// Which of a rank's ports is meant. Collectives and transfers have their own, so neither gets in the other's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId {
    /// Whether it receives, or else sends.
    pub receives: bool,
    /// Whether it serves send and receive, or else collectives.
    pub is_p2p: bool,
    /// The rank at the other end.
    pub peer: usize,
}

/// A value of one of the rank's private words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The word.
    pub word: WordHandle,
    /// What to write to it, or the least that it must hold.
    pub value: u64,
}

/// What a stream does to move one message, in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotAccess {
    /// Written first. It tells a port that receives straight into the user's buffer that it may.
    pub announce: Option<Mark>,
    /// Waited for: the slot is free, or the message has come. The second is a NIC's flush flag.
    pub waits: [Option<Mark>; 2],
    /// Where the stream then writes or reads the payload. If it is the user's buffer, there is nothing to copy.
    pub address: DeviceAddress,
    /// Written once the stream has done that.
    pub done: Mark,
    /// Waited for before the user's buffer is written again or the call ends: the port has finished reading it.
    pub settle: Option<Mark>,
}

/// Slots that a stream fills or empties, with the private words that pace it, and the relay behind them.
///
/// Only [`Self::plan`] and dropping may call the GPU runtime. A port is dropped only when no stream uses it.
pub trait Port: Send {
    /// The most bytes in one message. Both ends have the same.
    fn capacity_bytes(&self) -> usize;
    /// Plans the next message, any distance ahead of the stream.
    ///
    /// `user` is the payload's own place, if the step only sends it from there or only stores it there. The tag and the
    /// length travel with the data, and the receiving relay fails, before its stream sees anything, if they differ
    /// from its own plan. At least two messages can be on their way at once.
    fn plan(&mut self, tag: [u64; 2], bytes: usize, user: Option<DeviceAddress>) -> Result<SlotAccess>;
    /// Relays what it can without blocking, and says whether anything moved.
    fn progress(&mut self) -> Result<bool>;
    /// Whether every planned message has been sent, or received and read.
    fn is_idle(&self) -> bool;
    /// Whether it cannot become idle unless the peer does something more. A peer that has left is blamed only then.
    fn awaits_peer(&self) -> bool {
        !self.is_idle()
    }
    /// Whether the peer's stream reads the very slots that this one's fills, so that no abort can take them away from it.
    fn shares_slots(&self) -> bool {
        false
    }
    /// Stops relaying for good, and only then releases the stream from every wait, planned or not, by host writes.
    fn abort(&mut self);
}
