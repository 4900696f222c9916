//! Putting a call on a stream.
//!
//! A call's program copies the inputs that the host is to work on, runs the tasks that stay on the device, waits until
//! the host has done its part, and copies the host's results back. The host's part always includes the agreement.

mod lane;
mod order;
mod staging;

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

pub use lane::Task;
pub use order::{collective_steps, in_stream_order, stream_algorithm};
use ringlab_base::{Error, ErrorKind, Result, task};
use ringlab_reduce::{DataType, ReduceOp};

use self::lane::{ChunkStep, Lane, lanes};
pub(crate) use self::staging::Staging;
use crate::kernel::Reduction;
use crate::relay::Counter;
use crate::{
    DeviceAddress, DeviceMemory, Gpu, GpuRuntime, GraphWriter, Kernels, Mark, Mode, Placement, ProcessResources, Relay,
    Settings, Stream, Wake,
};

/// A stream's queue is bounded, and a caller that blocks in the driver can neither serve another rank nor be aborted.
/// So no more than about this many commands are ever ahead of the stream, from all communicators together.
pub const WINDOW_COMMANDS: u64 = 700;
/// How often the stream says how far it has come.
const MARK_COMMANDS: u64 = 100;

/// The calling thread's side of one communicator's GPU path. Dropping it is an abort.
pub struct StreamWriter {
    gpu: Gpu,
    settings: Settings,
    resources: Arc<ProcessResources>,
    calls: u64,
    /// The value of the last mark that has been enqueued.
    marked: u64,
    /// The resources are taken out only when the writer is dropped.
    owned: Option<Box<StreamResources>>,
}

/// The resources that streams may use until they have run all their work.
struct StreamResources {
    relay: Arc<Relay>,
    kernels: Option<Arc<Kernels>>,
    scratch: Option<DeviceMemory>,
    staging: Staging,
    graphs: Option<GraphWriter>,
    kept: Vec<Box<dyn Send>>,
}

impl StreamWriter {
    /// Loads and allocates up front everything that might later have to wait for a stream that is itself waiting.
    pub fn new(gpu: &Gpu, resources: &Arc<ProcessResources>, settings: Settings) -> Result<Self> {
        let kernels = (settings.mode == Mode::Stream).then(|| resources.kernels(gpu)).transpose()?;
        let relay = Relay::new(gpu, settings.mode)?;
        resources.watch(&relay);
        let (scratch, staging, graphs, kept) = Default::default();
        let owned = Some(Box::new(StreamResources { relay, kernels, scratch, staging, graphs, kept }));
        Ok(Self { gpu: gpu.clone(), settings, resources: resources.clone(), calls: 0, marked: 0, owned })
    }

    /// The relay, which the progress thread drives.
    pub fn relay(&self) -> &Arc<Relay> {
        &self.owned().relay
    }

    /// Holds `value` until the writer's other resources are freed, because freeing it may wait for the device.
    pub fn keep(&mut self, value: Box<dyn Send>) {
        self.owned_mut().kept.push(value);
    }

    /// Pinned memory for the next call's copies. Calls run one after another, so all of them use the same memory.
    pub fn staging(&mut self, bytes: usize) -> Result<DeviceAddress> {
        if let Some(address) = self.owned().staging.current(bytes) {
            return Ok(address);
        }
        if self.relay().is_drained() {
            let outgrown = std::mem::take(&mut self.owned_mut().staging);
            self.resources.dispose(Box::new(outgrown));
        }
        let gpu = self.gpu.clone();
        self.owned_mut().staging.grow(&gpu, bytes)
    }

    /// The writer of captured calls, if there has been one.
    pub fn graphs(&self) -> Option<&GraphWriter> {
        self.owned().graphs.as_ref()
    }

    /// The writer of captured calls, which is made if it is new.
    pub fn open_graphs(&mut self, wake: &Wake) -> Result<&mut GraphWriter> {
        if self.graphs().is_none() {
            self.replace_graphs(Some(GraphWriter::new(&self.gpu, wake.clone())?));
        }
        Ok(self.owned_mut().graphs.as_mut().expect("it has just been made"))
    }

    /// Gives this writer another's graphs, or none, and gives back its own. No replay may be under way.
    pub fn replace_graphs(&mut self, graphs: Option<GraphWriter>) -> Option<GraphWriter> {
        *self.relay().graphs.write() = graphs.as_ref().map(|it| (it.replays.clone(), it.order.clone()));
        // A halt that came just now has not found them.
        self.relay().check().err().into_iter().for_each(|error| self.relay().halt(error));
        std::mem::replace(&mut self.owned_mut().graphs, graphs)
    }

