//! Listeners and the links that run to and from them, served together with one poll.
//!
//! Strangers cost a bounded number of descriptors, never block anyone, and are dropped without a word.

use std::collections::{BTreeMap, VecDeque};
use std::io::ErrorKind;
use std::time::Duration;

use ringlab_base::log::Subsystem;
use ringlab_base::os::{Address, Listener, Watch};
use ringlab_base::{Context, Error, Result};

use super::handshake::Credentials;
use super::link::{End, Link};
use super::message::Message;

/// Beyond this many unproved connections, those that have had time to prove themselves are dropped, oldest first.
const STRANGERS_MAX: usize = 64;
const PROOF_TIME: Duration = Duration::from_secs(5);
/// Beyond this many, new connections wait in the listener's backlog.
const UNPROVED_MAX: usize = 256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LinkId(u64);

/// What happened on a link. After an end, the link is gone.
pub(crate) type News = (LinkId, Result<Message, End>);

pub(crate) struct Hub {
    context: Context,
    pub(crate) credentials: Credentials,
    listeners: Vec<Box<dyn Listener>>,
    links: BTreeMap<LinkId, Link>,
    id_next: u64,
    /// Accepted links that have not proved themselves, with their times of arrival.
    unproved: VecDeque<(LinkId, Duration)>,
    /// Links that may have something to report.
    stirred: VecDeque<LinkId>,
    watches: Vec<Watch>,
}

impl Hub {
    pub(crate) fn new(context: &Context, credentials: Credentials) -> Self {
        Self {
            context: context.clone(),
            credentials,
            listeners: Vec::new(),
            links: BTreeMap::new(),
            id_next: 0,
            unproved: VecDeque::new(),
            stirred: VecDeque::new(),
            watches: Vec::new(),
        }
    }

    /// Listens, and says where.
    pub(crate) fn listen(&mut self, address: &Address) -> Result<Address> {
        let listener = self.context.os().sockets.listen(address);
        let listener = listener.map_err(|error| Error::system(format_args!("listening on {address}"), error))?;
        let address = listener.address();
        self.listeners.push(listener);
        Ok(address)
    }

    pub(crate) fn stop_listening(&mut self) {
        self.listeners.clear();
    }

    /// `Ok(None)` means that the listener is too busy just now.
    pub(crate) fn dial(&mut self, address: &Address) -> Result<Option<LinkId>, End> {
        let link = Link::dial(self.context.os().sockets.as_ref(), address, &mut self.credentials)?;
        Ok(link.map(|link| self.add(link)))
    }

    pub(crate) fn link(&mut self, id: LinkId) -> Option<&mut Link> {
        self.links.get_mut(&id)
    }

    pub(crate) fn link_count(&self) -> usize {
        self.links.len()
    }

    pub(crate) fn send(&mut self, id: LinkId, message: &Message) {
        if let Some(link) = self.link(id) {
            link.send(message);
        }
    }

    /// Whether everything for those who have proved themselves has been handed to the system.
    pub(crate) fn is_flushed(&self) -> bool {
        self.links.values().all(|link| link.is_flushed() || !link.is_trusted())
    }

    /// What a driver must watch in order to know when [`Self::pump`] is due, and the time by which it is due anyway.
    pub(crate) fn watches(&self, watches: &mut Vec<Watch>) -> Option<Duration> {
        watches.extend(self.links.values().map(Link::watch));
        if self.unproved.len() < UNPROVED_MAX {
            watches.extend(self.listeners.iter().map(|listener| Watch::new(listener.descriptor(), false)));
        }
        if self.links.values().any(Link::has_ended) { Some(Duration::ZERO) } else { self.eviction_time() }
    }

    /// Moves bytes on every link that is ready, and accepts new ones. Says whether anything moved.
    pub(crate) fn pump(&mut self) -> Result<bool> {
        let mut watches = std::mem::take(&mut self.watches);
        watches.clear();
        self.watches(&mut watches);
        match self.context.os().sockets.poll(&mut watches, Some(Duration::ZERO)) {
            Err(error) if error.kind() != ErrorKind::Interrupted => {
                return Err(Error::system("polling sockets", error));
            }
            _ => {}
        }
        let (of_links, of_listeners) = watches.split_at(self.links.len());
        for ((id, link), watch) in self.links.iter_mut().zip(of_links) {
            if (watch.ready || link.has_ended()) && link.pump() {
                self.stirred.push_back(*id);
            }
        }
        let links_made = self.id_next;
        for (index, _) in of_listeners.iter().enumerate().filter(|(_, watch)| watch.ready) {
            self.accept(index)?;
        }
        self.evict_strangers();
        let moved = !self.stirred.is_empty() || self.id_next != links_made;
        self.watches = watches;
        Ok(moved)
    }

    /// The next thing that the last pump brought.
    pub(crate) fn news(&mut self) -> Option<News> {
        while let Some(&id) = self.stirred.front() {
            match self.links.get_mut(&id).map(Link::receive) {
                None | Some(Ok(None)) => drop(self.stirred.pop_front()),
                Some(Ok(Some(message))) => return Some((id, Ok(message))),
                Some(Err(end)) => {
                    self.links.remove(&id);
                    return Some((id, Err(end)));
                }
            }
        }
        None
    }

    fn add(&mut self, link: Link) -> LinkId {
        self.id_next += 1;
        self.links.insert(LinkId(self.id_next), link);
        LinkId(self.id_next)
    }

    fn accept(&mut self, listener: usize) -> Result<()> {
        use ErrorKind::{ConnectionAborted, ConnectionReset, Interrupted, WouldBlock};
        while self.unproved.len() < UNPROVED_MAX {
            let stream = match self.listeners[listener].accept() {
                Ok(stream) => stream,
                Err(error)
                    if matches!(error.kind(), WouldBlock | Interrupted | ConnectionAborted | ConnectionReset) =>
                {
                    break;
                }
                Err(error) => return Err(Error::system("accepting a connection", error)),
            };
            let link = Link::accepted(stream, &mut self.credentials);
            let id = self.add(link);
            self.unproved.push_back((id, self.context.os().clock.now()));
        }
        Ok(())
    }

    fn eviction_time(&self) -> Option<Duration> {
        self.unproved.front().filter(|_| self.unproved.len() > STRANGERS_MAX).map(|(_, arrival)| *arrival + PROOF_TIME)
    }

    fn evict_strangers(&mut self) {
        self.unproved.retain(|(id, _)| self.links.get(id).is_some_and(|link| !link.is_trusted()));
        let clock = &self.context.os().clock;
        while let Some(time) = self.eviction_time() {
            if clock.now() < time {
                return clock.wake_at(time);
            }
            self.context.log().info(Subsystem::Bootstrap, "dropped a connection that did not prove itself");
            self.unproved.pop_front().and_then(|(id, _)| self.links.remove(&id));
        }
    }
}
