//! The engine's [`Driver`], with real threads.

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_engine::{Bias, DataPath, Driver, Launcher, MemberGuard, Operation, Part};

use super::{Shared, spawn, without_panic};
use crate::sync::JoinHandle;
use crate::wait::block_on;

/// `cudaStreamPerThread` and `hipStreamPerThread`, which mean another stream on each thread.
const PER_THREAD_STREAM: usize = 2;

impl Driver for Shared {
    fn launcher(&self) -> Option<&Launcher> {
        self.launcher.get()
    }

    fn check(&self) -> Result<()> {
        self.check_process()?;
        self.error.get().cloned().map_or(Ok(()), Err)
    }

    fn is_idle(&self) -> bool {
        self.wait();
        true
    }

    fn try_lock(&self) -> Result<Option<MemberGuard<'_>>> {
        Ok(Some(Box::new(self.lock()?)))
    }

    fn start_relaying(&self) {
        self.wake();
    }

    unsafe fn submit(&self, operations: Vec<Operation<'static>>, stream: usize) -> Result<()> {
        self.check()?;
        let mut thread = self.launch_thread.lock();
        // The result of the last launch has been noted.
        let _ = thread.take().map(JoinHandle::join);
        let Some(launcher) = self.launcher.get() else {
            self.queue_run(operations, move |shared, operations| match shared.launcher.get() {
                Some(launcher) if launcher.data_path(operations, &[stream])? == DataPath::Stream => {
                    Err(Error::new(ErrorKind::InvalidUsage, "GPU buffers were given before init had ended"))
                }
                _ => Ok(()),
            });
            return Ok(());
        };
        if launcher.data_path(&operations, &[stream])? == DataPath::Host {
            self.await_replays()?;
            self.queue_run(operations, |_, _| Ok(()));
            return Ok(());
        }
        self.wait();
        if stream == PER_THREAD_STREAM {
            // SAFETY: the contracts are the same.
            return unsafe { self.launch(&operations, stream) };
        }
        // SAFETY: the contracts are the same.
        self.spawn_launch(&mut thread, move |shared| unsafe { shared.launch(&operations, stream) })
    }
}

impl Shared {
    /// Waits until the last group that was launched in the background is on its stream.
    pub(crate) fn join_launch(&self) {
        // The result of the launch has been noted.
        let _ = self.launch_thread.lock().take().map(JoinHandle::join);
    }

    /// Adds a bias in the background, after the work that is there already.
    ///
    /// # Safety
    /// As for [`Bias::add`], once that work has ended.
    pub(crate) unsafe fn submit_bias(&self, bias: Bias) -> Result<()> {
        let launcher = self.launcher.get().expect("a bias has been read through the launcher");
        // SAFETY: the contracts are the same.
        let add = |shared: &Self| unsafe { shared.add_bias(bias) };
        if launcher.last_placement().0 == DataPath::Host {
            self.queue_job(Box::new(add));
            return Ok(());
        }
        self.spawn_launch(&mut self.launch_thread.lock(), add)
    }

    /// # Safety
    /// As for [`Bias::add`].
    pub(crate) unsafe fn add_bias(&self, bias: Bias) -> Result<()> {
        self.check()?;
        // SAFETY: the contracts are the same.
        self.launcher
            .get()
            .map_or(Ok(()), |launcher| block_on(unsafe { bias.add(launcher) }))
            .and_then(|()| self.check())
    }

    /// Runs work that uses the GPU runtime, which the progress thread must stay out of, after the last such work.
    fn spawn_launch(
        &self,
        thread: &mut Option<JoinHandle<()>>,
        work: impl FnOnce(&Self) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let (shared, last) = (self.own.upgrade().expect("a caller holds the communicator"), thread.take());
        let launch = move || {
            let _ = last.map(JoinHandle::join);
            shared.end_job(without_panic(|| work(&shared)).inspect_err(|error| shared.fail_in_background(error)));
        };
        self.begin_job();
        *thread = Some(spawn("ringlab-launch", launch).inspect_err(|_| self.end_job(Ok(())))?);
        Ok(())
    }

    /// Runs a group on the calling thread, on whichever memory its buffers are.
    ///
    /// # Safety
    /// As for [`ringlab_engine::launch`].
    #[inline]
    pub(crate) unsafe fn launch(&self, operations: &[Operation<'_>], stream: usize) -> Result<()> {
        if self.launcher.get().is_none_or(|launcher| launcher.seams().device.is_none()) {
            return self.run(operations);
        }
        self.check_process()?;
        // SAFETY: the contracts are the same.
        unsafe { block_on(ringlab_engine::launch(&[Part { driver: self, operations, streams: &[stream] }])) }
    }

    /// Queues a group on host buffers, which runs only if `check` passes it when its turn has come.
    pub(crate) fn queue_run(
        &self,
        operations: Vec<Operation<'static>>,
        check: impl FnOnce(&Self, &[Operation<'_>]) -> Result<()> + Send + 'static,
    ) {
        self.queue_job(Box::new(move |shared| {
            let ran = check(shared, &operations).and_then(|()| shared.run(&operations));
            ran.inspect_err(|error| shared.fail_in_background(error))
        }));
    }

    /// Fails the communicator for a call that nobody is there to make again, so that the other ranks do not wait for it.
    fn fail_in_background(&self, error: &Error) {
        // A relay holds the member, until its calls are given up.
        self.launcher.get().filter(|launcher| launcher.is_relaying()).inspect(|it| it.fail_enqueued(error.clone()));
        self.lock().iter_mut().for_each(|member| member.fail(error.clone()));
        self.fail_unreported(error);
    }
}
