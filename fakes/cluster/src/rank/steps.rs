//! How a rank follows a scenario's steps.

use std::rc::Rc;

use ringlab_base::task;
use ringlab_comm::AbortFlag;
use ringlab_engine::{BoxFuture, Member};
use ringlab_fake_base::sleep;

use super::call::Call;
use super::comm::Comm;
use super::{GaveUp, Program, Rank};
use crate::check::{self, Team};
use crate::{Action, Kind, Shrink, Split, Step, Transfer};

impl<'a> Rank<'a> {
    /// Follows steps on a communicator. Then it and those that the steps have named meet at a barrier and are destroyed,
    /// newest first, or else are aborted.
    pub(super) async fn use_up(
        &self,
        comm: &Rc<Comm>,
        steps: &'a [Step],
        program: Option<&Program<'_>>,
    ) -> Result<(), GaveUp> {
        let older = self.named.borrow().len();
        let work = async {
            self.follow(Some(comm), steps).await?;
            self.wait().await?;
            let Some(program) = program else { return Ok(()) };
            self.attempt("the caller's program", async { program(&mut **comm.lock().await?, &self.process).await })
                .await
        };
        let mut result = work.await;
        let named = self.named.borrow_mut().split_off(older);
        for comm in named.iter().rev().map(|(_, comm)| comm).chain([comm]) {
            if result.is_ok() {
                result = self.call([(&Transfer::new(Kind::Barrier), comm.clone())], true).await;
            }
            if result.is_ok() {
                result = self.attempt("destroy", async { comm.take().await.destroy().await }).await;
            } else {
                self.pending.borrow_mut().iter_mut().for_each(Call::deregister);
                comm.end_work();
                self.spend("abort", async { comm.take().await.abort().await }).await;
            }
        }
        result
    }

