//! Calls on GPU buffers.
//!
//! The calling thread works the [`Front`], which makes every call of the GPU runtime and needs no part of the member.
//! The member's own side, the [`Back`], does the host's part of each call and relays for the stream. So a caller that
//! blocks in the runtime never holds up what its stream is waiting for. The two meet at the [`Desk`].

mod back;
mod dial;
mod front;
mod plan;
mod signals;

use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ringlab_base::Error;
use ringlab_gpu::{Link, Relay};

pub(crate) use self::back::Back;
pub(crate) use self::front::Front;
use crate::connections::Channel;
use crate::control::Offer;
use crate::operation::Operation;

/// A member's GPU path. The back goes first, as the front decides when the rest can be freed.
pub(crate) struct Device {
    pub(crate) back: Back,
    pub(crate) front: Arc<Mutex<Front>>,
}

/// The host's part of one call.
struct HostPart {
    name: &'static str,
    operations: Vec<Operation<'static>>,
    /// The stream's mark at which their inputs are in place.
    starts_at: u64,
}

pub(crate) struct Desk {
    pub(crate) relay: Arc<Relay>,
    /// A call is being enqueued.
    is_feeding: AtomicBool,
    /// The front has changed the mail since the back last looked.
    has_mail: AtomicBool,
    mail: Mutex<Mail>,
    /// Hears of a failure before the stream goes on, and so before the program can exit.
    pub(crate) witness: OnceLock<Witness>,
}

type Witness = Box<dyn Fn(&Error) + Send + Sync>;

#[derive(Default)]
struct Mail {
    parts: VecDeque<HostPart>,
    /// The links that are being made.
    dialling: Vec<Link>,
    to_send: Vec<(usize, Channel, Offer)>,
    arrived: BTreeMap<(usize, Channel), Offer>,
    /// Why the front cannot go on.
    trouble: Option<Error>,
}

impl Desk {
    fn new(relay: &Arc<Relay>) -> Arc<Self> {
        let (is_feeding, has_mail, mail, witness) = Default::default();
        Arc::new(Self { relay: relay.clone(), is_feeding, has_mail, mail, witness })
    }

    /// Whether the back has to be polled.
    pub(crate) fn is_busy(&self) -> bool {
        let has_work = self.is_feeding.load(Ordering::Acquire) || self.has_mail.load(Ordering::Acquire);
        (has_work || !self.relay.is_idle()) && self.relay.check().is_ok()
    }

    /// Gives up the calls that are on the stream, and releases it.
    pub(crate) fn fail(&self, error: Error) {
        self.witness.get().inspect(|witness| witness(&error));
        self.relay.halt(error);
    }

    fn post(&self, write: impl FnOnce(&mut Mail)) {
        write(&mut self.mail.lock());
        self.has_mail.store(true, Ordering::Release);
    }
}
