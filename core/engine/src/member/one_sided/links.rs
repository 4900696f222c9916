//! Carrying an endpoint's messages over connections, in as many slots as each takes.
//!
//! A slot's tag holds the length of its message and its own offset in that. A receiver always expects one more message.

use std::collections::BTreeMap;

use ringlab_base::{Error, ErrorKind};
use ringlab_control::{Channel, PeerMessage};
use ringlab_fifo::Tag;
use ringlab_rma::{Endpoint, MESSAGE_BYTES_MAX};
use ringlab_schedule::Collective;

use super::pass::to_call_error;
use crate::connections::CallError;
use crate::member::Member;

const CHANNEL: Channel = Channel::P2P;

#[derive(Default)]
pub(super) struct Links {
    /// For each peer that has been asked for a connection, how much of the oldest message has left.
    sent: BTreeMap<usize, usize>,
    /// For each peer that has asked for one, what has come of its next message.
    received: BTreeMap<usize, Vec<u8>>,
}

impl Links {
    /// Starts to receive from a peer that has asked for that.
    pub(super) fn accept(&mut self, member: &mut Member, peer: usize) {
        self.received.insert(peer, Vec::new());
        member.connections.incoming(peer, CHANNEL).expect(1);
    }

    /// Closes the connections with a peer that has gone.
    pub(super) fn forget(&mut self, member: &mut Member, peer: usize) {
        self.received.remove(&peer);
        member.connections.forget(peer, CHANNEL);
    }

    /// Gives the endpoint the messages that have come, and says whether any slot had.
    pub(super) fn receive(&mut self, member: &mut Member, endpoint: &mut Endpoint) -> Result<bool, CallError> {
        let (slot_bytes, mut moved) = (member.connections.settings().slot_bytes, false);
        for (&peer, partial) in &mut self.received {
            while member.connections.incoming(peer, CHANNEL).poll()? {
                let incoming = member.connections.incoming(peer, CHANNEL);
                let message = incoming.message();
                let [bytes, offset] = message.tag.0.map(|word| word as usize);
                if bytes > MESSAGE_BYTES_MAX
                    || offset != partial.len()
                    || message.payload.len() != slot_bytes.min(bytes.saturating_sub(offset))
                {
                    let error = Error::new(ErrorKind::Remote, format_args!("a message from rank {peer} is damaged"));
                    return Err(CallError::Connection { peer, error });
                }
                partial.extend_from_slice(message.payload);
                incoming.release();
                if offset == 0 {
                    incoming.expect(bytes.div_ceil(slot_bytes));
                }
                moved = true;
                if partial.len() >= bytes {
                    endpoint.deliver(peer, partial).map_err(|failure| to_call_error(member, failure))?;
                    partial.clear();
                    // A sender that never pauses must not keep the endpoint from serving what has come.
                    break;
                }
            }
        }
        Ok(moved)
    }

    /// Sends what there is room for, says whether there was any, and notes whom the rest waits for.
    pub(super) fn send(&mut self, member: &mut Member, endpoint: &mut Endpoint) -> bool {
        let (settings, mut moved) = (member.connections.settings(), false);
        let (slot_bytes, protocols) = (settings.slot_bytes, settings.protocols(Collective::SendRecv));
        for (peer, outbox) in endpoint.outboxes() {
            let sent = self.sent.entry(peer).or_insert_with(|| {
                member.control.post(peer, PeerMessage::WantsConnection);
                0
            });
            let outgoing = member.connections.outgoing(peer, CHANNEL);
            while let Some(message) = outbox.front() {
                if !outgoing.has_room() {
                    member.waits.push(outgoing.wait());
                    break;
                }
                let end = message.len().min(*sent + slot_bytes);
                outgoing.send(protocols, Tag([message.len() as u64, *sent as u64]), &message[*sent..end]);
                (*sent, moved) = (end % message.len(), true);
                outbox.pop_front_if(|_| *sent == 0);
            }
        }
        moved
    }
}
