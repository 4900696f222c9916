//! Streams and events: putting work in order. The engine runs it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ringlab_fake_machine::Resource;
use ringlab_findings::{GpuEvent, Use};
use ringlab_gpu::DeviceAddress;

use crate::memory::is_device_address;
use crate::observer::tell;
use crate::state::{DriverResult, ProcessState};
use crate::work::{Command, Work, check};
use crate::{FakeGpu, Refusal};

/// How many commands a stream holds before its caller blocks. A real stream holds about 340 sequences of a wait, a
/// kernel and a write.
pub const QUEUE_DEPTH: usize = 1024;

/// A stream of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamId {
    /// The default stream of this GPU. It synchronises implicitly with the GPU's blocking streams.
    Default(usize),
    /// A stream from [`FakeGpu::create_stream`].
    Created(u64),
}

/// A point in a stream: the stream, and the number of commands that it has run by then.
pub(crate) type Position = (StreamId, u64);

#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) gpu: usize,
    pub(crate) commands: VecDeque<Command>,
    pub(crate) run_count: u64,
    /// When the first command ends, once it has started.
    pub(crate) due: Option<Duration>,
    pub(crate) is_blocking: bool,
    is_capturing: bool,
    /// The stream's ledger entry. A created stream without one has been destroyed.
    resource: Option<Resource>,
}

impl Queue {
    fn end(&self) -> u64 {
        self.run_count + self.commands.len() as u64
    }
}

impl ProcessState {
    pub(crate) fn has_reached(&self, (stream, count): Position) -> bool {
        self.queues.get(&stream).is_none_or(|queue| queue.run_count >= count)
    }

    /// The end of each busy stream that a stream's next work implicitly waits for.
    fn implied_by(&self, stream: StreamId) -> Vec<Position> {
        let Some(&Queue { gpu, is_blocking, .. }) = self.queues.get(&stream) else { return Vec::new() };
        let synchronizes_with = |id: StreamId, other: &Queue| match stream {
            StreamId::Default(_) => other.is_blocking && other.gpu == gpu,
            StreamId::Created(_) => is_blocking && id == StreamId::Default(gpu),
        };
        let busy =
            self.queues.iter().filter(|&(&id, other)| synchronizes_with(id, other) && !other.commands.is_empty());
        busy.map(|(&id, other)| (id, other.end())).collect()
    }
}

impl FakeGpu {
    /// Creates a stream. A blocking stream synchronises implicitly with the default stream.
    pub fn create_stream(&self, gpu: usize, is_blocking: bool) -> u64 {
        let resource = self.process.acquire("stream");
        let queue = Queue { gpu, is_blocking, resource: Some(resource), ..Queue::default() };
        self.state().queues.insert(StreamId::Created(resource.serial()), queue);
        resource.serial()
    }

    /// Destroys a stream. The work that is already enqueued still runs.
    pub fn destroy_stream(&self, stream: StreamId) -> DriverResult<()> {
        let state = &mut *self.state();
        let resource = self.queue(state, stream)?.resource.take().ok_or(Refusal::InvalidHandle)?;
        self.process.release(resource);
        let is_over = |id: &StreamId, queue: &Queue| {
            matches!(id, StreamId::Created(_)) && queue.resource.is_none() && queue.commands.is_empty()
        };
        state.queues.retain(|id, queue| !is_over(id, queue));
        Ok(())
    }

    /// The GPU that runs a stream.
    pub fn gpu_of(&self, stream: StreamId) -> DriverResult<usize> {
        Ok(self.queue(&mut self.state(), stream)?.gpu)
    }

    /// Starts or ends the capture of a stream. Graphs are not modelled, so the stream accepts no work during a capture.
    pub fn set_capturing(&self, stream: StreamId, is_capturing: bool) -> DriverResult<()> {
        self.queue(&mut self.state(), stream).map(|queue| queue.is_capturing = is_capturing)
    }

    /// Whether a stream is being captured.
    pub fn is_capturing(&self, stream: StreamId) -> DriverResult<bool> {
        Ok(self.queue(&mut self.state(), stream)?.is_capturing)
    }

    /// How much more work a stream takes before its caller blocks.
    pub fn room_in(&self, stream: StreamId) -> usize {
        QUEUE_DEPTH.saturating_sub(self.state().queues.get(&stream).map_or(0, |queue| queue.commands.len()))
    }

    /// Adds work to a stream, and blocks while the stream is full.
    pub fn enqueue(&self, stream: StreamId, work: Work) -> DriverResult<()> {
        let gpu = self.gpu_of(stream)?;
        let command = check(&self.state(), gpu, work);
        let command =
            command.map_err(|what| self.misuse(Refusal::InvalidValue, format_args!("gave a stream {what}")))?;
        self.tell_of_work(stream, work);
        self.push(stream, command)
    }

