//! Calls that return a ticket at once and end later, as PyTorch's do.
//!
//! Its sends and receives match by tag, complete in any order, and may name no sender. NCCL's do none of that, so these
//! travel over the control plane. A send ends when a receive has taken it, as on Gloo.

use std::collections::{BTreeMap, VecDeque};
use std::time::{Duration, Instant};

use ringlab_base::{Blame, Error, ErrorKind, Reason, Result};
use ringlab_findings::{Finding, Kind};
use serde::{Deserialize, Serialize};

use crate::message::Message;
use crate::process::report;
use crate::watched::Watched;
use crate::{Call, Place, Record};

/// Well below the limit of a control message.
const DATA_BYTES_MAX: usize = 4 << 20;
/// How often a waiting thread has the control plane look for peers that have gone.
const LOOK_INTERVAL: Duration = Duration::from_millis(50);

/// Stands for one request of one communicator.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(transparent)]
pub struct Ticket(pub u64);

/// What a send holds, or a receive has room for.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contents {
    /// The size.
    pub bytes: usize,
    /// The name of the elements' type.
    pub datatype: String,
}

/// All of a send but its bytes.
#[derive(Serialize, Deserialize)]
pub(crate) struct Envelope {
    ticket: u64,
    tag: i64,
    contents: Contents,
    site: String,
}

struct Request {
    place: Place,
    kind: RequestKind,
    record: Option<Record>,
    /// The result, with the sender and the bytes of a receive.
    outcome: Option<Result<(usize, Vec<u8>)>>,
    /// When a thread began to wait for it with no limit of its own, and when that thread last looked.
    awaited: Option<(Instant, Instant)>,
}

enum RequestKind {
    Collective,
    Send { peer: usize },
    Recv { peer: Option<usize>, tag: i64, contents: Contents },
}

#[derive(Default)]
pub(crate) struct Requests {
    last_ticket: u64,
    open: BTreeMap<Ticket, Request>,
    /// The bytes of each peer's send that is still arriving.
    arriving: BTreeMap<usize, Vec<u8>>,
    /// Sends that no receive has taken, in the order of their arrival.
    unmatched: VecDeque<(usize, Envelope, Vec<u8>)>,
    /// For each peer, how many sends and answers have gone to it, and how many have come from it.
    counts: BTreeMap<usize, (u64, u64)>,
    /// Why each peer that has gone went.
    departed: BTreeMap<usize, Error>,
    /// The communicator's failure.
    failure: Option<Error>,
}

impl Request {
    /// The peers of which one must act for an unfinished send or receive to end.
    fn peers(&self, rank: usize, ranks: usize) -> Vec<usize> {
        match self.kind {
            _ if self.outcome.is_some() => Vec::new(),
            RequestKind::Collective => Vec::new(),
            RequestKind::Send { peer } | RequestKind::Recv { peer: Some(peer), .. } => vec![peer],
            RequestKind::Recv { peer: None, .. } => (0..ranks).filter(|&peer| peer != rank).collect(),
        }
    }

    fn finish(&mut self, outcome: Result<(usize, Vec<u8>)>) {
        self.outcome.get_or_insert(outcome);
    }
}

impl Requests {
    fn add(&mut self, place: Place, kind: RequestKind, record: Option<Record>) -> Ticket {
        self.last_ticket += 1;
        self.open.insert(Ticket(self.last_ticket), Request { place, kind, record, outcome: None, awaited: None });
        Ticket(self.last_ticket)
    }

    /// For each peer, how many messages have gone to it and how many have come from it.
    pub(crate) fn counts(&self) -> Vec<(usize, u64, u64)> {
        self.counts.iter().map(|(&peer, &(sent, received))| (peer, sent, received)).collect()
    }

    /// The sends and receives that threads are blocked on, each with the time since when and its peers.
    pub(crate) fn awaited(&self, rank: usize, ranks: usize) -> Vec<(Place, Instant, Vec<usize>)> {
        let describe = |request: &Request| {
            let (since, _) = request.awaited.filter(|(_, look)| look.elapsed() < LOOK_INTERVAL * 10)?;
            Some((request.place, since, request.peers(rank, ranks))).filter(|(.., peers)| !peers.is_empty())
        };
        self.open.values().filter_map(describe).collect()
    }
}

impl Watched {
    /// Opens a request for a collective that another thread will run.
    pub fn open_request(&self, place: Place, record: Option<Record>) -> Ticket {
        self.requests.lock().add(place, RequestKind::Collective, record)
    }

    /// Ends the request of a collective.
    pub fn finish_request(&self, ticket: Ticket, result: Result<()>) {
        let mut requests = self.requests.lock();
        requests.open.get_mut(&ticket).into_iter().for_each(|it| it.finish(result.clone().map(|()| (0, Vec::new()))));
        self.request_ended.notify_all();
    }

