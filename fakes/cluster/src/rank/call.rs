//! One call of a rank, either an operation or a group: preparing its buffers, starting it and awaiting its results.

use std::rc::Rc;

use ringlab_base::{Result, task};
use ringlab_comm::{Lifetime, Registration};
use ringlab_engine::{Bias, Buffers, Driver, Group, Operation, all_reduce_with_bias};
use ringlab_fake_base::FakeOs;

use super::comm::Comm;
use super::device::GpuResources;
use crate::check::{Checker, Request, Task};
use crate::{Device, Scenario, Transfer};

/// A call that has been announced to the checker.
#[derive(Default)]
pub(super) struct Call {
    parts: Vec<Part>,
    /// Every communicator that the call uses. The group refers to each by its index in this list.
    comms: Vec<Rc<Comm>>,
    /// The biases that have yet to be added, each with the index of its communicator.
    biases: Vec<(usize, Bias)>,
    /// This field comes before `gpu_resources`, so that registrations are dropped before their memory.
    registrations: Vec<Registration>,
    gpu_resources: Option<GpuResources>,
}

/// One operation of a call.
struct Part {
    task: Task,
    stream: u8,
    /// Two indices into `Call::comms`: the operation's communicator, and the one for its transfers between neighbours.
    comms: [usize; 2],
}

impl Call {
    /// Adds an operation on a communicator. `world` is the communicator of all ranks.
    pub(super) fn add(&mut self, transfer: &Transfer, comm: &Rc<Comm>, world: &Rc<Comm>, checker: &Checker) {
        let other = Some(world).filter(|world| transfer.via_world && !Rc::ptr_eq(world, comm));
        let mut other_model = other.map(|world| world.model.borrow_mut());
        let task = Task::new(transfer, &mut comm.model.borrow_mut(), other_model.as_deref_mut(), checker);
        let comms = [comm, other.unwrap_or(comm)].map(|comm| self.position_of(comm));
        self.parts.push(Part { task, stream: transfer.stream, comms });
    }

    /// Starts the call. Unless `blocks` is set, the work may continue in the background.
    pub(super) async fn start(&mut self, scenario: &Scenario, os: &FakeOs, blocks: bool) -> Result<()> {
        if scenario.device != Device::Host {
            // The GPU runtime must start first. Otherwise the core would mistake GPU memory for host memory.
            self.comms.iter().try_for_each(|comm| comm.launcher.seams().gpu_runtime().map(drop))?;
            self.gpu_resources = Some(GpuResources::new(os, os.process().rank() % scenario.machine.gpu_count())?);
        }
        let lifetimes = [
            (Device::Registered, Lifetime::Local),
            (Device::Graph, Lifetime::Graph),
            (Device::GraphRegistered, Lifetime::Graph),
        ];
        let lifetime = lifetimes.into_iter().find(|(device, _)| *device == scenario.device).map(|(_, it)| it);
        let (mut group, is_alone) = (Group::default(), blocks && self.parts.len() == 1);
        let is_captured = scenario.device == Device::Graph;
        for Part { task, stream, comms } in &mut self.parts {
            // A graph is launched on one stream.
            *stream = if is_captured { 0 } else { *stream };
            let [own, neighbour_comm] = comms.map(|position| &*self.comms[position]);
            let mut places = Vec::new();
            for whole in task.buffers() {
                let place =
                    self.gpu_resources.as_mut().map_or(Ok(whole.as_mut_ptr()), |it| it.upload(*stream, whole))?;
                if let Some(lifetime) = lifetime {
                    own.wait().await;
                    // SAFETY: the registration is dropped before `gpu_resources`, which owns the memory.
                    self.registrations
                        .extend(unsafe { own.launcher.register(own, place, whole.len(), lifetime) }.await?);
                }
                places.push(place);
            }
            let stream = self.gpu_resources.as_mut().map_or(0, |it| it.stream_handle(*stream));
            // SAFETY: a call is dropped only once its work has ended.
            for request in unsafe { task.requests(places) } {
                let (position, comm, operation) = match request {
                    Request::Own(operation) => (comms[0], own, operation),
                    Request::NeighbourTransfer(operation) => (comms[1], neighbour_comm, operation),
                    Request::Biased(spec, [input, output, bias]) if !is_alone => {
                        // SAFETY: a call is dropped only once its work has ended.
                        self.biases
                            .push((comms[0], unsafe { Bias::read(&own.launcher, spec, output, bias, stream) }.await?));
                        // SAFETY: as above.
                        (comms[0], own, Operation::collective(spec, unsafe { Buffers::raw(input, output) }))
                    }
                    Request::Biased(spec, [input, output, bias]) => {
                        drop(own.lock().await);
                        // SAFETY: a call is dropped only once its work has ended.
                        return unsafe { all_reduce_with_bias(own, spec, input, output, bias, stream) }.await;
                    }
                };
                let (rank, ranks) = (comm.model.borrow().rank, comm.model.borrow().size());
                group.push(position, blocks || is_captured, operation.checked(rank, ranks)?, stream)?;
            }
        }
        let drivers: Vec<_> = group.keys().map(|position| &*self.comms[position] as &dyn Driver).collect();
        // SAFETY: a call is dropped only once its work has ended.
        let run = async { unsafe { group.run(&drivers) }.await.map(drop) };
        match self.gpu_resources.as_mut().filter(|_| is_captured) {
            Some(gpu_resources) => gpu_resources.capture_and_launch(0, run).await,
            None => run.await,
        }
    }

    /// Waits until the results are in the host buffers that the checker reads.
    pub(super) async fn wait(&mut self) -> Result<()> {
        for comm in &self.comms {
            comm.wait().await;
            comm.check()?;
        }
        for (comm, bias) in std::mem::take(&mut self.biases) {
            // SAFETY: the all-reduce has been launched, and the call owns its output and its stream.
            unsafe { bias.add(&self.comms[comm].launcher) }.await?;
        }
        let Some(gpu_resources) = &self.gpu_resources else { return Ok(()) };
        gpu_resources.download().await?;
        for comm in &self.comms {
            while comm.launcher.is_relaying() {
                task::pause().await;
            }
            comm.check()?;
        }
        gpu_resources.read_back(self.parts.iter_mut().flat_map(|part| part.task.buffers()));
        Ok(())
    }

    /// Tells the checker that the rank is waiting for this call again.
    pub(super) fn resume(&self, rank: usize, checker: &Checker) {
        checker.resume(rank, self.parts.iter().flat_map(|part| part.task.calls()));
    }

    /// Whether the core may still be using the buffers, although the call has failed.
    pub(super) fn may_use_buffers(&self) -> bool {
        self.comms.iter().any(|comm| comm.has_work())
    }

    /// Deregisters the buffers, as soon as no work is using them.
    pub(super) fn deregister(&mut self) {
        self.registrations.clear();
    }

    /// Checks the buffers once the work has ended, and returns the call's GPU resources for the caller to free.
    pub(super) fn check(mut self, checker: &Checker, succeeded: bool) -> Option<GpuResources> {
        if let Some(gpu_resources) = self.gpu_resources.as_ref().filter(|_| !succeeded) {
            gpu_resources.read_in_place(self.parts.iter_mut().flat_map(|part| part.task.buffers()));
        }
        self.parts.into_iter().for_each(|part| part.task.check(checker, succeeded));
        self.gpu_resources
    }

    fn position_of(&mut self, comm: &Rc<Comm>) -> usize {
        self.comms.iter().position(|known| Rc::ptr_eq(known, comm)).unwrap_or_else(|| {
            self.comms.push(comm.clone());
            self.comms.len() - 1
        })
    }
}