    /// Enqueues a call of `note` on a stream. `note` must be quick, and must not use the GPUs.
    pub fn note(&self, stream: StreamId, note: impl FnOnce() + Send + 'static) -> DriverResult<()> {
        self.push(stream, Command::Call(Box::new(note)))
    }

    /// Enqueues a call of `function`, which runs on its own thread while the stream waits. This needs an
    /// [`Engine`](crate::Engine).
    pub fn call_host(&self, stream: StreamId, function: impl FnOnce() + Send + 'static) -> DriverResult<()> {
        self.state().engine.as_ref().ok_or(Refusal::Unsupported)?;
        let has_returned = Arc::new(AtomicBool::new(false));
        let wait = Command::WaitFlag(has_returned.clone());
        let run = move || {
            function();
            has_returned.store(true, std::sync::atomic::Ordering::Release);
        };
        self.note(stream, || drop(std::thread::Builder::new().name("host-function".to_owned()).spawn(run)))?;
        self.tell_of(stream, GpuEvent::StreamDone);
        self.push(stream, wait)
    }

    /// Copies between memory of any kinds. If either side is pageable host memory, the call waits for the stream.
    ///
    /// # Safety
    /// An address that is in no known allocation must point to `bytes` valid bytes of host memory.
    pub unsafe fn copy(
        &self,
        stream: StreamId,
        to: DeviceAddress,
        from: DeviceAddress,
        bytes: usize,
        corrupt: bool,
    ) -> DriverResult<()> {
        let is_pageable = |address| !is_device_address(address) && self.allocation_at(address).is_none();
        if !is_pageable(to) && !is_pageable(from) {
            return self.enqueue(stream, Work::Copy { to, from, bytes, corrupt });
        }
        self.tell_of_access(stream, if is_pageable(to) { Use::HostRead } else { Use::CopyFrom }, from, bytes);
        self.tell_of_access(stream, Use::CopyTo, to, bytes);
        self.synchronize(stream)?;
        let side = |address| match is_pageable(address) {
            true if address == DeviceAddress::NULL => Err(Refusal::InvalidValue),
            true => Ok(address.as_ptr::<u8>()),
            false => self
                .state()
                .span(address, bytes)
                .map(|span| span.as_ptr())
                .map_err(|what| self.misuse(Refusal::InvalidValue, format_args!("gave a stream {what}"))),
        };
        let (to, from) = (side(to)?, side(from)?);
        // SAFETY: each side is a checked span, or host memory whose validity the caller guarantees.
        unsafe {
            to.copy_from(from, bytes);
            if corrupt {
                ringlab_fake_machine::Process::flip(std::slice::from_raw_parts_mut(to, bytes));
            }
        }
        Ok(())
    }

    /// Whether a stream has run all its work.
    pub fn is_idle(&self, stream: StreamId) -> DriverResult<bool> {
        self.advance();
        let mut state = self.state();
        let is_idle = self.usable_queue(&mut state, stream)?.commands.is_empty() && state.implied_by(stream).is_empty();
        drop(state);
        if is_idle {
            self.tell_of(stream, GpuEvent::StreamDone);
        }
        Ok(is_idle)
    }

    /// Blocks until a stream has run all that it holds now.
    pub fn synchronize(&self, stream: StreamId) -> DriverResult<()> {
        let end = self.wait_implicitly(&mut self.state(), stream)?.end();
        self.block_until("synchronising a stream", |state| state.has_reached((stream, end)))?;
        self.tell_of(stream, GpuEvent::StreamDone);
        self.usable_queue(&mut self.state(), stream).map(drop)
    }

    /// Blocks until every stream of a GPU has run all that it holds now. `purpose` is for the report of a deadlock.
    pub fn synchronize_gpu(&self, gpu: usize, purpose: impl std::fmt::Display) -> DriverResult<()> {
        let ends: Vec<Position> = self
            .state()
            .queues
            .iter()
            .filter(|(_, queue)| queue.gpu == gpu)
            .map(|(&id, queue)| (id, queue.end()))
            .collect();
        self.block_until(purpose, |state| ends.iter().all(|&end| state.has_reached(end)))?;
        tell(GpuEvent::GpuDone(gpu));
        Ok(())
    }

    /// Creates an event that has not been recorded yet.
    pub fn create_event(&self) -> u64 {
        let resource = self.process.acquire("GPU event");
        self.state().events.insert(resource.serial(), (None, resource));
        resource.serial()
    }

