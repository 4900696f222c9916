//! One call of a rank, which is an operation or a group: its buffers, its start, and the wait for its results.

use std::rc::Rc;

use ringlab_base::{Result, task};
use ringlab_comm::{Lifetime, Registration};
use ringlab_engine::{Driver, Group, all_reduce_with_bias};
use ringlab_fake_base::FakeOs;

use super::comm::Comm;
use super::device::Application;
use crate::check::{Referee, Request, Task};
use crate::{Device, Scenario, Transfer};

/// A call that has been announced to the referee.
#[derive(Default)]
pub(super) struct Call {
    parts: Vec<Part>,
    /// Every communicator that the call uses. A group knows each by its position here.
    comms: Vec<Rc<Comm>>,
    /// They are dropped before the memory is.
    registrations: Vec<Registration>,
    application: Option<Application>,
}

/// One operation of a call.
struct Part {
    task: Task,
    stream: u8,
    /// The positions of its communicator, and of the one that passes its data on.
    comms: [usize; 2],
}

impl Call {
    /// Adds an operation on a communicator. `world` is the communicator of all ranks.
    pub(super) fn add(&mut self, transfer: &Transfer, comm: &Rc<Comm>, world: &Rc<Comm>, referee: &Referee) {
        let other = Some(world).filter(|world| transfer.via_world && !Rc::ptr_eq(world, comm));
        let mut other_team = other.map(|world| world.team.borrow_mut());
        let task = Task::new(transfer, &mut comm.team.borrow_mut(), other_team.as_deref_mut(), referee);
        let comms = [comm, other.unwrap_or(comm)].map(|comm| self.position_of(comm));
        self.parts.push(Part { task, stream: transfer.stream, comms });
    }

    /// Makes the call. Unless it `blocks`, its work may be left to the background.
    pub(super) async fn start(&mut self, scenario: &Scenario, os: &FakeOs, blocks: bool) -> Result<()> {
        if scenario.device != Device::Host {
            // Without the runtime the core would take GPU memory for the host's.
            self.comms.iter().try_for_each(|comm| comm.launcher.seams().gpu_runtime().map(drop))?;
            self.application = Some(Application::new(os, os.process().rank() % scenario.machine.gpu_count())?);
        }
        let lifetimes = [(Device::Registered, Lifetime::Local), (Device::Graph, Lifetime::Graph)];
        let lifetime = lifetimes.into_iter().find(|(device, _)| *device == scenario.device).map(|(_, it)| it);
        let mut group = Group::default();
        for Part { task, stream, comms } in &mut self.parts {
            let [own, passing] = comms.map(|position| &*self.comms[position]);
            let mut places = Vec::new();
            for whole in task.buffers() {
                let place = self.application.as_mut().map_or(Ok(whole.as_mut_ptr()), |it| it.upload(*stream, whole))?;
                if let Some(lifetime) = lifetime {
                    own.wait().await;
                    // SAFETY: the registration is dropped before the application is.
                    self.registrations
                        .extend(unsafe { own.launcher.register(own, place, whole.len(), lifetime) }.await?);
                }
                places.push(place);
            }
            let stream = self.application.as_mut().map_or(0, |it| it.stream_handle(*stream));
            // SAFETY: a call is dropped only once its work has ended.
            for request in unsafe { task.requests(places) } {
                let (position, comm, operation) = match request {
                    Request::Own(operation) => (comms[0], own, operation),
                    Request::Passing(operation) => (comms[1], passing, operation),
                    Request::Biased(spec, [input, output, bias]) => {
                        drop(own.lock().await);
                        // SAFETY: as above.
                        return unsafe { all_reduce_with_bias(own, spec, input, output, bias, stream) }.await;
                    }
                };
                let (rank, ranks) = (comm.team.borrow().rank, comm.team.borrow().size());
                group.push(position, blocks, operation.checked(rank, ranks)?, stream)?;
            }
        }
        let drivers: Vec<_> = group.keys().map(|position| &*self.comms[position] as &dyn Driver).collect();
        // SAFETY: as above.
        unsafe { group.run(&drivers) }.await.map(drop)
    }

    /// Waits until the results are in the buffers that the checkers see.
    pub(super) async fn wait(&mut self) -> Result<()> {
        for comm in &self.comms {
            comm.wait().await;
            comm.check()?;
        }
        let Some(application) = &self.application else { return Ok(()) };
        application.download().await?;
        for comm in &self.comms {
            while comm.launcher.is_relaying() {
                task::pause().await;
            }
            comm.check()?;
        }
        application.read_back(self.parts.iter_mut().flat_map(|part| part.task.buffers()));
        Ok(())
    }

    /// Tells the referee that the rank is back in this call.
    pub(super) fn resume(&self, rank: usize, referee: &Referee) {
        referee.resume(rank, self.parts.iter().flat_map(|part| part.task.calls()));
    }

    /// Whether the core may still be using the buffers, although the call has failed.
    pub(super) fn may_go_on(&self) -> bool {
        self.comms.iter().any(|comm| !comm.is_idle() || comm.launcher.is_relaying())
    }

    /// Deregisters the buffers, as soon as no work is using them.
    pub(super) fn deregister(&mut self) {
        self.registrations.clear();
    }

    /// Checks the buffers, once the work has ended. What is left of the call is its GPU memory.
    pub(super) fn check(self, referee: &Referee, succeeded: bool) -> Option<Application> {
        self.parts.into_iter().for_each(|part| part.task.check(referee, succeeded));
        self.application
    }

    fn position_of(&mut self, comm: &Rc<Comm>) -> usize {
        self.comms.iter().position(|known| Rc::ptr_eq(known, comm)).unwrap_or_else(|| {
            self.comms.push(comm.clone());
            self.comms.len() - 1
        })
    }
}
