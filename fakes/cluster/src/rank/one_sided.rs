//! Runs a one-sided step on one rank.

use std::sync::Arc;

use futures_lite::future::or;
use parking_lot::Mutex;
use ringlab_base::{Result, task};
use ringlab_engine::rma::{
    self, Atomic, Completion, Finding, Label, Op, Queue, SharedMemory, Target, Team, Update, WindowId,
};
use ringlab_engine::{OneSidedOptions, Operation, WindowMemory};
use ringlab_gpu::DeviceAddress;

use super::comm::Comm;
use super::device::GpuResources;
use super::{GaveUp, Rank};
use crate::check::{self, WindowTask};
use crate::{Access, Device, OneSided};

/// The steps are sound programs, so whatever the core reports of them is a false alarm.
#[derive(Default)]
struct FalseAlarms(Mutex<Vec<String>>);

impl rma::Monitor for FalseAlarms {
    fn describe(&self, _: Label) -> String {
        "in a step".to_owned()
    }

    fn report(&self, _: Finding, _: &[usize], text: &str) {
        self.0.lock().push(text.to_owned());
    }
}

/// A rank's part of the window.
enum Memory {
    Private(Vec<u64>),
    Shared(Arc<SharedMemory>),
    Gpu(GpuResources),
}

/// A step whose window has been registered.
struct Run<'a> {
    core: &'a ringlab_engine::OneSided,
    task: &'a WindowTask,
    window: WindowId,
    base: DeviceAddress,
    queue: Queue,
    team: Team,
}

impl Rank<'_> {
    pub(super) async fn one_sided(&self, comm: &Comm, step: &OneSided) -> Result<(), GaveUp> {
        let (checker, call) = (&self.world.checker, check::Call::named(step.access.name()));
        let match_id = checker.enter(&mut comm.model.borrow_mut(), call);
        let (task, alarms) = (WindowTask::new(step, match_id, &comm.model.borrow()), Arc::<FalseAlarms>::default());
        let work = async {
            let result = self.use_window(comm, step, &task, alarms.clone()).await;
            // As in `ringlab-comm`, the two communicators fail together.
            if let Err(error) = &result {
                comm.lock().await?.fail(error.clone());
            }
            result
        };
        self.call_core("a one-sided step", work).await?;
        alarms
            .0
            .lock()
            .iter()
            .for_each(|text| checker.wrong_data(self.process.rank(), format_args!("a false alarm: {text}")));
        checker.leave(self.process.rank(), match_id, call);
        Ok(())
    }

    async fn use_window(
        &self,
        comm: &Comm,
        step: &OneSided,
        task: &WindowTask,
        monitor: Arc<FalseAlarms>,
    ) -> Result<()> {
        let mut data = task.initial();
        let (mut memory, base) = self.allocate(comm, step, &data).await?;
        let (queue, shared) = match &mut memory {
            Memory::Gpu(gpu) if step.on_stream => (Queue::Stream(gpu.stream_handle(0)), None),
            Memory::Shared(shared) => (Queue::Host, Some(shared.clone())),
            _ => (Queue::Host, None),
        };
        let endpoint = rma::Options { signals: 1, checks: step.late.then(|| self.world.key.word(0)), monitor };
        let options = OneSidedOptions { endpoint: endpoint.clone(), holds_streams: step.late.then_some(true) };
        let core = comm.lock().await?.open_one_sided(options, Box::new(|_, _| {})).await?;
        let serve = async {
            loop {
                if core.serve().await.unwrap_or(false) {
                    task::moved().await;
                }
                task::pause().await;
            }
        };
        let work = async {
            let mut member = comm.lock().await?;
            member.register_signals(&core, &endpoint).await?;
            let part = WindowMemory { address: base, bytes: data.len(), shared, size_name: None };
            // SAFETY: the memory is dropped after `core` has been closed.
            let window = unsafe { member.register_window(&core, part) }.await?.id;
            let team = Team { key: 0, members: (0..member.ranks()).collect() };
            drop(member);
            let run = Run { core: &core, task, window, base, queue, team };
            run.access(step.access, &self.world.checker).await?;
            if step.access == Access::Put {
                // A barrier on the window would follow the put on its connection, and so hide a quiet that does nothing.
                comm.lock().await?.run(&[Operation::barrier()]).await?;
            }
            match &memory {
                Memory::Gpu(gpu) => {
                    gpu.download().await?;
                    gpu.read_back([&mut data[..]].into_iter());
                }
                // SAFETY: the window is as long as `data`.
                _ => unsafe { data.as_mut_ptr().copy_from(base.as_ptr(), data.len()) },
            }
            core.status()?;
            self.halt_if_stopped().await;
            task.check(&self.world.checker, &data);
            // The peers may still be reading this rank's part.
            run.call(run.barrier(), Queue::Host).await.map(drop)
        };
        let result = or(work, serve).await;
        if let Err(error) = &result {
            core.fail(error.clone()).await;
        }
        result.clone().and(core.close(result.is_err()).await)
    }

    async fn allocate(&self, comm: &Comm, step: &OneSided, data: &[u8]) -> Result<(Memory, DeviceAddress)> {
        let (scenario, seams) = (self.world.scenario, comm.launcher.seams());
        if scenario.device != Device::Host {
            // The GPU runtime must start first. Otherwise the core would mistake GPU memory for host memory.
            seams.gpu_runtime()?;
            let mut gpu = GpuResources::new(&self.os, self.process.rank() % scenario.machine.gpu_count())?;
            let base = DeviceAddress::of(gpu.upload(0, data)?);
            return gpu.download().await.map(|()| (Memory::Gpu(gpu), base));
        }
        let mut memory = match step.private {
            true => Memory::Private(vec![0; data.len().div_ceil(size_of::<u64>())]),
            false => Memory::Shared(Arc::new(SharedMemory::new(seams.context(), data.len())?)),
        };
        let base = match &mut memory {
            Memory::Private(words) => DeviceAddress::of(words.as_mut_ptr()),
            Memory::Shared(shared) => DeviceAddress(shared.addresses().start),
            Memory::Gpu(_) => unreachable!("that has returned"),
        };
        // SAFETY: the memory has just been made, with room for the data.
        unsafe { base.as_ptr::<u8>().copy_from(data.as_ptr(), data.len()) };
        Ok((memory, base))
    }
}

