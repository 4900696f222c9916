//! The program that the simulated process of each rank runs.

mod call;
mod comm;
mod device;
mod grow;
mod one_sided;
mod steps;

use std::cell::{Cell, OnceCell, RefCell};
use std::future::{pending, poll_fn};
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::zip;
use ringlab_base::os::Mapping;
use ringlab_base::{Blame, Error, ErrorKind, Reason, Result};
use ringlab_comm::polled::{self, Member};
use ringlab_comm::{AbortFlag, Platform, UniqueId};
use ringlab_engine::BoxFuture;
use ringlab_fake_base::FakeOs;
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{Process, Status};

use self::call::Call;
use self::comm::Comm;
use self::device::GpuResources;
use crate::check::{Checker, CommModel, Key};
use crate::{Ending, Scenario, platform};

/// A caller's own code, which each rank runs after the scenario's steps.
pub(crate) type Program<'a> = dyn for<'m> Fn(&'m mut Member, &'m Process) -> BoxFuture<'m, Result<()>> + 'a;

/// What all ranks of a run have in common.
pub(crate) struct World<'a> {
    scenario: &'a Scenario,
    program: Option<&'a Program<'a>>,
    pub(crate) checker: Checker,
    key: Key,
    members: Rc<[usize]>,
    /// Rank 0's unique id, or the reason why it has none. A real launcher would distribute this to all ranks.
    id: OnceCell<Result<UniqueId, String>>,
    /// The mappings that `leak` steps made. They are freed after the ledger has been checked.
    leaked: RefCell<Vec<Arc<dyn Mapping>>>,
}

impl<'a> World<'a> {
    pub(crate) fn new(scenario: &'a Scenario, program: Option<&'a Program<'a>>, checker: Checker, seed: u64) -> Self {
        let (key, members) = (Key::default().with(seed as usize), (0..scenario.ranks()).collect());
        Self { scenario, program, checker, key, members, id: OnceCell::new(), leaked: RefCell::default() }
    }
}

/// Signals that the rank runs no more steps. The reason is already recorded in the checker.
struct GaveUp;

pub(crate) struct Rank<'a> {
    world: &'a World<'a>,
    os: FakeOs,
    process: Process,
    /// The abort flags of all the rank's communicators.
    flags: RefCell<Vec<AbortFlag>>,
    aborting: Cell<bool>,
    /// The earliest abort, crash or hang that a step has scheduled for the rank.
    planned_end: Cell<Option<(Duration, Ending)>>,
    /// The tasks that stand in for the background threads of the rank's communicators.
    background: RefCell<Vec<BoxFuture<'static, ()>>>,
    world_comm: OnceCell<Rc<Comm>>,
    /// The live communicators that have names, oldest first.
    named: RefCell<Vec<(&'a str, Rc<Comm>)>>,
    /// The calls that have started and have not been checked, oldest first.
    pending: RefCell<Vec<Call>>,
    /// GPU memory of finished calls. It cannot be freed yet, because freeing would wait for the streams of the pending
    /// calls.
    unfreed: RefCell<Vec<GpuResources>>,
}

impl<'a> Rank<'a> {
    pub(crate) fn new(world: &'a World<'a>, os: FakeOs) -> Self {
        let (flags, aborting, planned_end, background, world_comm, named, pending, unfreed) = Default::default();
        Self {
            world,
            process: os.process().clone(),
            os,
            flags,
            aborting,
            planned_end,
            background,
            world_comm,
            named,
            pending,
            unfreed,
        }
    }

    pub(crate) async fn run(self) {
        let gpu = FakeGpu::new(&self.process);
        let mut main_task = pin!(self.start());
        let with_background = poll_fn(|context| {
            let poll = main_task.as_mut().poll(context);
            self.background
                .borrow_mut()
                .retain_mut(|task| !self.is_running() || task.as_mut().poll(context).is_pending());
            poll
        });
        let mut with_gpu = pin!(gpu.drive(with_background));
        poll_fn(|context| {
            if let Some((_, ending)) = self.planned_end.get().filter(|&(time, _)| time <= self.process.now()) {
                self.end(ending);
            }
            let poll = if self.is_running() { with_gpu.as_mut().poll(context) } else { Poll::Pending };
            self.planned_end.get().inspect(|&(time, _)| self.process.set_alarm(time));
            if !self.is_running() || self.aborting.get() {
                self.publish(|| Err("rank 0 was gone before it made the unique id".to_owned()));
            }
            // A stopped process stays pending, so that it keeps its resources until the executor retires it.
            if self.is_running() { poll } else { Poll::Pending }
        })
        .await;
        self.world.checker.finished(self.process.rank(), self.planned_end.get().map(|(time, _)| time));
    }

