//! What one rank does: the program of a simulated process.

use std::cell::{Cell, OnceCell, RefCell};
use std::future::{pending, poll_fn};
use std::pin::{Pin, pin};
use std::rc::Rc;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use futures_lite::future::zip;
use ringlab_base::os::Mapping;
use ringlab_base::{Blame, Error, ErrorKind, Reason, Result, task};
use ringlab_comm::polled::{self, Member};
use ringlab_comm::{AbortFlag, Platform, UniqueId};
use ringlab_fake_base::{FakeOs, sleep};
use ringlab_fake_gpu::FakeGpu;
use ringlab_fake_machine::{Process, Status};

use crate::check::{Call, Exchange, Referee, Stream, Team};
use crate::{Action, Device, Ending, Kind, Scenario, Split, Step, Transfer, device, platform};

/// A caller's own code, which each rank runs after the scenario's steps.
pub(crate) type Program<'a> =
    dyn for<'m> Fn(&'m mut Member, &'m Process) -> Pin<Box<dyn Future<Output = Result<()>> + 'm>> + 'a;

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
    /// The flags of all its communicators.
    flags: RefCell<Vec<AbortFlag>>,
    aborting: Cell<bool>,
    fate: Cell<Option<(Duration, Ending)>>,
}

impl<'a> Rank<'a> {
    pub(crate) fn new(world: &'a World<'a>, os: FakeOs) -> Self {
        let (flags, aborting, fate) = Default::default();
        Self { world, process: os.process().clone(), os, flags, aborting, fate }
    }

    pub(crate) async fn live(self) {
        let gpu = FakeGpu::new(&self.process);
        let mut life = pin!(gpu.drive(self.start()));
        poll_fn(|context| {
            if let Some((_, ending)) = self.fate.get().filter(|&(time, _)| time <= self.process.now()) {
                self.end(ending);
            }
            let poll = if self.is_running() { life.as_mut().poll(context) } else { Poll::Pending };
            self.fate.get().inspect(|&(time, _)| self.process.set_alarm(time));
            if !self.is_running() || self.aborting.get() {
                self.publish(|| Err("rank 0 was gone before it made the unique id".to_owned()));
            }
            // A process that is stopped keeps what it holds, until the executor deals with it.
            if self.is_running() { poll } else { Poll::Pending }
        })
        .await;
        self.world.referee.finished(self.process.rank(), self.fate.get().map(|(time, _)| time));
    }