    /// Starts a call. `while_waiting` is called whenever the program has to wait, and says whether anything moved.
    ///
    /// # Safety
    /// The stream is one of this GPU's, and lives while the program does. Every range that is given to the program is
    /// memory that the GPU can use, until the stream has run the call.
    pub unsafe fn begin<'a>(
        &'a mut self,
        stream: usize,
        while_waiting: &'a mut dyn FnMut() -> Result<bool>,
    ) -> Program<'a> {
        let stream = Stream { device: self.gpu.index(), raw: stream };
        let others_ahead = self.resources.ahead_on(stream, self.relay());
        Program { writer: self, stream, others_ahead, while_waiting, has_begun: false, settles: Vec::new() }
    }

    fn owned(&self) -> &StreamResources {
        self.owned.as_ref().expect("the stream resources are dropped last")
    }

    fn owned_mut(&mut self) -> &mut StreamResources {
        self.owned.as_mut().expect("the stream resources are dropped last")
    }
}

impl Drop for StreamWriter {
    fn drop(&mut self) {
        self.relay().halt(Error::new(ErrorKind::InvalidUsage, "the communicator was aborted"));
        self.resources.dispose(Box::new(self.owned.take()));
    }
}

/// One call that is being enqueued. Each method fails once the relay has been halted.
pub struct Program<'a> {
    writer: &'a mut StreamWriter,
    stream: Stream,
    /// See [`ProcessResources::ahead_on`].
    others_ahead: Vec<(Arc<Relay>, u64)>,
    while_waiting: &'a mut dyn FnMut() -> Result<bool>,
    has_begun: bool,
    /// What the stream must wait for before the call may end.
    settles: Vec<Mark>,
}

