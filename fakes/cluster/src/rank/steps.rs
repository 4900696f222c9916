//! Runs a scenario's steps on one rank.

use std::rc::Rc;

use ringlab_base::task;
use ringlab_comm::AbortFlag;
use ringlab_engine::{BoxFuture, Member};
use ringlab_fake_base::sleep;

use super::call::Call;
use super::comm::Comm;
use super::{GaveUp, Program, Rank};
use crate::check::{self, CommModel};
use crate::{Action, Kind, Shrink, Split, Step, Transfer};

impl<'a> Rank<'a> {
    /// Runs steps on a communicator, and then ends it and the named communicators that the steps created, newest first.
    /// Each is destroyed after a barrier, or aborted if anything has failed.
    pub(super) async fn run_and_destroy(
        &self,
        comm: &Rc<Comm>,
        steps: &'a [Step],
        program: Option<&Program<'_>>,
    ) -> Result<(), GaveUp> {
        let older = self.named.borrow().len();
        let work = async {
            self.run_steps(Some(comm), steps).await?;
            self.wait().await?;
            let Some(program) = program else { return Ok(()) };
            self.call_core("the caller's program", async { program(&mut **comm.lock().await?, &self.process).await })
                .await
        };
        let mut result = work.await;
        let named = self.named.borrow_mut().split_off(older);
        for comm in named.iter().rev().map(|(_, comm)| comm).chain([comm]) {
            if result.is_ok() {
                result = self.call([(&Transfer::new(Kind::Barrier), comm.clone())], true).await;
            }
            if result.is_ok() {
                result = self.call_core("destroy", async { comm.take().await.destroy().await }).await;
            } else {
                self.pending.borrow_mut().iter_mut().for_each(Call::deregister);
                comm.abort_work();
                self.track_activity("abort", async { comm.take().await.abort().await }).await;
            }
        }
        result
    }