    async fn start(&self) {
        let mut team = Team::new(self.world.name, self.world.members.clone(), self.process.rank());
        if self.follow(None, &mut team, &self.world.scenario.before_init).await.is_err() {
            return;
        }
        let platform = platform::assemble(self.world.scenario, &self.os);
        let (id, root) = match (team.rank == 0).then(|| polled::unique_id(&platform)).transpose() {
            Ok(made) => made.unzip(),
            Err(error) => {
                self.halt_if_stopped().await;
                self.publish(|| Err(format!("rank 0 could not make the unique id: {}", error.cause())));
                return self.world.referee.complain(&team, error.on_rank(0));
            }
        };
        id.into_iter().for_each(|id| self.publish(|| Ok(id)));
        let serve = async {
            if let Some(root) = root.flatten() {
                root.serve().await;
            }
        };
        let work = async {
            if let Ok(member) = self.attempt(&team, "init", self.init(&platform)).await {
                let _ = self.use_up(member, team, &self.world.scenario.steps, self.world.program).await;
            }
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

    async fn init(&self, platform: &Platform) -> Result<Member> {
        let rank = self.process.rank();
        let id = poll_fn(|_| self.world.id.get().map_or(Poll::Pending, Poll::Ready)).await;
        let failed = |cause| Error::new(ErrorKind::Remote, cause).with_blame(Blame::new(Reason::Failed, [0]));
        let id = id.as_ref().map_err(|cause| failed(cause).on_rank(rank).during("launch"))?;
        Member::init(platform, id, rank, self.world.members.len(), self.new_flag()).await
    }

    /// Follows steps on a communicator and destroys it, or else aborts it.
    async fn use_up(
        &self,
        mut member: Member,
        mut team: Team,
        steps: &[Step],
        program: Option<&Program<'_>>,
    ) -> Result<(), GaveUp> {
        let work = async {
            self.follow(Some(&mut member), &mut team, steps).await?;
            if let Some(program) = program {
                self.attempt(&team, "the caller's program", program(&mut member, &self.process)).await?;
            }
            self.exchange(&mut member, &mut team, [&Transfer::new(Kind::Barrier)]).await
        };
        if work.await.is_ok() {
            return self.attempt(&team, "destroy", member.destroy()).await;
        }
        self.spend("abort", member.abort()).await;
        Err(GaveUp)
    }

    /// There is no member before init, where [`Scenario::check`] allows no step that needs one.
    async fn follow(&self, mut member: Option<&mut Member>, team: &mut Team, steps: &[Step]) -> Result<(), GaveUp> {
        let rank = team.rank;
        for step in steps.iter().filter(|step| step.ranks.contains(rank) || matches!(step.action, Action::Split(_))) {
            for _ in 0..step.repeat {
                self.take(member.as_deref_mut(), team, step).await?;
                self.halt_if_stopped().await;
                if self.aborting.get() {
                    return Err(GaveUp);
                }
            }
        }
        Ok(())
    }

    async fn take(&self, member: Option<&mut Member>, team: &mut Team, step: &Step) -> Result<(), GaveUp> {
        match (&step.action, member) {
            (Action::Transfer(transfer), Some(member)) => self.exchange(member, team, [transfer]).await?,
            (Action::Group(steps), Some(member)) => self.exchange(member, team, grouped(steps, team.rank)).await?,
            (Action::Split(split), Some(member)) => Box::pin(self.split(member, team, split, step)).await?,
            (Action::Transfer(_) | Action::Group(_) | Action::Split(_), None) => {
                unreachable!("the scenario is checked")
            }
            (Action::Idle(time), member) => self.spend("idle", serving(member, sleep(&self.process, *time))).await,
            (Action::End(ending, None), _) => self.end(*ending),
            (Action::End(ending, Some(after)), _) => {
                let time = self.process.now() + *after;
                self.fate.set(self.fate.get().filter(|&(earlier, _)| earlier <= time).or(Some((time, *ending))));
            }
            (Action::Leak, _) => self.world.leaked.borrow_mut().extend(self.os.os().memory.allocate(1)),
            (Action::Set(variables), _) => {
                variables.iter().for_each(|(name, value)| _ = self.os.set_variable(name, value))
            }
        }
        Ok(())
    }

    async fn exchange(
        &self,
        member: &mut Member,
        team: &mut Team,
        transfers: impl IntoIterator<Item = &Transfer>,
    ) -> Result<(), GaveUp> {
        let referee = &self.world.referee;
        let mut exchanges: Vec<_> =
            transfers.into_iter().map(|transfer| Exchange::new(transfer, team, referee)).collect();
        let result = self.attempt(team, "an empty group", self.call(member, &mut exchanges)).await;
        exchanges.into_iter().for_each(|exchange| referee.check(team, exchange, result.is_ok()));
        // A real rank takes time between calls, in which others run.
        task::moved().await;
        serving(Some(member), task::pause()).await;
        result
    }

    async fn call(&self, member: &mut Member, exchanges: &mut [Exchange]) -> Result<()> {
        if self.world.scenario.device != Device::Host {
            return Box::pin(device::call(self.world.scenario, &self.os, member, exchanges)).await;
        }
        member.run(&exchanges.iter_mut().map(Exchange::operation).collect::<Vec<_>>()).await
    }

    async fn split(&self, member: &mut Member, team: &mut Team, split: &Split, step: &Step) -> Result<(), GaveUp> {
        let referee = &self.world.referee;
        let meeting = referee.enter(team, Call::SPLIT);
        let color = step.ranks.contains(team.rank).then_some((team.rank % split.colors) as u32);
        let key = if split.reverse { -(team.rank as i32) } else { 0 };
        let child = self.attempt(team, "split", member.split(color, key, self.new_flag())).await?;
        referee.leave(team, meeting, Call::SPLIT);
        let new_team = team.split(meeting, split, step);
        let found = child.as_ref().map(|child| (child.rank(), child.ranks()));
        let expected = new_team.as_ref().map(|team| (team.rank, team.size()));
        if found != expected {
            referee.wrong_data(team, format_args!("split: the new rank and size are {found:?}, not {expected:?}"));
            return Err(GaveUp);
        }
        let Some((child, new_team)) = child.zip(new_team) else { return Ok(()) };
        serving(Some(member), self.use_up(child, new_team, &split.steps, None)).await
    }

    /// Makes a call of the core, and tells the referee if it fails.
    async fn attempt<T>(
        &self,
        team: &Team,
        activity: &'static str,
        call: impl Future<Output = Result<T>>,
    ) -> Result<T, GaveUp> {
        let attempt = async {
            let result = call.await;
            self.halt_if_stopped().await;
            result.map_err(|error| self.world.referee.complain(team, error)).map_err(|()| GaveUp)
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
        self.fate.set(None);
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

/// The operations that one rank puts in a group.
fn grouped(steps: &[Step], rank: usize) -> impl Iterator<Item = &Transfer> {
    let own = steps.iter().filter(move |step| step.ranks.contains(rank));
    own.flat_map(|step| (0..step.repeat).map(move |_| &step.action)).filter_map(|action| match action {
        Action::Transfer(transfer) => Some(transfer),
        _ => None,
    })
}

/// Does something else, while a communicator answers its peers as the real driver's thread has it do.
async fn serving<T>(mut member: Option<&mut Member>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    poll_fn(|context| {
        member.as_deref_mut().map(Member::service);
        work.as_mut().poll(context)
    })
    .await
}
