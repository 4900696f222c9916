//! What one rank does: the program of a simulated process.

mod call;
mod comm;
mod device;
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
use self::device::Application;
use crate::check::{Referee, Stream, Team};
use crate::{Ending, Scenario, platform};

/// A caller's own code, which each rank runs after the scenario's steps.
pub(crate) type Program<'a> = dyn for<'m> Fn(&'m mut Member, &'m Process) -> BoxFuture<'m, Result<()>> + 'a;

/// What all ranks of a run have in common.
pub(crate) struct World<'a> {
    scenario: &'a Scenario,
    program: Option<&'a Program<'a>>,
    pub(crate) referee: Referee,
    name: Stream,
    members: Rc<[usize]>,
    /// What a launcher would pass round: rank 0's id, or why there is none.
    id: OnceCell<Result<UniqueId, String>>,
    /// What `leak` steps took. It is given back once the ledger has been read.
    leaked: RefCell<Vec<Arc<dyn Mapping>>>,
}

impl<'a> World<'a> {
    pub(crate) fn new(scenario: &'a Scenario, program: Option<&'a Program<'a>>, referee: Referee, seed: u64) -> Self {
        let (name, members) = (Stream::default().with(seed as usize), (0..scenario.ranks()).collect());
        Self { scenario, program, referee, name, members, id: OnceCell::new(), leaked: RefCell::default() }
    }
}

/// The rank goes no further. The referee knows why.
struct GaveUp;

pub(crate) struct Rank<'a> {
    world: &'a World<'a>,
    os: FakeOs,
    process: Process,
    /// The flags of all the rank's communicators.
    flags: RefCell<Vec<AbortFlag>>,
    aborting: Cell<bool>,
    /// The earliest end that a step has planned for the rank.
    planned_end: Cell<Option<(Duration, Ending)>>,
    /// What the threads of its communicators would do.
    background: RefCell<Vec<BoxFuture<'static, ()>>>,
    world_comm: OnceCell<Rc<Comm>>,
    /// The live communicators that have names, oldest first.
    named: RefCell<Vec<(&'a str, Rc<Comm>)>>,
    /// The calls that have started and have not been checked, oldest first.
    pending: RefCell<Vec<Call>>,
    /// GPU memory that cannot be freed yet, as freeing would wait for the streams of those calls.
    unfreed: RefCell<Vec<Application>>,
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

    pub(crate) async fn live(self) {
        let gpu = FakeGpu::new(&self.process);
        let mut story = pin!(self.start());
        let with_background = poll_fn(|context| {
            let poll = story.as_mut().poll(context);
            self.background
                .borrow_mut()
                .retain_mut(|task| !self.is_running() || task.as_mut().poll(context).is_pending());
            poll
        });
        let mut life = pin!(gpu.drive(with_background));
        poll_fn(|context| {
            if let Some((_, ending)) = self.planned_end.get().filter(|&(time, _)| time <= self.process.now()) {
                self.end(ending);
            }
            let poll = if self.is_running() { life.as_mut().poll(context) } else { Poll::Pending };
            self.planned_end.get().inspect(|&(time, _)| self.process.set_alarm(time));
            if !self.is_running() || self.aborting.get() {
                self.publish(|| Err("rank 0 was gone before it made the unique id".to_owned()));
            }
            // A process that is stopped keeps what it holds, until the executor deals with it.
            if self.is_running() { poll } else { Poll::Pending }
        })
        .await;
        self.world.referee.finished(self.process.rank(), self.planned_end.get().map(|(time, _)| time));
    }

    async fn start(&self) {
        let team = Team::new(self.world.name, self.world.members.clone(), self.process.rank());
        if self.follow(None, &self.world.scenario.before_init).await.is_err() {
            return;
        }
        let platform = platform::assemble(self.world.scenario, &self.os);
        let (id, root) = match (team.rank == 0).then(|| polled::unique_id(&platform)).transpose() {
            Ok(made) => made.unzip(),
            Err(error) => {
                self.halt_if_stopped().await;
                self.publish(|| Err(format!("rank 0 could not make the unique id: {}", error.cause())));
                return self.world.referee.complain(0, error.on_rank(0));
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
            let Ok(member) = self.attempt("init", self.init(&platform, abort.clone())).await else { return };
            let comm = self.world_comm.get_or_init(|| self.adopt(member, team, abort));
            let _ = self.use_up(comm, &self.world.scenario.steps, self.world.program).await;
            self.pending.take().into_iter().for_each(|call| drop(call.check(&self.world.referee, false)));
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

    /// Makes a communicator of a new member, and starts its background.
    fn adopt(&self, member: Member, team: Team, abort: AbortFlag) -> Rc<Comm> {
        let comm = Comm::new(member, team, abort);
        self.background.borrow_mut().push(Box::pin(comm.clone().run_background()));
        comm
    }

    /// Makes a call of the core, and tells the referee if it fails.
    async fn attempt<T>(&self, activity: &'static str, call: impl Future<Output = Result<T>>) -> Result<T, GaveUp> {
        let attempt = async {
            let result = call.await;
            self.halt_if_stopped().await;
            result.map_err(|error| self.world.referee.complain(self.process.rank(), error)).map_err(|()| GaveUp)
        };
        self.spend(activity, attempt).await
    }

    async fn spend<T>(&self, activity: &'static str, work: impl Future<Output = T>) -> T {
        self.world.referee.begin(self.process.rank(), activity);
        let value = work.await;
        self.world.referee.end(self.process.rank());
        value
    }

    fn end(&self, ending: Ending) {
        self.planned_end.set(None);
        match ending {
            Ending::Crash => self.process.stop(Status::Crashed),
            Ending::Hang => self.process.stop(Status::Hung),
            Ending::Abort => {
                self.aborting.set(true);
                self.world.referee.aborted(self.process.rank());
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

    /// A fault cannot stop a process in the middle of a poll, but the process must not act on what follows.
    async fn halt_if_stopped(&self) {
        if !self.is_running() {
            pending::<()>().await;
        }
    }
}