    /// Starts a send. The data is copied.
    pub fn send(
        &self,
        place: Place,
        peer: usize,
        tag: i64,
        datatype: String,
        data: &[u8],
        record: Option<Record>,
    ) -> Ticket {
        let mut requests = self.requests.lock();
        let ticket = requests.add(place, RequestKind::Send { peer }, record);
        let (contents, site) = (Contents { bytes: data.len(), datatype }, place.site.to_string());
        let envelope = Envelope { ticket: ticket.0, tag, contents, site };
        if self.rank() == Some(peer) {
            self.arrive(&mut requests, peer, envelope, data.to_vec());
        } else {
            data.chunks(DATA_BYTES_MAX).for_each(|chunk| self.post(peer, &Message::Data(chunk.to_vec())));
            requests.counts.entry(peer).or_default().0 += 1;
            self.post(peer, &Message::Send(envelope));
        }
        drop(requests);
        self.prompt();
        ticket
    }

    /// Starts a receive from a peer, or from any.
    pub fn recv(
        &self,
        place: Place,
        peer: Option<usize>,
        tag: i64,
        contents: Contents,
        record: Option<Record>,
    ) -> Ticket {
        let mut requests = self.requests.lock();
        let ticket = requests.add(place, RequestKind::Recv { peer, tag, contents }, record);
        let is_wanted =
            |(from, envelope, _): &(usize, Envelope, _)| peer.is_none_or(|it| it == *from) && envelope.tag == tag;
        let position = requests.unmatched.iter().position(is_wanted);
        if let Some((from, envelope, data)) = position.and_then(|position| requests.unmatched.remove(position)) {
            self.pair(&mut requests, ticket, from, envelope, data);
            drop(requests);
            self.prompt();
        }
        ticket
    }

    /// Waits for a request for at most `time`, and says whether it has ended. Unless the program `has_limit`, it calls again
    /// until then.
    pub fn wait(&self, ticket: Ticket, time: Duration, has_limit: bool) -> Result<bool> {
        let (start, mut requests) = (Instant::now(), self.requests.lock());
        let unknown = || Error::new(ErrorKind::InvalidArgument, "the ticket stands for no request");
        let call = Call::resume(requests.open.get(&ticket).ok_or_else(unknown)?.place, !has_limit);
        let outcome = loop {
            self.fail_hopeless(&mut requests, ticket);
            let Some(request) = requests.open.get_mut(&ticket) else { break Err(unknown()) };
            if let Some(outcome) = &request.outcome {
                break outcome.as_ref().map(|_| true).map_err(Error::clone);
            }
            if !has_limit {
                request.awaited = Some((request.awaited.map_or(start, |(since, _)| since), Instant::now()));
            }
            let Some(left) = time.checked_sub(start.elapsed()) else { break Ok(false) };
            if self.request_ended.wait_for(&mut requests, left.min(LOOK_INTERVAL)).timed_out() {
                parking_lot::MutexGuard::unlocked(&mut requests, || self.prompt());
            }
        };
        drop(requests);
        // The program may exit at once, and a sender must still hear that its send was taken.
        if !matches!(outcome, Ok(false)) {
            self.flush_posts();
        }
        call.end(false);
        outcome
    }

    /// Forgets a request, and gives the sender and the bytes if it is a receive that has ended.
    pub fn close_request(&self, ticket: Ticket) -> Option<(usize, Vec<u8>)> {
        let Request { record, outcome, .. } = self.requests.lock().open.remove(&ticket)?;
        let outcome = outcome?;
        record.into_iter().for_each(|record| record.end(outcome.is_err(), true));
        outcome.ok()
    }

    /// Fails a send or a receive whose communicator has failed, or whose peers have all gone.
    fn fail_hopeless(&self, requests: &mut Requests, ticket: Ticket) {
        let (Some(request), Some(identity)) = (requests.open.get_mut(&ticket), self.identity()) else { return };
        let peers = request.peers(identity.rank, identity.job_ranks.len());
        let departure = peers.iter().map(|peer| requests.departed.get(peer)).reduce(|first, next| next.and(first));
        if let Some(error) = departure.and_then(|departure| requests.failure.as_ref().or(departure)) {
            request.finish(Err(error.clone()));
        }
    }

    /// The peers that some send or receive is waiting for.
    pub(crate) fn requested_peers(&self, rank: usize, ranks: usize) -> Vec<usize> {
        let requests = self.requests.lock();
        let peers = requests.open.values().flat_map(|request| request.peers(rank, ranks));
        peers.filter(|peer| *peer != rank && !requests.departed.contains_key(peer)).collect()
    }

