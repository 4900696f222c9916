//! One direction of a connection, as a stream program sees it.

use ringlab_base::Result;

use crate::{DeviceAddress, WordHandle};

/// Which of a rank's ports is meant. Collectives and transfers have their own, so neither gets in the other's way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct ConnectionId {
    /// Whether the port receives. Otherwise it sends.
    pub receives: bool,
    /// Whether the port serves send and receive. Otherwise it serves collectives.
    pub is_p2p: bool,
    /// The rank at the other end.
    pub peer: usize,
}

/// A value of one of the rank's private words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// The word.
    pub word: WordHandle,
    /// The value to write to the word, or the least value to wait for.
    pub value: u64,
}

/// What a stream does to move one message, in the order of the fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SlotAccess {
    /// The stream first writes this mark, which lets a port receive straight into the user's buffer.
    pub announce: Option<Mark>,
    /// The stream waits for these marks. The first says that the slot is free or that the message has arrived. The
    /// second is a NIC's flush flag.
    pub waits: [Option<Mark>; 2],
    /// Where the stream then writes or reads the payload. If this address is the user's buffer, there is nothing to
    /// copy.
    pub address: DeviceAddress,
    /// The stream writes this mark once it has written or read the payload.
    pub done: Mark,
    /// This mark says that the port has finished reading the user's buffer. The stream waits for it before the buffer
    /// is written again or the call ends.
    pub settle: Option<Mark>,
}

/// Whose memory a sending port's slots are.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotOwner {
    /// The sender's.
    Own,
    /// The peer's, whose stream reads them, so that an abort cannot stop it from doing so.
    Peer,
    /// The same, on another device of this process. A kernel fills such slots: CUDA may put a copy between two contexts
    /// behind the work of both, and the peer's is waiting for the copy.
    PeerInProcess,
}

/// Slots that a stream fills or empties, with the private words that pace it, and the relay behind them.
///
/// Only [`Self::plan`] and dropping may call the GPU runtime. A port is dropped only when no stream uses it.
pub trait Port: Send {
    /// The most bytes in one message. Both ends have the same capacity.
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
    /// Whether the port cannot become idle unless the peer does something more. A peer that has left is blamed only
    /// then.
    fn awaits_peer(&self) -> bool {
        !self.is_idle()
    }
    /// Whose memory the slots are, that this rank's stream fills.
    fn slot_owner(&self) -> SlotOwner {
        SlotOwner::Own
    }
    /// Stops relaying for good, and only then releases the stream from every wait, planned or not, by host writes.
    fn abort(&mut self);
}