#[allow(
    clippy::undocumented_unsafe_blocks,
    reason = "`begin` asks for the ranges, and the stream resources outlive the stream's work"
)]
impl Program<'_> {
    /// Copies between device and pinned memory.
    pub async fn copy(&mut self, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        self.make_room().await?;
        self.copy_now(to, from, bytes)
    }

    /// Holds the stream until the replays that have been launched have ended. Says whether there can be any.
    pub async fn follow_replays(&mut self) -> Result<bool> {
        let Some(event) = self.writer.graphs().map(|graphs| graphs.order.event()) else { return Ok(false) };
        self.make_room().await?;
        self.command(|runtime, stream| unsafe { runtime.wait_event(stream, event) }).map(|()| true)
    }

    /// Holds the replays that are launched from now on until the stream has run everything so far.
    pub fn hold_replays(&self) -> Result<()> {
        let event = self.writer.graphs().map(|graphs| graphs.order.event());
        event.map_or(Ok(()), |event| unsafe { self.writer.gpu.runtime().record(self.stream, event) })
    }

    /// Gives a value that [`Relay::reached`] attains when the stream has run everything so far.
    pub async fn mark(&mut self) -> Result<u64> {
        if self.writer.settings.mode == Mode::Stream {
            return self.mark_now();
        }
        while !self.relay().is_drained() {
            match unsafe { self.writer.gpu.runtime().is_idle(self.stream) }? {
                true => self.relay().reached.store(self.enqueued()),
                false => self.pause().await?,
            }
        }
        self.writer.marked = self.enqueued();
        Ok(self.writer.marked)
    }

    /// Runs tasks on the device: collectives in order, and transfers beside them. Their connections need not be made
    /// yet.
    ///
    /// A step that waits for a peer holds up everything behind it on the stream. So while such a wait could keep
    /// another lane's peer waiting, only steps that are ready are enqueued, and the caller waits instead.
    pub async fn run(&mut self, tasks: Vec<Task>) -> Result<()> {
        let slot_bytes = self.writer.settings.slot_bytes;
        if tasks.iter().any(Task::needs_scratch) && self.writer.owned().scratch.is_none() {
            self.writer.owned_mut().scratch = Some(self.writer.gpu.allocate(slot_bytes, Placement::Ordinary)?);
        }
        let mut lanes = lanes(tasks, slot_bytes);
        loop {
            lanes.retain_mut(|lane| !lane.is_done());
            if lanes.is_empty() {
                return Ok(());
            }
            let urgent = lanes.iter().filter(|lane| !lane.can_wait).count();
            let mut moved = false;
            for lane in &mut lanes {
                self.make_room().await?;
                let may_block = urgent == usize::from(!lane.can_wait);
                moved |= self.advance(lane, may_block)?;
            }
            if !moved {
                self.pause().await?;
            }
        }
    }

    /// Holds the stream until the host has done its part of this call, and of all before it.
    pub async fn await_host(&mut self) -> Result<()> {
        self.make_room().await?;
        std::mem::take(&mut self.settles).into_iter().try_for_each(|mark| self.wait(mark))?;
        self.writer.calls += 1;
        let calls = self.writer.calls;
        if let Counter::Word(word) = &self.relay().released {
            return self.wait(Mark { word: word.handle(), value: calls });
        }
        while self.relay().released.load() < calls {
            self.pause().await?;
        }
        self.relay().check()
    }

    /// Waits until the stream has run everything so far.
    pub async fn finish(&mut self) -> Result<()> {
        let mark = self.mark().await?;
        while self.relay().reached() < mark {
            self.pause().await?;
        }
        self.relay().check()
    }

    fn relay(&self) -> &Relay {
        self.writer.relay()
    }

    fn enqueued(&self) -> u64 {
        self.relay().enqueued.load(Relaxed)
    }

    /// How many commands of other communicators the stream has yet to run. A halted one's wait for nothing.
    fn commands_of_others(&self) -> u64 {
        let running = self.others_ahead.iter().filter(|(relay, _)| relay.check().is_ok());
        running.map(|(relay, end)| end.saturating_sub(relay.reached())).sum()
    }

    async fn pause(&mut self) -> Result<()> {
        if (self.while_waiting)()? {
            task::moved().await;
        }
        task::pause().await;
        self.relay().check()
    }

    async fn make_room(&mut self) -> Result<()> {
        self.relay().check()?;
        if !std::mem::replace(&mut self.has_begun, true)
            && let (Counter::Word(word), false) = (&self.relay().reached, self.relay().is_drained())
        {
            // The last call may be on another stream, and the two share the slots and the staging memory.
            self.wait(Mark { word: word.handle(), value: self.writer.marked })?;
        }
        if self.enqueued() >= self.writer.marked + MARK_COMMANDS {
            self.mark().await?;
        }
        while self.enqueued() + self.commands_of_others() >= self.relay().reached() + WINDOW_COMMANDS {
            self.pause().await?;
        }
        Ok(())
    }

    /// Plans a lane's next chunk step and enqueues it, as far as possible. Returns whether either happened.
    fn advance(&mut self, lane: &mut Lane, may_block: bool) -> Result<bool> {
        let scratch = self.writer.owned().scratch.as_ref().map(DeviceMemory::address).unwrap_or_default();
        let planned = lane.plan(self.writer.relay(), scratch)?.map(|next| next.accesses);
        planned
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|access| access.announce)
            .try_for_each(|mark| self.write(mark))?;
        let Some(ChunkStep { accesses, reduction, needs_kernel }) =
            lane.next.take_if(|next| may_block || next.is_ready())
        else {
            return Ok(planned.is_some());
        };
        let accesses = accesses.into_iter().flatten();
        accesses.clone().flat_map(|access| access.waits).flatten().try_for_each(|mark| self.wait(mark))?;
        if reduction.count > 0 {
            self.compute(reduction, needs_kernel)?;
        }
        for access in accesses {
            self.write(access.done)?;
            if let Some(settle) = access.settle {
                self.settles.retain(|earlier| earlier.word != settle.word);
                self.settles.push(settle);
            }
        }
        Ok(true)
    }

    fn compute(&mut self, mut reduction: Reduction, needs_kernel: bool) -> Result<()> {
        let Reduction { received, local, store, send, .. } = reduction;
        let bytes = reduction.count * reduction.datatype.size_bytes();
        if let (Some(from), 0) = (received.xor(local), reduction.arguments().flags) {
            if !needs_kernel {
                return [store, send].into_iter().flatten().try_for_each(|to| self.copy_now(to, from, bytes));
            }
            // Buffers that are only moved may have any alignment.
            reduction = Reduction { datatype: DataType::U8, op: ReduceOp::Sum, count: bytes, ..reduction };
        }
        let kernels = *self.writer.owned().kernels.as_ref().expect("only stream programs run tasks").handle();
        self.command(|runtime, stream| unsafe { runtime.reduce(stream, &kernels, &reduction) })
    }

    fn copy_now(&self, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        if to == from || bytes == 0 {
            return Ok(());
        }
        self.command(|runtime, stream| unsafe { runtime.copy(stream, to, from, bytes) })
    }

    fn mark_now(&mut self) -> Result<u64> {
        if let (Counter::Word(word), true) = (&self.relay().reached, self.enqueued() > self.writer.marked) {
            let value = self.enqueued() + 1;
            self.write(Mark { word: word.handle(), value })?;
            self.writer.marked = value;
        }
        Ok(self.writer.marked)
    }

    fn wait(&self, mark: Mark) -> Result<()> {
        self.command(|runtime, stream| unsafe { runtime.wait_word(stream, mark.word, mark.value) })
    }

    fn write(&self, mark: Mark) -> Result<()> {
        self.command(|runtime, stream| unsafe { runtime.write_word(stream, mark.word, mark.value) })
    }

    /// Enqueues a command. The command is counted first, so that the stream never looks finished while it holds work.
    fn command(&self, enqueue: impl FnOnce(&dyn GpuRuntime, Stream) -> Result<()>) -> Result<()> {
        self.writer.resources.count_command(self.relay());
        enqueue(self.writer.gpu.runtime(), self.stream)
    }
}

/// A call that ends early still tries to enqueue a mark, which shows when the stream has finished the call.
impl Drop for Program<'_> {
    fn drop(&mut self) {
        let _ = self.mark_now();
    }
}
