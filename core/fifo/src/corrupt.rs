//! What a reader reports in place of a damaged message.

use std::fmt;

use crate::Protocol;

/// A peer or a transport damaged a message. The FIFO cannot go on past it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Corrupt {
    /// The message's number, counted from 0.
    pub step: u64,
    /// The protocol whose slot is damaged.
    pub protocol: Protocol,
    /// What is wrong with the message.
    pub damage: Damage,
}

/// The check that a message failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Damage {
    /// The doorbell holds neither the last message's flag nor the next one's.
    Doorbell,
    /// The number of wire bytes is less than a header or more than a slot.
    Size(usize),
    /// The header's payload length does not fit the number of wire bytes, or the slot.
    Length(usize),
    /// A line's flag is not this message's.
    Flag,
}

impl fmt::Display for Corrupt {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} message {} is corrupt: ", self.protocol, self.step)?;
        match self.damage {
            Damage::Doorbell => write!(f, "its doorbell is out of sequence"),
            Damage::Size(bytes) => write!(f, "no message is {bytes} bytes on the wire"),
            Damage::Length(bytes) => write!(f, "its header claims {bytes} bytes, which is not what arrived"),
            Damage::Flag => write!(f, "a line has the wrong flag"),
        }
    }
}

impl std::error::Error for Corrupt {}
