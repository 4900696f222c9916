//! A communicator of a simulated process. It implements the engine's [`Driver`] with tasks instead of threads.

use std::cell::{RefCell, RefMut};
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};

use futures_lite::future::zip;
use ringlab_base::{Error, Result, task};
use ringlab_comm::AbortFlag;
use ringlab_engine::{Driver, Launcher, Member, MemberGuard, Operation, Part};

use crate::check::CommModel;

type GroupAndStream = (Vec<Operation<'static>>, usize);

pub(super) struct Comm {
    /// The checker's model of the communicator.
    pub(super) model: RefCell<CommModel>,
    pub(super) launcher: Launcher,
    member: RefCell<Option<Member>>,
    abort: AbortFlag,
    /// The error of background work that failed after its call had returned.
    error: Arc<OnceLock<Error>>,
    /// The groups submitted to run in the background, each with its stream. A group stays at the front while it runs.
    submitted: RefCell<VecDeque<Rc<GroupAndStream>>>,
}

impl Comm {
    /// Wraps a member. `abort` must be the flag with which the member was created.
    pub(super) fn new(member: Member, model: CommModel, abort: AbortFlag) -> Rc<Self> {
        let error = Arc::<OnceLock<Error>>::default();
        let noted = error.clone();
        let launcher = Launcher::new(&member, Arc::new(move |error| _ = noted.set(error.clone())));
        Rc::new(Self {
            model: model.into(),
            launcher,
            member: Some(member).into(),
            abort,
            error,
            submitted: RefCell::default(),
        })
    }

    /// Does the work of a real communicator's background threads, until [`Self::take`] removes the member.
    pub(super) async fn run_background(self: Rc<Self>) {
        zip(self.serve(), self.launch_submitted()).await;
    }

    /// Waits for the work in the background.
    pub(super) async fn wait(&self) {
        while !self.is_idle() {
            task::pause().await;
        }
    }

    /// Waits for the background work to end, and then locks the member.
    pub(super) async fn lock(&self) -> Result<MemberGuard<'_>> {
        // An error means that the replays have been given up.
        let _ = self.launcher.await_replays().await;
        loop {
            match self.try_lock()?.filter(|_| self.is_idle()) {
                Some(member) => return Ok(member),
                None => task::pause().await,
            }
        }
    }

    /// Fails the communicator, unless a call holds it.
    pub(super) fn fail(&self, error: &Error) {
        self.try_lock().into_iter().flatten().for_each(|mut member| member.fail(error.clone()));
    }

    /// Whether calls that have returned may still be under way.
    pub(super) fn has_work(&self) -> bool {
        !self.is_idle() || self.launcher.is_relaying() || self.launcher.has_replays()
    }

    /// Makes any work that is under way fail.
    pub(super) fn abort_work(&self) {
        if self.has_work() {
            self.abort.raise();
        }
    }

    /// Takes the member away, once nothing else uses it.
    pub(super) async fn take(&self) -> Member {
        drop(self.lock().await);
        self.member.take().expect("a communicator ends once")
    }

    async fn serve(&self) {
        while let Ok(member) = self.try_lock() {
            match member {
                Some(mut member) if self.launcher.is_relaying() => {
                    member.relay().await.unwrap_or_else(|error| self.launcher.fail_enqueued(error));
                    task::moved().await;
                }
                Some(mut member) => member.service(),
                None => {}
            }
            task::pause().await;
        }
    }

    async fn launch_submitted(&self) {
        while self.try_lock().is_ok() {
            let first = self.submitted.borrow().front().cloned();
            let Some(group) = first else {
                task::pause().await;
                continue;
            };
            let parts = [Part { driver: self, operations: &group.0, streams: &[group.1] }];
            // SAFETY: the caller of `submit` guaranteed that the group's stream and buffers are valid.
            if let Err(error) = unsafe { ringlab_engine::launch(&parts) }.await {
                self.error.get_or_init(|| error.clone());
                // A relay holds the member, until its calls are given up.
                self.launcher.fail_enqueued(error.clone());
                task::moved().await;
                while self.try_lock().is_ok_and(|member| member.is_none()) {
                    task::pause().await;
                }
                self.fail(&error);
            }
            self.submitted.borrow_mut().pop_front();
            task::moved().await;
        }
    }
}

impl Driver for Comm {
    fn launcher(&self) -> Option<&Launcher> {
        Some(&self.launcher)
    }

    fn check(&self) -> Result<()> {
        self.error.get().cloned().map_or(Ok(()), Err)
    }

    fn is_idle(&self) -> bool {
        self.submitted.borrow().is_empty()
    }

    fn try_lock(&self) -> Result<Option<MemberGuard<'_>>> {
        let Ok(member) = self.member.try_borrow_mut() else { return Ok(None) };
        Ok(Some(Box::new(RefMut::filter_map(member, Option::as_mut).map_err(|_| AbortFlag::error())?)))
    }

    /// No wake-up is needed, because the background task is always polled after the caller.
    fn start_relaying(&self) {}

    unsafe fn submit(&self, operations: Vec<Operation<'static>>, stream: usize) -> Result<()> {
        self.check().map(|()| self.submitted.borrow_mut().push_back(Rc::new((operations, stream))))
    }
}
