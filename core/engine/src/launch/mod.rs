//! Running groups as NCCL's C API does: on whichever memory their buffers are, and in the order of their streams.
//!
//! A group starts after the work on all its streams, and the later work of those streams starts after the group. A
//! stream runs in order, so two ranks on one stream would each wait for the other. Then each uses a stream of its own.

mod bias;
mod driver;
mod graphs;
mod launcher;
mod stream;

use std::future::poll_fn;
use std::task::Poll;

use ringlab_base::{Result, task};
use smallvec::SmallVec;

pub use self::bias::{Bias, all_reduce_with_bias};
pub use self::driver::{Driver, MemberGuard};
pub use self::launcher::{DataPath, GpuBytes, Launcher};
pub use self::stream::copy_in_stream_order;
use crate::BoxFuture;
use crate::operation::Operation;

/// One communicator's part of a launch.
#[derive(Clone, Copy)]
pub struct Part<'a> {
    /// The communicator.
    pub driver: &'a dyn Driver,
    /// Its operations, which run as one group.
    pub operations: &'a [Operation<'a>],
    /// The operations' streams, each once. There is at least one, and 0 is the null stream.
    pub streams: &'a [usize],
}

/// Runs all parts at once, so that one thread can drive several ranks. It gives the first error, once all have ended.
///
/// A part on ordinary host memory, or on pinned memory with no stream, waits for its streams and runs to its end. Any
/// other has ended once it is on a stream. If the arguments of one part are refused, no part starts.
///
/// # Safety
/// As for `Member::enqueue`, for each part with each of its streams, unless its buffers are ordinary host memory.
pub unsafe fn launch<'a>(parts: &'a [Part<'a>]) -> BoxFuture<'a, Result<()>> {
    Box::pin(async move {
        let launches = parts.iter().map(|part| Launch::new(part, parts)).collect::<Result<SmallVec<[_; 1]>>>()?;
        // SAFETY: the caller vouches for the streams and the buffers.
        unsafe {
            launches.iter().try_for_each(|launch| launch.follow_streams())?;
            match &launches[..] {
                [only] => only.run().await?,
                all => join_all(all.iter().map(|launch| Box::pin(launch.run()) as _).collect()).await?,
            }
            for launch in &launches {
                launch.hold_streams().await?;
            }
        }
        Ok(())
    })
}

/// Runs one group on host buffers on each of several communicators, all at once, so that no order among them can
/// deadlock. It gives the first error, once every group has ended.
pub fn run_together<'a>(groups: &'a [(&'a dyn Driver, &'a [Operation<'a>])]) -> BoxFuture<'a, Result<()>> {
    Box::pin(join_all(
        groups.iter().map(|&(driver, operations)| Box::pin(run_on_host(driver, operations)) as _).collect(),
    ))
}

/// A part whose arguments have been accepted.
struct Launch<'a> {
    part: &'a Part<'a>,
    /// There is none if init has failed. The part then only fetches that error.
    launcher: Option<&'a Launcher>,
    checked: SmallVec<[Operation<'a>; 1]>,
    data_path: DataPath,
    /// The stream that it runs on, if it runs on one.
    stream: usize,
}

impl<'a> Launch<'a> {
    fn new(part: &'a Part<'a>, all: &[Part<'_>]) -> Result<Self> {
        let (launcher, stream) = (part.driver.launcher(), part.streams[0]);
        let mut launch = Self { part, launcher, checked: SmallVec::new(), data_path: DataPath::Host, stream };
        launcher.map_or(Ok(()), |own| launch.accept(own, all).map_err(|error| own.report(part.operations, error)))?;
        Ok(launch)
    }

    fn accept(&mut self, launcher: &Launcher, all: &[Part<'_>]) -> Result<()> {
        let checked = self.part.operations.iter().map(|it| it.borrow_checked(launcher.rank, launcher.ranks));
        self.checked = checked.collect::<Result<_>>()?;
        self.data_path = launcher.data_path(&self.checked, self.part.streams)?;
        let first_stream = |part: &Part<'_>| part.driver.launcher().map(|its| its.stream(part.streams[0]));
        let users = all.iter().filter(|other| first_stream(other) == first_stream(self.part)).count();
        if self.data_path == DataPath::Stream && (users > 1 || launcher.shares_stream(self.stream)) {
            self.stream = launcher.own_stream()?;
        }
        Ok(())
    }

    /// The launcher, if the part runs on a stream, with each of the part's other streams.
    fn other_streams(&self) -> impl Iterator<Item = (&Launcher, usize)> {
        let launcher = self.launcher.filter(|_| self.data_path == DataPath::Stream);
        self.part
            .streams
            .iter()
            .filter(|&&other| other != self.stream)
            .filter_map(move |&other| Some((launcher?, other)))
    }

    /// Has the stream that the part runs on wait for its other streams.
    unsafe fn follow_streams(&self) -> Result<()> {
        if let Some((launcher, _)) = self.other_streams().next().filter(|_| self.part.streams.len() > 1) {
            // SAFETY: the caller vouches for the streams.
            unsafe { launcher.check_one_capture(self.part.streams) }
                .map_err(|it| launcher.report(&self.checked, it))?;
        }
        self.other_streams().try_for_each(|(launcher, other)| {
            // SAFETY: the caller vouches for the streams.
            unsafe { launcher.follow(self.stream, other) }.map_err(|error| launcher.report(&self.checked, error))
        })
    }

    async unsafe fn run(&self) -> Result<()> {
        let Part { driver, streams, .. } = *self.part;
        match (self.launcher, self.data_path) {
            (Some(launcher), DataPath::Stream) => {
                // SAFETY: the caller vouches for the stream and the buffers.
                return unsafe { launcher.enqueue(driver, &self.checked, self.stream) }.await;
            }
            (Some(launcher), DataPath::HostAfterStream) => {
                for &stream in streams {
                    // SAFETY: the caller vouches for the stream.
                    unsafe { launcher.await_uncaptured(stream) }
                        .await
                        .map_err(|error| launcher.report(&self.checked, error))?;
                }
            }
            _ => {}
        }
        run_on_host(driver, &self.checked).await
    }

    /// Holds the later work of the part's other streams until the part has run.
    async unsafe fn hold_streams(&self) -> Result<()> {
        for (launcher, other) in self.other_streams() {
            // SAFETY: the caller vouches for the streams.
            let held = unsafe {
                match launcher.shares_stream(other) {
                    // A wait on that stream would hold up the other rank, so the caller waits instead.
                    true => launcher.await_stream(self.stream).await.and_then(|()| self.part.driver.check()),
                    false => launcher.follow(other, self.stream),
                }
            };
            held.map_err(|error| launcher.report(&self.checked, error))?;
        }
        Ok(())
    }
}

async fn run_on_host(driver: &dyn Driver, operations: &[Operation<'_>]) -> Result<()> {
    if let Some(launcher) = driver.launcher() {
        launcher.await_replays().await?;
    }
    let mut member = driver::lock(driver).await?;
    let unfinished = member.start_run(operations, None);
    task::moved().await;
    match unfinished? {
        Some(unfinished) => member.finish_run(operations, unfinished).await,
        None => Ok(()),
    }
}

/// Polls several calls in rotation, and gives the first error once all have ended.
async fn join_all(mut calls: Vec<BoxFuture<'_, Result<()>>>) -> Result<()> {
    let mut result = Ok(());
    poll_fn(|context| {
        calls.retain_mut(|call| {
            call.as_mut().poll(context).map(|ended| result = result.clone().and(ended)).is_pending()
        });
        if calls.is_empty() { Poll::Ready(()) } else { Poll::Pending }
    })
    .await;
    result
}