    async fn start(&self) {
        let model = CommModel::new(self.world.key, self.world.members.clone(), self.process.rank());
        if self.run_steps(None, &self.world.scenario.before_init).await.is_err() {
            return;
        }
        let platform = platform::assemble(self.world.scenario, &self.os);
        let (id, root) = match (model.rank == 0).then(|| polled::unique_id(&platform)).transpose() {
            Ok(made) => made.unzip(),
            Err(error) => {
                self.halt_if_stopped().await;
                self.publish(|| Err(format!("rank 0 could not make the unique id: {}", error.cause())));
                return self.world.checker.record_error(0, error.on_rank(0));
            }
        };
        id.into_iter().for_each(|id| self.publish(|| Ok(id)));
        let serve = async {
            if let Some(root) = root.flatten() {
                root.serve().await;
            }
        };
        let work = async {
            let abort = self.new_flag();
            let Ok(member) = self.call_core("init", self.init(&platform, abort.clone())).await else { return };
            let comm = self.world_comm.get_or_init(|| self.start_comm(member, model, abort));
            let _ = self.run_and_destroy(comm, &self.world.scenario.steps, self.world.program).await;
            self.pending.take().into_iter().for_each(|call| drop(call.check(&self.world.checker, false)));
        };
        zip(serve, work).await;
    }

    /// Hands the id to the other ranks, if this is rank 0 and has not done so yet.
    fn publish(&self, id: impl FnOnce() -> Result<UniqueId, String>) {
        if self.process.rank() == 0 && self.world.id.get().is_none() {
            self.world.id.get_or_init(id);
            let soon = || self.process.soon(Duration::from_micros(1), Duration::from_micros(100));
            self.world.members.iter().for_each(|&rank| self.process.lab().wake(rank, soon()));
        }
    }

    async fn init(&self, platform: &Platform, abort: AbortFlag) -> Result<Member> {
        let rank = self.process.rank();
        let id = poll_fn(|_| self.world.id.get().map_or(Poll::Pending, Poll::Ready)).await;
        let failed = |cause| Error::new(ErrorKind::Remote, cause).with_blame(Blame::new(Reason::Failed, [0]));
        let id = id.as_ref().map_err(|cause| failed(cause).on_rank(rank).during("launch"))?;
        Member::init(platform, id, rank, self.world.members.len(), abort).await
    }

    /// Wraps a new member in a communicator, and starts the communicator's background task.
    fn start_comm(&self, member: Member, model: CommModel, abort: AbortFlag) -> Rc<Comm> {
        let comm = Comm::new(member, model, abort);
        self.background.borrow_mut().push(Box::pin(comm.clone().run_background()));
        comm
    }

    /// Runs a call to the core as one activity, and reports any error to the checker.
    async fn call_core<T>(&self, activity: &'static str, call: impl Future<Output = Result<T>>) -> Result<T, GaveUp> {
        let call_core = async {
            let result = call.await;
            self.halt_if_stopped().await;
            self.world_comm.get().zip(result.as_ref().err()).inspect(|(comm, error)| comm.launcher.note_given(error));
            result.map_err(|error| self.world.checker.record_error(self.process.rank(), error)).map_err(|()| GaveUp)
        };
        self.track_activity(activity, call_core).await
    }

    async fn track_activity<T>(&self, activity: &'static str, work: impl Future<Output = T>) -> T {
        self.world.checker.begin(self.process.rank(), activity);
        let value = work.await;
        self.world.checker.end(self.process.rank());
        value
    }

    fn end(&self, ending: Ending) {
        self.planned_end.set(None);
        match ending {
            Ending::Crash => self.process.stop(Status::Crashed),
            Ending::Hang => self.process.stop(Status::Hung),
            Ending::Abort => {
                self.aborting.set(true);
                self.world.checker.aborted(self.process.rank());
                self.flags.borrow().iter().for_each(AbortFlag::raise);
            }
        }
    }

    fn new_flag(&self) -> AbortFlag {
        let flag = AbortFlag::new();
        if self.aborting.get() {
            flag.raise();
        }
        self.flags.borrow_mut().push(flag.clone());
        flag
    }

    fn is_running(&self) -> bool {
        self.process.status() == Status::Running
    }

    /// Never returns if the process has crashed or hung. A fault cannot stop a process in the middle of a poll, so this
    /// keeps the process from acting on later results.
    async fn halt_if_stopped(&self) {
        if !self.is_running() {
            pending::<()>().await;
        }
    }
}