    /// There is no communicator before init, where [`Scenario::check`](crate::Scenario::check) allows no step that needs one.
    pub(super) fn follow<'s>(
        &'s self,
        comm: Option<&'s Rc<Comm>>,
        steps: &'a [Step],
    ) -> BoxFuture<'s, Result<(), GaveUp>> {
        Box::pin(async move {
            for (position, step) in steps.iter().enumerate() {
                if self.repeat(comm, step).await.is_err() {
                    return match comm.filter(|_| !self.aborting.get()) {
                        Some(comm) => self.recover(comm, &steps[position + 1..]).await,
                        None => Err(GaveUp),
                    };
                }
            }
            Ok(())
        })
    }

    /// Takes a step as often as it says, if it is for this rank.
    async fn repeat(&self, current: Option<&Rc<Comm>>, step: &'a Step) -> Result<(), GaveUp> {
        let comm = current.and_then(|current| self.comm_of(step, current));
        let rank = comm.as_ref().map(|comm| comm.team.borrow().rank).or(current.is_none().then(|| self.process.rank()));
        let takes = rank.is_some_and(|rank| step.ranks.contains(rank) || matches!(step.action, Action::Split(_)));
        for _ in (0..step.repeat).filter(|_| takes) {
            self.take(comm.as_ref(), step).await?;
            self.halt_if_stopped().await;
            if self.aborting.get() {
                return Err(GaveUp);
            }
        }
        Ok(())
    }

    /// The communicator that a step is taken on, unless this rank is not part of it.
    fn comm_of(&self, step: &Step, current: &Rc<Comm>) -> Option<Rc<Comm>> {
        let Some(name) = &step.comm else { return Some(current.clone()) };
        self.named.borrow().iter().rfind(|(its, _)| its == name).map(|(_, comm)| comm.clone())
    }

    async fn take(&self, comm: Option<&Rc<Comm>>, step: &'a Step) -> Result<(), GaveUp> {
        match (&step.action, comm) {
            (Action::Transfer(transfer), Some(comm)) => self.call([(transfer, comm.clone())], step.blocking).await?,
            (Action::Group(steps), Some(comm)) => self.call(self.grouped(steps, comm), step.blocking).await?,
            (Action::Split(split), Some(comm)) => self.split(comm, split, step).await?,
            (Action::Shrink(shrink), Some(comm)) => self.shrink(comm, shrink, step, false).await?,
            (Action::Transfer(_) | Action::Group(_) | Action::Split(_) | Action::Shrink(_), None) => {
                unreachable!("the scenario is checked")
            }
            (Action::Wait, _) => self.wait().await?,
            (Action::Idle(time), _) => self.spend("idle", sleep(&self.process, *time)).await,
            (Action::End(ending, None), _) => self.end(*ending),
            (Action::End(ending, Some(after)), _) => {
                let time = self.process.now() + *after;
                self.planned_end
                    .set(self.planned_end.get().filter(|&(earlier, _)| earlier <= time).or(Some((time, *ending))));
            }
            (Action::Leak, _) => self.world.leaked.borrow_mut().extend(self.os.os().memory.allocate(1)),
            (Action::Set(variables), _) => {
                variables.iter().for_each(|(name, value)| _ = self.os.set_variable(name, value))
            }
        }
        Ok(())
    }

    /// The operations that this rank puts in a group, each with its communicator.
    fn grouped(&self, steps: &'a [Step], current: &Rc<Comm>) -> Vec<(&'a Transfer, Rc<Comm>)> {
        let mut own = Vec::new();
        for step in steps {
            let comm = self.comm_of(step, current).filter(|comm| step.ranks.contains(comm.team.borrow().rank));
            if let (Action::Transfer(transfer), Some(comm)) = (&step.action, comm) {
                own.extend((0..step.repeat).map(|_| (transfer, comm.clone())));
            }
        }
        own
    }

    async fn call(
        &self,
        transfers: impl IntoIterator<Item = (&Transfer, Rc<Comm>)>,
        blocks: bool,
    ) -> Result<(), GaveUp> {
        let (mut call, world) = (Call::default(), self.world_comm.get().expect("calls come after init"));
        transfers.into_iter().for_each(|(transfer, comm)| call.add(transfer, &comm, world, &self.world.referee));
        let work = async {
            call.start(self.world.scenario, &self.os, blocks).await?;
            if blocks { call.wait().await } else { Ok(()) }
        };
        let result = self.attempt("an empty group", work).await;
        match result {
            Ok(()) if !blocks => self.pending.borrow_mut().push(call),
            _ => self.end_call(call, result.is_ok()),
        }
        // A real rank takes time between calls, in which others run.
        task::moved().await;
        task::pause().await;
        result
    }

    /// Waits for the calls that did not block, in their order.
    async fn wait(&self) -> Result<(), GaveUp> {
        loop {
            let oldest = self.pending.borrow_mut().extract_if(.., |_| true).next();
            let Some(mut call) = oldest else { return Ok(()) };
            call.resume(self.process.rank(), &self.world.referee);
            let result = self.attempt("an empty group", call.wait()).await;
            self.end_call(call, result.is_ok());
            result?;
        }
    }

    /// Checks a call and frees its memory, as far as no work can still be using that.
    fn end_call(&self, call: Call, succeeded: bool) {
        if !succeeded && call.may_go_on() {
            return self.pending.borrow_mut().push(call);
        }
        self.unfreed.borrow_mut().extend(call.check(&self.world.referee, succeeded));
        if self.pending.borrow().is_empty() {
            self.unfreed.take();
        }
    }

    async fn split(&self, comm: &Comm, split: &'a Split, step: &Step) -> Result<(), GaveUp> {
        let (referee, abort, rank) = (&self.world.referee, self.new_flag(), comm.team.borrow().rank);
        let meeting = referee.enter(&mut comm.team.borrow_mut(), check::Call::SPLIT);
        let color = step.ranks.contains(rank).then_some((rank % split.colors) as u32);
        let key = if split.reverse { -(rank as i32) } else { 0 };
        let child = self.attempt("split", async { comm.lock().await?.split(color, key, abort.clone()).await }).await?;
        referee.leave(self.process.rank(), meeting, check::Call::SPLIT);
        let team = comm.team.borrow().split(meeting, split, step);
        self.use_child("split", child, team, abort, &split.steps, split.name.as_deref()).await
    }

    async fn shrink(&self, comm: &Comm, shrink: &'a Shrink, step: &Step, is_recovery: bool) -> Result<(), GaveUp> {
        let (team, abort) = (comm.team.borrow_mut().shrink(step), self.new_flag());
        let excluded: Vec<_> = (0..comm.team.borrow().size()).filter(|&rank| !step.ranks.contains(rank)).collect();
        if is_recovery {
            self.world.referee.recovers(self.process.rank(), team.members.clone());
        }
        let made = async { comm.lock().await?.shrink(comm.launcher.seams(), &excluded, abort.clone()).await };
        let child = self.attempt("shrink", made).await?;
        let name = shrink.name.as_deref().filter(|_| !is_recovery);
        self.use_child("shrink", Some(child), Some(team), abort, &shrink.steps, name).await
    }

    /// After an error, takes the next shrink that is meant for that, if the communicator itself has failed. The rank then
    /// gives up in any case.
    async fn recover(&self, comm: &Comm, later: &'a [Step]) -> Result<(), GaveUp> {
        let rank = comm.team.borrow().rank;
        for step in later.iter().filter(|step| step.comm.is_none() && step.ranks.contains(rank)) {
            if let Action::Shrink(shrink @ Shrink { recover: true, .. }) = &step.action {
                comm.end_work();
                if comm.lock().await.is_ok_and(|member| member.status().is_err()) {
                    // The calls that failed stay out of the new communicator's waits.
                    let failed = self.pending.take();
                    let _ = self.shrink(comm, shrink, step, true).await;
                    self.pending.borrow_mut().extend(failed);
                }
                break;
            }
        }
        Err(GaveUp)
    }

    /// Checks what a split or a shrink has given against what it must, and follows steps on it.
    async fn use_child(
        &self,
        call: &str,
        child: Option<Member>,
        team: Option<Team>,
        abort: AbortFlag,
        steps: &'a [Step],
        name: Option<&'a str>,
    ) -> Result<(), GaveUp> {
        let found = child.as_ref().map(|child| (child.rank(), child.ranks()));
        let expected = team.as_ref().map(|team| (team.rank, team.size()));
        if found != expected {
            let flaw = format_args!("{call}: the new rank and size are {found:?}, not {expected:?}");
            self.world.referee.wrong_data(self.process.rank(), flaw);
            return Err(GaveUp);
        }
        let Some(comm) = child.zip(team).map(|(child, team)| self.adopt(child, team, abort)) else { return Ok(()) };
        let Some(name) = name else { return self.use_up(&comm, steps, None).await };
        self.named.borrow_mut().push((name, comm.clone()));
        self.follow(Some(&comm), steps).await
    }
}
