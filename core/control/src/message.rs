//! Everything that ranks say to each other beside data.
//!
//! To add a message that the engine sends, add a variant to [`PeerMessage`]. The control plane queues those for their
//! reader and needs no other change.

use std::net::SocketAddr;

use ringlab_base::os::Segment;
use serde::{Deserialize, Serialize};

use crate::diagnosis::Diagnosis;
use crate::peers::PeerInfo;

/// What one rank's engine says to another's. Messages wait in a queue until they are taken, and none is overwritten.
#[derive(Serialize, Deserialize)]
pub enum PeerMessage {
    /// From the receiving end of a new connection: how the sender reaches it.
    ConnectInfo(Channel, ConnectInfo),
    /// From the sending end of a NET connection: it has called `connect`. Some plugins block in `accept` until then.
    Connecting(Channel),
    /// How often each barrier of the sender's kernels has signalled the receiver so far.
    BarrierCounts(Vec<u64>),
    /// From the first rank that stays in a shrink, to the others.
    ShrinkInvitation(Invitation),
    /// The shrink whose invitation had this salt has failed for this cause, so nobody who comes late must take that invitation.
    ShrinkFailed([u8; 16], Diagnosis),
    /// The shared memory of the sender's part of a new window. It travels as a descriptor beside the message.
    WindowSegment(#[serde(skip)] Option<Box<dyn Segment>>),
    /// The sender has one-sided messages, for which the receiver is to make a connection.
    WantsConnection,
    /// The state of a rank whose one-sided wait may be part of a deadlock.
    Blocked(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// Which of the connections from one rank to another is meant. Each has slots of its own, so none holds another up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Channel {
    /// Whether it carries sends and receives, and not collectives.
    pub is_p2p: bool,
    /// Whether streams move its data, and not the host.
    pub is_gpu: bool,
}

impl Channel {
    /// Collectives on host buffers.
    pub const COLLECTIVE: Self = Self { is_p2p: false, is_gpu: false };
    /// Sends and receives on host buffers.
    pub const P2P: Self = Self { is_p2p: true, is_gpu: false };
}

/// The receiver's half of a new connection.
#[derive(Serialize, Deserialize)]
pub enum ConnectInfo {
    /// Within a host.
    Shm {
        /// The memory of the FIFO. It travels as a descriptor beside the message, and is always there when that is taken.
        #[serde(skip)]
        segment: Option<Box<dyn Segment>>,
        /// The slots of a connection for GPU buffers.
        gpu_slots: Option<GpuSlots>,
    },
    /// The handle that the net provider's `listen` gave.
    Net(Vec<u8>),
}

/// The slots in which a receiver takes GPU data from a rank of its host.
#[derive(Serialize, Deserialize)]
pub struct GpuSlots {
    /// The size of each.
    pub slot_bytes: usize,
    /// Their name among the ranks of one process, if they lie in device memory.
    pub name: Option<u128>,
    /// Their IPC handle for other processes, if the runtime gave one.
    pub ipc_handle: Option<Vec<u8>>,
}

/// Where the ranks of a shrink meet.
#[derive(Clone, Serialize, Deserialize)]
pub struct Invitation {
    /// The new communicator's root.
    pub address: SocketAddr,
    /// The new secret follows from this and the old one, and so never travels.
    pub salt: [u8; 16],
    /// The ranks that stay, as the sender has them.
    pub staying: Vec<usize>,
}

impl PeerMessage {
    /// The place for the segment, in a message that has one.
    pub(crate) fn segment(&mut self) -> Option<&mut Option<Box<dyn Segment>>> {
        match self {
            Self::ConnectInfo(_, ConnectInfo::Shm { segment, .. }) | Self::WindowSegment(segment) => Some(segment),
            _ => None,
        }
    }
}

/// Everything that a control socket carries.
#[derive(Serialize, Deserialize)]
pub(crate) enum Message {
    /// To the root. A rank that could not get ready still says who it is, so that nobody waits for it.
    Join { rank: usize, ranks: usize, entry: Result<JoinInfo, Diagnosis> },
    /// From the root, once all have joined. There is no list for a rank that has the root's own table.
    Peers { infos: Option<Vec<PeerInfo>>, salt: [u8; 16], root_rank: Option<usize> },
    /// To the root: this rank's part of the ring stands.
    Ready,
    /// From the root: the whole ring stands.
    Go,
    /// The first message each way between two ranks.
    Hello { rank: usize },
    /// For the receiver's engine.
    Peer(PeerMessage),
    /// The sender will move no more data, but may still shrink. That fails only those who still wait for it.
    Revoked,
    /// The communicator has failed. Each rank passes this on once.
    Failed(Diagnosis),
    /// The sender has left. That fails only those who still wait for it. It had `posted` so many messages to this peer's engine.
    Leave { aborted: bool, posted: u64 },
    /// Somebody's wait has timed out, so everyone checks their neighbours. Each rank passes this on once.
    LivenessCheck,
    /// Asks for a sign of life.
    Ping,
    /// The answer to a ping.
    Pong(Activity),
    /// Follows who waits for whom, until it comes back to a rank that it has passed.
    WaitChain(Vec<Waiter>),
    /// A ping from a rank that has long waited for the receiver, which is to find out what holds it up.
    Awaited,
    /// Another communicator of the sender's process has failed, and that is why if the sender now stays away or goes.
    /// `None` takes that back: the sender has made a call here since.
    OtherFailure(Option<Diagnosis>),
    /// From the sender's observer to the receiver's. The core does not read it.
    Observer(#[serde(with = "serde_bytes")] Vec<u8>),
}

/// What a rank is doing when it is pinged.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Activity {
    InNoCall,
    InCall,
    /// The rank's process has long been waiting on another communicator.
    Elsewhere,
}

/// What a rank brings to the root.
#[derive(Serialize, Deserialize)]
pub(crate) struct JoinInfo {
    pub(crate) info: PeerInfo,
    pub(crate) process_id: u32,
    /// The settings on which all ranks must agree, as text.
    pub(crate) terms: Vec<String>,
    /// The rank's number in the job, if it has one. It counts only if no other rank has the same, as threads would.
    pub(crate) job_rank: Option<usize>,
    /// The salt of the root whose table this rank can read in its own process.
    pub(crate) shared_table: Option<[u8; 16]>,
}

/// One rank of a [`Message::WaitChain`], with the call that it waits in.
#[derive(Serialize, Deserialize)]
pub(crate) struct Waiter {
    pub(crate) rank: usize,
    pub(crate) call: String,
}