    /// Notes that a peer has gone, or with no peer that the communicator has failed.
    pub(crate) fn note_loss(&self, peer: Option<usize>, error: Error) {
        let mut requests = self.requests.lock();
        match peer {
            Some(peer) => drop(requests.departed.insert(peer, error)),
            None => drop(requests.failure.get_or_insert(error)),
        }
        self.request_ended.notify_all();
    }

    pub(crate) fn on_data(&self, peer: usize, data: Vec<u8>) {
        self.requests.lock().arriving.entry(peer).and_modify(|all| all.extend(&data)).or_insert(data);
    }

    pub(crate) fn on_send(&self, peer: usize, envelope: Envelope) {
        let mut requests = self.requests.lock();
        requests.counts.entry(peer).or_default().1 += 1;
        let data = requests.arriving.remove(&peer).unwrap_or_default();
        self.arrive(&mut requests, peer, envelope, data);
    }

    pub(crate) fn on_received(&self, peer: usize, ticket: u64, refusal: Option<String>) {
        let mut requests = self.requests.lock();
        requests.counts.entry(peer).or_default().1 += 1;
        self.end_send(&mut requests, ticket, refusal);
    }

    fn end_send(&self, requests: &mut Requests, ticket: u64, refusal: Option<String>) {
        let outcome = refusal.map_or(Ok((0, Vec::new())), |cause| Err(Error::new(ErrorKind::InvalidUsage, cause)));
        requests.open.get_mut(&Ticket(ticket)).into_iter().for_each(|request| request.finish(outcome.clone()));
        self.request_ended.notify_all();
    }

    fn arrive(&self, requests: &mut Requests, from: usize, envelope: Envelope, data: Vec<u8>) {
        let wants = |request: &Request| match request.kind {
            RequestKind::Recv { peer, tag, .. } => tag == envelope.tag && peer.is_none_or(|peer| peer == from),
            _ => false,
        };
        match requests.open.iter().find(|(_, request)| request.outcome.is_none() && wants(request)) {
            Some((&ticket, _)) => self.pair(requests, ticket, from, envelope, data),
            None => requests.unmatched.push_back((from, envelope, data)),
        }
    }

    /// Ends a receive with a send, and tells the sender.
    fn pair(&self, requests: &mut Requests, ticket: Ticket, from: usize, envelope: Envelope, data: Vec<u8>) {
        let (Some(request), Some(identity)) = (requests.open.get_mut(&ticket), self.identity()) else { return };
        let RequestKind::Recv { contents: room, .. } = &request.kind else { return };
        let (sent, ranks) = (&envelope.contents, [identity.job_ranks[from], identity.job_rank()]);
        let difference = match sent {
            _ if sent == room => None,
            _ if sent.datatype != room.datatype => {
                Some(format!("{} was sent, but the receiving tensor holds {}", sent.datatype, room.datatype))
            }
            _ => Some(format!("{} bytes were sent, but the receiving tensor holds {}", sent.bytes, room.bytes)),
        };
        let refusal = difference.map(|difference| {
            let (title, [sender, receiver]) = (self.title(), ranks);
            let sides = format!(
                "rank {sender} sends at {}, and rank {receiver} receives at {}",
                envelope.site, request.place.site
            );
            format!("ranks disagree about a send on {title}: {difference}; {sides}")
        });
        refusal.iter().for_each(|cause| report(Finding::new(Kind::Mismatch, ranks, cause)));
        let refuse = |cause: &String| Err(Error::new(ErrorKind::InvalidUsage, cause));
        request.finish(refusal.as_ref().map_or(Ok((from, data)), refuse));
        if from == identity.rank {
            return self.end_send(requests, envelope.ticket, refusal);
        }
        requests.counts.entry(from).or_default().0 += 1;
        self.post(from, &Message::Received(envelope.ticket, refusal));
        self.request_ended.notify_all();
    }

    /// The error for a request that the program has stopped waiting for, after `limit`.
    pub fn time_out(&self, ticket: Ticket, limit: Duration) -> Error {
        let (requests, identity) = (self.requests.lock(), self.identity());
        let peers = requests.open.get(&ticket).zip(identity).map(|(request, identity)| {
            let peers = request.peers(identity.rank, identity.job_ranks.len());
            peers.into_iter().map(|peer| identity.job_ranks[peer]).collect::<Vec<_>>()
        });
        let (peers, seconds) = (peers.unwrap_or_default(), limit.as_secs_f64());
        let cause = match &peers[..] {
            [] => format!("timed out: the call did not end within {seconds} s"),
            [peer] => format!("timed out: rank {peer} did not do its part of a transfer within {seconds} s"),
            _ => format!("timed out: no rank sent within {seconds} s"),
        };
        Error::new(ErrorKind::Timeout, cause).with_blame(Blame::new(Reason::Absent, peers))
    }
}
