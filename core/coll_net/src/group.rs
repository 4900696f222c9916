//! The way from a listener to a group. Each stage releases what it holds when it is dropped.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};

use ringlab_base::{Error, ErrorKind, Result};

use crate::Session;
use crate::seam::{Buffer, CollComm, Connect, DmaBuf, ListenComm, ListenHandle, MemoryKind, Mr};

/// How a driver runs something that blocks: on a thread that nobody waits for.
pub type Spawn<'a> = &'a dyn Fn(Box<dyn FnOnce() + Send>) -> Result<()>;

/// A head whose handle is on its way to the others.
pub struct Listening {
    listener: Option<Box<dyn ListenComm>>,
    session: Arc<Session>,
}

impl Listening {
    pub(crate) fn new(session: Arc<Session>, listener: Box<dyn ListenComm>) -> Self {
        Self { listener: Some(listener), session }
    }

    /// Starts to form the group. `handles` has every member's, and `member` is this one's place among them.
    pub fn connect(mut self, handles: &[ListenHandle], member: usize, spawn: Spawn<'_>) -> Result<Joining> {
        let connect = self.listener.take().expect("only this takes the listener").connect(handles, member);
        let blocks = connect.blocks();
        let mut job = Job { connect: Some(connect), member, session: self.session.clone() };
        if !blocks {
            return Ok(Joining(Stage::Polled(job)));
        }
        let (sender, receiver) = mpsc::channel();
        // If nobody listens any more, the group comes back and is closed here.
        spawn(Box::new(move || drop(sender.send(job.advance()))))?;
        Ok(Joining(Stage::Elsewhere(receiver)))
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.session.warn_if_failed(self.listener.take().map_or(Ok(()), |listener| listener.close()));
    }
}

/// A group that is being formed. Dropping it never waits, even for a `connect` that never returns.
pub struct Joining(Stage);

enum Stage {
    Polled(Job),
    Elsewhere(Receiver<Result<Option<Group>>>),
}

impl Joining {
    /// The group, once it exists. It is not polled again after that, or after an error.
    pub fn poll(&mut self) -> Result<Option<Group>> {
        match &mut self.0 {
            Stage::Polled(job) => job.advance(),
            Stage::Elsewhere(receiver) => receiver.try_recv().unwrap_or_else(|why| match why {
                TryRecvError::Empty => Ok(None),
                TryRecvError::Disconnected => Err(Error::new(ErrorKind::Internal, "connect ended with no result")),
            }),
        }
    }
}

struct Job {
    connect: Option<Box<dyn Connect>>,
    member: usize,
    session: Arc<Session>,
}

impl Job {
    fn advance(&mut self) -> Result<Option<Group>> {
        let Some(comm) = self.connect.as_mut().expect("a job that has ended is not polled").advance()? else {
            return Ok(None);
        };
        let (member, session) = (self.member, self.session.clone());
        let group = Group { comm: Some(comm), member, registrations: Vec::new(), session };
        self.close().map(|()| Some(group))
    }

    fn close(&mut self) -> Result<()> {
        self.connect.take().map_or(Ok(()), |connect| connect.close())
    }
}

impl Drop for Job {
    fn drop(&mut self) {
        let outcome = self.close();
        self.session.warn_if_failed(outcome);
    }
}

/// One head's end of a group, with its registrations.
pub struct Group {
    comm: Option<Box<dyn CollComm>>,
    pub(crate) member: usize,
    registrations: Vec<Mr>,
    pub(crate) session: Arc<Session>,
}

impl Group {
    pub(crate) fn comm(&mut self) -> Result<&mut (dyn CollComm + 'static)> {
        self.comm.as_deref_mut().ok_or_else(|| Error::new(ErrorKind::InvalidUsage, "the CollNet group is closed"))
    }

    /// # Safety
    /// The buffer is memory of that kind, which stays allocated until the group is released. `export` is of that buffer.
    pub(crate) unsafe fn register(&mut self, buffer: Buffer, kind: MemoryKind, export: Option<DmaBuf>) -> Result<Mr> {
        // SAFETY: the caller vouches for both.
        let mr = unsafe {
            match export {
                Some(export) => self.comm()?.register_dma_buf(buffer, kind, export),
                None => self.comm()?.register(buffer, kind),
            }
        };
        mr.inspect(|&mr| self.registrations.push(mr))
    }

    /// Ends one registration, unless the group has been released.
    ///
    /// # Safety
    /// It came from [`Self::register`], is passed here once, and no request that uses it is tested again.
    pub(crate) unsafe fn deregister(&mut self, mr: Mr) -> Result<()> {
        let Some(position) = self.registrations.iter().rposition(|&own| own == mr) else { return Ok(()) };
        self.registrations.remove(position);
        // SAFETY: the contracts are the same.
        unsafe { self.comm()?.deregister(mr) }
    }

    /// Deregisters everything, the newest first, and then closes the comm, whatever fails, and gives the first failure.
    pub(crate) fn release(&mut self) -> Result<()> {
        let Some(mut comm) = self.comm.take() else { return Ok(()) };
        // SAFETY: each is live, and with the comm gone nothing is tested again.
        let deregistered = self.registrations.drain(..).rev().map(|mr| unsafe { comm.deregister(mr) });
        deregistered.fold(Ok(()), Result::and).and(comm.close())
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        let outcome = self.release();
        self.session.warn_if_failed(outcome);
    }
}