    /// Runs steps in order. `comm` is `None` before init, where [`Scenario::check`](crate::Scenario::check) allows no
    /// step that needs a communicator.
    pub(super) fn run_steps<'s>(
        &'s self,
        comm: Option<&'s Rc<Comm>>,
        steps: &'a [Step],
    ) -> BoxFuture<'s, Result<(), GaveUp>> {
        Box::pin(async move {
            for (position, step) in steps.iter().enumerate() {
                if self.repeat_step(comm, step).await.is_err() {
                    return match comm.filter(|_| !self.aborting.get()) {
                        Some(comm) => self.recover(comm, &steps[position + 1..]).await,
                        None => Err(GaveUp),
                    };
                }
            }
            Ok(())
        })
    }

    /// Runs a step `step.repeat` times, if the step applies to this rank.
    async fn repeat_step(&self, current: Option<&Rc<Comm>>, step: &'a Step) -> Result<(), GaveUp> {
        let comm = current.and_then(|current| self.comm_of(step, current));
        let rank =
            comm.as_ref().map(|comm| comm.model.borrow().rank).or(current.is_none().then(|| self.process.rank()));
        let takes =
            rank.is_some_and(|rank| step.is_for(rank, self.process.rank()) || matches!(step.action, Action::Split(_)));
        for _ in (0..step.repeat).filter(|_| takes) {
            self.run_step(comm.as_ref(), step).await?;
            self.halt_if_stopped().await;
            if self.aborting.get() {
                return Err(GaveUp);
            }
        }
        Ok(())
    }

    /// Returns the communicator on which a step runs, or `None` if this rank is not a member of it.
    fn comm_of(&self, step: &Step, current: &Rc<Comm>) -> Option<Rc<Comm>> {
        let Some(name) = &step.comm else { return Some(current.clone()) };
        self.named.borrow().iter().rfind(|(its, _)| its == name).map(|(_, comm)| comm.clone())
    }

    async fn run_step(&self, comm: Option<&Rc<Comm>>, step: &'a Step) -> Result<(), GaveUp> {
        match (&step.action, comm) {
            (Action::Transfer(transfer), Some(comm)) => self.call([(transfer, comm.clone())], step.blocking).await?,
            (Action::Group(steps), Some(comm)) => self.call(self.grouped(steps, comm), step.blocking).await?,
            (Action::Split(split), Some(comm)) => self.split(comm, split, step).await?,
            (Action::Shrink(shrink), Some(comm)) => self.shrink(comm, shrink, step, false).await?,
            (Action::Transfer(_) | Action::Group(_) | Action::Split(_) | Action::Shrink(_), None) => {
                unreachable!("the scenario is checked")
            }
            (Action::Wait, _) => self.wait().await?,
            (Action::Idle(time), _) => self.track_activity("idle", sleep(&self.process, *time)).await,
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
            let comm =
                self.comm_of(step, current).filter(|comm| step.is_for(comm.model.borrow().rank, self.process.rank()));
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
        transfers.into_iter().for_each(|(transfer, comm)| call.add(transfer, &comm, world, &self.world.checker));
        let work = async {
            call.start(self.world.scenario, &self.os, blocks).await?;
            if blocks { call.wait().await } else { Ok(()) }
        };
        let result = self.call_core("an empty group", work).await;
        match result {
            Ok(()) if !blocks => self.pending.borrow_mut().push(call),
            _ => self.end_call(call, result.is_ok()),
        }
        // A real rank takes time between calls, in which others run.
        task::moved().await;
        task::pause().await;
        result
    }

    /// Waits for the non-blocking calls, oldest first.
    async fn wait(&self) -> Result<(), GaveUp> {
        loop {
            let oldest = self.pending.borrow_mut().extract_if(.., |_| true).next();
            let Some(mut call) = oldest else { return Ok(()) };
            call.resume(self.process.rank(), &self.world.checker);
            let result = self.call_core("an empty group", call.wait()).await;
            self.end_call(call, result.is_ok());
            result?;
        }
    }

    /// Checks a call and frees its memory. Either is put off while background work may still use the memory.
    fn end_call(&self, call: Call, succeeded: bool) {
        if !succeeded && call.may_use_buffers() {
            return self.pending.borrow_mut().push(call);
        }
        self.unfreed.borrow_mut().extend(call.check(&self.world.checker, succeeded));
        if self.pending.borrow().is_empty() {
            self.unfreed.take();
        }
    }

    async fn split(&self, comm: &Comm, split: &'a Split, step: &Step) -> Result<(), GaveUp> {
        let (checker, abort, rank) = (&self.world.checker, self.new_flag(), comm.model.borrow().rank);
        let match_id = checker.enter(&mut comm.model.borrow_mut(), check::Call::SPLIT);
        let color = step.ranks.contains(rank).then_some(split.color_of(rank) as u32);
        let key = if split.reverse { -(rank as i32) } else { 0 };
        let child =
            self.call_core("split", async { comm.lock().await?.split(color, key, abort.clone()).await }).await?;
        checker.leave(self.process.rank(), match_id, check::Call::SPLIT);
        let model = comm.model.borrow().split(match_id, split, step);
        self.check_and_run_child("split", child, model, abort, &split.steps, split.name.as_deref()).await
    }

    async fn shrink(&self, comm: &Comm, shrink: &'a Shrink, step: &Step, is_recovery: bool) -> Result<(), GaveUp> {
        let (model, abort) = (comm.model.borrow_mut().shrink(step), self.new_flag());
        let excluded: Vec<_> = (0..comm.model.borrow().size()).filter(|&rank| !step.ranks.contains(rank)).collect();
        if is_recovery {
            self.world.checker.record_recovery(self.process.rank(), model.members.clone());
        }
        let made = async { comm.lock().await?.shrink(comm.launcher.seams(), &excluded, abort.clone()).await };
        let child = self.call_core("shrink", made).await?;
        self.check_and_run_child("shrink", Some(child), Some(model), abort, &shrink.steps, shrink.name.as_deref()).await
    }

    /// After an error, runs the next shrink that has `recover` set, if the communicator itself has failed. The rank
    /// then gives up in any case.
    async fn recover(&self, comm: &Comm, later: &'a [Step]) -> Result<(), GaveUp> {
        let rank = comm.model.borrow().rank;
        for step in later.iter().filter(|step| step.comm.is_none() && step.ranks.contains(rank)) {
            if let Action::Shrink(shrink @ Shrink { recover: true, .. }) = &step.action {
                comm.abort_work();
                if comm.lock().await.is_ok_and(|member| member.status().is_err()) {
                    // The failed calls are set aside, so that waits on the new communicator do not include them.
                    let failed = self.pending.take();
                    let _ = self.shrink(comm, shrink, step, true).await;
                    self.pending.borrow_mut().extend(failed);
                }
                break;
            }
        }
        Err(GaveUp)
    }

    /// Checks the rank and size of a communicator from a split or a shrink, and runs steps on that communicator.
    async fn check_and_run_child(
        &self,
        call: &str,
        child: Option<Member>,
        model: Option<CommModel>,
        abort: AbortFlag,
        steps: &'a [Step],
        name: Option<&'a str>,
    ) -> Result<(), GaveUp> {
        let found = child.as_ref().map(|child| (child.rank(), child.ranks()));
        let expected = model.as_ref().map(|model| (model.rank, model.size()));
        if found != expected {
            let problem = format_args!("{call}: the new rank and size are {found:?}, not {expected:?}");
            self.world.checker.wrong_data(self.process.rank(), problem);
            return Err(GaveUp);
        }
        let Some(comm) = child.zip(model).map(|(child, model)| self.start_comm(child, model, abort)) else {
            return Ok(());
        };
        let Some(name) = name else { return self.run_and_destroy(&comm, steps, None).await };
        self.named.borrow_mut().push((name, comm.clone()));
        self.run_steps(Some(&comm), steps).await
    }
}