impl Run<'_> {
    /// Makes the step's calls, up to where this rank's window must be right.
    async fn access(&self, access: Access, checker: &check::Checker) -> Result<()> {
        let (task, peer, bytes) = (self.task, self.task.peer(), self.task.bytes);
        let at = |offset| Target { rank: peer, window: self.window, offset };
        let put =
            |completion| Op::Put { to: at(WindowTask::INBOX), from: self.base + task.source(), bytes, completion };
        let completion = if self.queue == Queue::Host { Completion::Deferred } else { Completion::Remote };
        let calls = match access {
            Access::Put if self.queue == Queue::Host => {
                vec![vec![put(completion)], vec![Op::Quiet { is_barrier: false }]]
            }
            Access::Put => vec![vec![put(completion)], self.barrier()],
            Access::Get => {
                let get = Op::Get { to: self.base + WindowTask::INBOX, from: at(task.source()), bytes, completion };
                vec![vec![get], vec![Op::Quiet { is_barrier: false }]]
            }
            // The fence changes nothing, unless transfers are late.
            Access::PutSignal => {
                let waits = task.initiators().map(|peer| Op::WaitSignal { peer, index: 0, count: 1 });
                vec![vec![put(Completion::Local), Op::Fence, Op::Signal { peer, index: 0 }], waits.collect()]
            }
            Access::Atomic => {
                for addend in task.addends() {
                    let atomic = Atomic { update: Update::Add(addend), is_wide: true, fetches: true };
                    let add = Op::Atomic { at: at(WindowTask::WORD), atomic, completion: Completion::Local };
                    task.note_fetch(checker, self.call(vec![add], Queue::Host).await?, addend);
                }
                vec![self.barrier()]
            }
        };
        for ops in calls {
            self.call(ops, self.queue).await?;
        }
        Ok(())
    }

    fn barrier(&self) -> Vec<Op> {
        vec![Op::Quiet { is_barrier: true }, Op::Sync { team: self.team.clone(), signature: "a barrier".to_owned() }]
    }

    async fn call(&self, mut ops: Vec<Op>, queue: Queue) -> Result<u64> {
        // SAFETY: every buffer lies in the window.
        let (done, fetched) = if queue == Queue::Host { unsafe { self.core.run_now(&ops) } } else { (0, 0) };
        task::moved().await;
        if done == ops.len() {
            return Ok(fetched);
        }
        let call = rma::Call { ops: ops.split_off(done), queue, label: Label::default(), has_other_sync: false };
        // SAFETY: as above, and the stream lives as long as the window's memory.
        match unsafe { self.core.submit(call) }.await? {
            Some(ticket) => self.core.wait(&ticket).await,
            None => Ok(0),
        }
    }
}