    /// Destroys an event. Streams that already wait for the event keep waiting.
    pub fn destroy_event(&self, event: u64) -> DriverResult<()> {
        let held = self.state().events.remove(&event);
        held.map(|(_, resource)| self.process.release(resource)).ok_or_else(|| self.no_such("an event"))
    }

    /// Records an event after all the work that is now in a stream.
    pub fn record(&self, stream: StreamId, event: u64) -> DriverResult<()> {
        self.tell_of(stream, |stream| GpuEvent::Record(stream, event));
        let state = &mut *self.state();
        let end = self.wait_implicitly(state, stream)?.end();
        state.events.get_mut(&event).map(|event| event.0 = Some((stream, end))).ok_or_else(|| self.no_such("an event"))
    }

    /// Whether the work before an event's latest recording has run.
    pub fn has_happened(&self, event: u64) -> DriverResult<bool> {
        self.advance();
        let Some(position) = self.position_of(event)? else { return Ok(true) };
        let state = self.state();
        let has_faulted = state.queues.get(&position.0).is_some_and(|queue| state.faulted.contains(&queue.gpu));
        let has_happened = state.has_reached(position);
        drop(state);
        if has_happened {
            tell(GpuEvent::EventDone(event));
        }
        if has_faulted { Err(Refusal::Faulted) } else { Ok(has_happened) }
    }

    /// Blocks until the work before an event's latest recording has run.
    pub fn synchronize_event(&self, event: u64) -> DriverResult<()> {
        if let Some(position) = self.position_of(event)? {
            self.block_until("synchronising an event", |state| state.has_reached(position))?;
        }
        self.has_happened(event).map(drop)
    }

    /// Makes a stream's later work wait for the work before the event's latest recording.
    pub fn wait_event(&self, stream: StreamId, event: u64) -> DriverResult<()> {
        self.tell_of(stream, |stream| GpuEvent::WaitEvent(stream, event));
        self.position_of(event)?.map_or(Ok(()), |position| self.push(stream, Command::WaitFor(position)))
    }

    /// Makes this process's work on a GPU fail, as a kernel's bad access does. Work that is still enqueued never runs.
    pub fn fault(&self, gpu: usize) {
        let state = &mut *self.state();
        state.faulted.insert(gpu);
        for queue in state.queues.values_mut().filter(|queue| queue.gpu == gpu) {
            queue.run_count = queue.end();
            queue.commands.clear();
        }
    }

    fn position_of(&self, event: u64) -> DriverResult<Option<Position>> {
        self.state().events.get(&event).map(|event| event.0).ok_or_else(|| self.no_such("an event"))
    }

    fn push(&self, stream: StreamId, command: Command) -> DriverResult<()> {
        let has_room =
            |state: &ProcessState| state.queues.get(&stream).is_none_or(|queue| queue.commands.len() < QUEUE_DEPTH);
        self.block_until("adding work to a full stream", has_room)?;
        let state = &mut *self.state();
        self.wait_implicitly(state, stream)?.commands.push_back(command);
        Ok(())
    }

    /// Has a stream wait for the streams that it synchronises with implicitly, and wakes the engine for its next work.
    fn wait_implicitly<'a>(&self, state: &'a mut ProcessState, stream: StreamId) -> DriverResult<&'a mut Queue> {
        self.usable_queue(state, stream)?;
        let waits = state.implied_by(stream);
        state.engine.iter().for_each(std::thread::Thread::unpark);
        let queue = self.queue(state, stream)?;
        queue.commands.extend(waits.into_iter().map(Command::WaitFor));
        Ok(queue)
    }

    fn queue<'a>(&self, state: &'a mut ProcessState, stream: StreamId) -> DriverResult<&'a mut Queue> {
        match stream {
            StreamId::Default(gpu) => {
                Ok(state.queues.entry(stream).or_insert_with(|| Queue { gpu, ..Queue::default() }))
            }
            StreamId::Created(_) => state
                .queues
                .get_mut(&stream)
                .filter(|queue| queue.resource.is_some())
                .ok_or_else(|| self.no_such("a stream")),
        }
    }

    fn usable_queue<'a>(&self, state: &'a mut ProcessState, stream: StreamId) -> DriverResult<&'a mut Queue> {
        let &mut Queue { gpu, is_capturing, .. } = self.queue(state, stream)?;
        if is_capturing {
            return Err(self.misuse(Refusal::Capturing, "used a stream that is being captured"));
        }
        if state.faulted.contains(&gpu) { Err(Refusal::Faulted) } else { self.queue(state, stream) }
    }

    fn no_such(&self, what: &str) -> Refusal {
        self.misuse(Refusal::InvalidHandle, format_args!("used {what} that it does not have"))
    }
}
