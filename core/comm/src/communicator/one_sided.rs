//! A communicator's windows and one-sided calls.

use ringlab_base::backoff::Backoff;
use ringlab_base::{Error, ErrorKind, Result};
use ringlab_engine::rma::{Call, Op, Target, View, WindowId};
use ringlab_engine::{Driver, RegisteredWindow, WindowMemory};

use super::Communicator;
use crate::shared::{OneSidedSettings, Served};
use crate::wait::block_on;

impl Communicator {
    /// Starts to register a window in the background, and gives it to `done`. Every rank calls it.
    ///
    /// # Safety
    /// The memory is valid until the window has been deregistered.
    pub unsafe fn start_window(
        &self,
        settings: OneSidedSettings,
        memory: WindowMemory,
        done: impl FnOnce(RegisteredWindow) + Send + 'static,
    ) -> Result<()> {
        self.give(self.shared.check())?;
        self.shared.join_launch();
        self.shared.queue_job(Box::new(move |shared| {
            let (served, mut member) = (shared.open_one_sided(&settings)?, shared.lock()?);
            // SAFETY: the contracts are the same.
            block_on(unsafe { member.register_window(&served.core, memory) }).map(done)
        }));
        Ok(())
    }

    /// Forgets a window, which no rank may be using any more.
    pub fn deregister_window(&self, window: WindowId) {
        self.served().into_iter().for_each(|served| block_on(served.core.deregister(window)));
    }

    /// Refuses a range that is not within its rank's part of a window. Gives its place in this process, if it has one.
    pub fn window_view(&self, at: Target, bytes: usize) -> Result<Option<View>> {
        block_on(self.served()?.core.view(at, bytes))
    }

    /// Runs the first operations of a one-sided call on the host, for as long as they need no more than a short wait. Gives
    /// how many that were, and what the last has fetched.
    ///
    /// # Safety
    /// The local buffers are valid.
    #[inline]
    pub unsafe fn run_one_sided_now(&self, ops: &[Op]) -> (usize, u64) {
        let is_ready = !self.shared.is_busy() && !self.shared.is_inherited();
        let Some(served) = self.shared.one_sided.get().filter(|_| is_ready) else { return (0, 0) };
        let (mut done, mut backoff) = (0, Backoff::default());
        loop {
            // SAFETY: the contracts are the same.
            let (more, fetched) = unsafe { served.core.run_now(&ops[done..]) };
            done += more;
            if !matches!(ops.get(done), Some(Op::WaitSignal { .. })) || !backoff.spin() {
                backoff.end();
                return (done, fetched);
            }
        }
    }

    /// Runs a one-sided call, and gives what it has fetched. A call that its stream waits for returns once it is there.
    /// A window must have been registered.
    ///
    /// # Safety
    /// As for [`OneSided::submit`](ringlab_engine::OneSided::submit).
    pub unsafe fn run_one_sided(&self, call: Call) -> Result<u64> {
        let served = self.served()?;
        // SAFETY: the contracts are the same.
        let ticket = self.give(block_on(unsafe { served.core.submit(call) }))?;
        let result = ticket.map(|ticket| block_on(served.core.wait(&ticket)));
        if result.is_none() {
            served.wake();
        }
        self.give(result.unwrap_or(Ok(0)))
    }

    /// Starts a one-sided call. Unless a window has been registered, every rank must make a first such call.
    ///
    /// # Safety
    /// As for [`Self::run_one_sided`].
    pub unsafe fn start_one_sided(&self, settings: impl FnOnce() -> OneSidedSettings, call: Call) -> Result<()> {
        self.give(self.shared.check())?;
        // SAFETY: the contracts are the same.
        let submit = |served: &Served| block_on(unsafe { served.core.submit(call) }).map(|_| served.wake());
        self.shared.join_launch();
        if let Some(served) = self.shared.one_sided.get().filter(|_| !self.shared.is_busy()) {
            return self.give(submit(served));
        }
        let settings = settings();
        self.shared.queue_job(Box::new(move |shared| {
            shared.open_one_sided(&settings).and_then(submit).inspect_err(|error| shared.fail_unreported(error))
        }));
        Ok(())
    }

    /// Waits until each one-sided call that has been started has ended, or is on its stream.
    pub fn wait_one_sided(&self) -> Result<()> {
        self.wait()?;
        let served = self.shared.one_sided.get().filter(|served| served.core.has_host_calls());
        self.give(served.map_or_else(|| self.shared.check(), |served| block_on(served.core.drain(false))))
    }

    fn served(&self) -> Result<&Served> {
        self.shared.check_process()?;
        let served = self.shared.one_sided.get().map(|served| &**served);
        served.ok_or_else(|| Error::new(ErrorKind::InvalidUsage, "the communicator has no window"))
    }
}
