//! What the monitors of two ranks say to each other, over their communicator's control plane.

use serde::{Deserialize, Serialize};

use crate::requests::Envelope;
use crate::shapes::ShapeNote;
use crate::waits::Report;

#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// Reports that the receiver may not have yet.
    Reports(Vec<Report>),
    /// The next bytes of a tagged send.
    Data(#[serde(with = "serde_bytes")] Vec<u8>),
    /// Ends a tagged send, whose bytes have come before.
    Send(Envelope),
    /// A receive has taken the send with this ticket, or has refused it for this reason.
    Received(u64, Option<String>),
    /// The shape of the sender's tensor in one collective.
    Shape(ShapeNote),
}
