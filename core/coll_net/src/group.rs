//! The stages from a listener to a connected group. Each stage releases what it holds when it is dropped.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, TryRecvError};

use ringlab_base::{Error, ErrorKind, Result};

use crate::Session;
use crate::seam::{Buffer, CollComm, Connect, DmaBuf, ListenComm, ListenHandle, MemoryKind, Mr};

/// A driver's function that runs a blocking job on a detached thread.
pub type Spawn<'a> = &'a dyn Fn(Box<dyn FnOnce() + Send>) -> Result<()>;

/// A head that is listening while its handle is sent to the other members.
pub struct Listening {
    listener: Option<Box<dyn ListenComm>>,
    session: Arc<Session>,
}

impl Listening {
    pub(crate) fn new(session: Arc<Session>, listener: Box<dyn ListenComm>) -> Self {
        Self { listener: Some(listener), session }
    }

    /// Starts to form the group. `handles` has every member's handle, and `member` is this rank's index among them.
    pub fn connect(mut self, handles: &[ListenHandle], member: usize, spawn: Spawn<'_>) -> Result<PendingGroup> {
        let connect = self.listener.take().expect("only this takes the listener").connect(handles, member);
        let blocks = connect.blocks();
        let mut job = ConnectJob { connect: Some(connect), member, session: self.session.clone() };
        if !blocks {
            return Ok(PendingGroup(Stage::Polled(job)));
        }
        let (sender, receiver) = mpsc::channel();
        // If the receiver has been dropped, `send` returns the group, which is then closed here.
        spawn(Box::new(move || drop(sender.send(job.advance()))))?;
        Ok(PendingGroup(Stage::Spawned(receiver)))
    }
}

impl Drop for Listening {
    fn drop(&mut self) {
        self.session.warn_if_failed(self.listener.take().map_or(Ok(()), |listener| listener.close()));
    }
}

/// A group that is being formed. Dropping it never waits, even for a `connect` that never returns.
pub struct PendingGroup(Stage);

enum Stage {
    Polled(ConnectJob),
    Spawned(Receiver<Result<Option<Group>>>),
}

impl PendingGroup {
    /// Returns the group once it exists. Do not poll again after the group or an error has been returned.
    pub fn poll(&mut self) -> Result<Option<Group>> {
        match &mut self.0 {
            Stage::Polled(job) => job.advance(),
            Stage::Spawned(receiver) => receiver.try_recv().unwrap_or_else(|why| match why {
                TryRecvError::Empty => Ok(None),
                TryRecvError::Disconnected => Err(Error::new(ErrorKind::Internal, "connect ended with no result")),
            }),
        }
    }
}

struct ConnectJob {
    connect: Option<Box<dyn Connect>>,
    member: usize,
    session: Arc<Session>,
}

impl ConnectJob {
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

impl Drop for ConnectJob {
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
    /// The buffer is memory of the given kind, and stays allocated until the group is released. `export` is an export
    /// of that buffer.
    pub(crate) unsafe fn register(&mut self, buffer: Buffer, kind: MemoryKind, export: Option<DmaBuf>) -> Result<Mr> {
        // SAFETY: the caller vouches for the buffer and the export.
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
    /// `mr` came from [`Self::register`] and is passed here only once. No request that uses `mr` is tested again.
    pub(crate) unsafe fn deregister(&mut self, mr: Mr) -> Result<()> {
        let Some(position) = self.registrations.iter().rposition(|&own| own == mr) else { return Ok(()) };
        self.registrations.remove(position);
        // SAFETY: the callee's contract is the same as this function's.
        unsafe { self.comm()?.deregister(mr) }
    }

    /// Deregisters everything, newest first, and closes the comm. Every step runs even after a failure, and the first
    /// failure is returned.
    pub(crate) fn release(&mut self) -> Result<()> {
        let Some(mut comm) = self.comm.take() else { return Ok(()) };
        // SAFETY: each registration is live, and no request is tested again once the comm has been taken.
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
