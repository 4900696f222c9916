//! Streams and events: putting work in order. The engine runs it.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use ringlab_fake_machine::Resource;
use ringlab_gpu::DeviceAddress;

use crate::memory::is_device_address;
use crate::work::{Command, Work, check};
use crate::world::{Answer, Space};
use crate::{FakeGpu, Refusal};

/// How much work a stream holds before its caller blocks. A real one takes about 340 times a wait, a kernel and a write.
pub const QUEUE_DEPTH: usize = 1024;

/// A stream of one process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum StreamId {
    /// The default stream of this GPU. It takes turns with the GPU's blocking streams.
    Default(usize),
    /// One from [`FakeGpu::create_stream`].
    Created(u64),
}

/// The point at which a stream has run so much work.
pub(crate) type Position = (StreamId, u64);

#[derive(Default)]
pub(crate) struct Queue {
    pub(crate) gpu: usize,
    pub(crate) commands: VecDeque<Command>,
    pub(crate) run_count: u64,
    /// When the first command ends, once it has started.
    pub(crate) due: Option<Duration>,
    is_blocking: bool,
    is_capturing: bool,
    /// A created stream that has none has been destroyed.
    resource: Option<Resource>,
}

impl Queue {
    fn end(&self) -> u64 {
        self.run_count + self.commands.len() as u64
    }
}

impl Space {
    pub(crate) fn has_reached(&self, (stream, count): Position) -> bool {
        self.queues.get(&stream).is_none_or(|queue| queue.run_count >= count)
    }
}

impl FakeGpu {
    /// A new stream. A blocking one takes turns with the default stream.
    pub fn create_stream(&self, gpu: usize, is_blocking: bool) -> u64 {
        let resource = self.process.acquire("stream");
        let queue = Queue { gpu, is_blocking, resource: Some(resource), ..Queue::default() };
        self.space().queues.insert(StreamId::Created(resource.serial()), queue);
        resource.serial()
    }

    /// Takes a stream back. The work that it holds still runs.
    pub fn destroy_stream(&self, stream: StreamId) -> Answer<()> {
        let space = &mut *self.space();
        let resource = self.queue(space, stream)?.resource.take().ok_or(Refusal::InvalidHandle)?;
        self.process.release(resource);
        let is_over = |id: &StreamId, queue: &Queue| {
            matches!(id, StreamId::Created(_)) && queue.resource.is_none() && queue.commands.is_empty()
        };
        space.queues.retain(|id, queue| !is_over(id, queue));
        Ok(())
    }

    /// The GPU that runs a stream.
    pub fn gpu_of(&self, stream: StreamId) -> Answer<usize> {
        Ok(self.queue(&mut self.space(), stream)?.gpu)
    }

    /// Starts or ends the capture of a stream. Graphs are not modelled, so it takes no work meanwhile.
    pub fn set_capturing(&self, stream: StreamId, is_capturing: bool) -> Answer<()> {
        self.queue(&mut self.space(), stream).map(|queue| queue.is_capturing = is_capturing)
    }

    /// Whether a stream is being captured.
    pub fn is_capturing(&self, stream: StreamId) -> Answer<bool> {
        Ok(self.queue(&mut self.space(), stream)?.is_capturing)
    }

    /// How much more work a stream takes before its caller blocks.
    pub fn room_in(&self, stream: StreamId) -> usize {
        QUEUE_DEPTH.saturating_sub(self.space().queues.get(&stream).map_or(0, |queue| queue.commands.len()))
    }

    /// Adds work to a stream, and blocks while that is full.
    pub fn enqueue(&self, stream: StreamId, work: Work) -> Answer<()> {
        let gpu = self.gpu_of(stream)?;
        let command = check(&self.space(), gpu, work);
        self.push(
            stream,
            command.map_err(|what| self.misuse(Refusal::InvalidValue, format_args!("gave a stream {what}")))?,
        )
    }

    /// Has a stream call `note` in its turn. It must be quick, and must not use the GPUs.
    pub fn note(&self, stream: StreamId, note: impl FnOnce() + Send + 'static) -> Answer<()> {
        self.push(stream, Command::Call(Box::new(note)))
    }

    /// Has a stream run `function` in its turn, on a thread of its own, and wait for it. It needs an engine.
    pub fn call_host(&self, stream: StreamId, function: impl FnOnce() + Send + 'static) -> Answer<()> {
        self.space().engine.as_ref().ok_or(Refusal::Unsupported)?;
        let has_returned = Arc::new(AtomicBool::new(false));
        let wait = Command::WaitFlag(has_returned.clone());
        let run = move || {
            function();
            has_returned.store(true, std::sync::atomic::Ordering::Release);
        };
        self.note(stream, || drop(std::thread::spawn(run)))?;
        self.push(stream, wait)
    }

    /// Copies between memory of any kinds. Where one side is ordinary host memory, that waits for the stream.
    ///
    /// # Safety
    /// An address that the driver does not know is that of `bytes` bytes of the host's.
    pub unsafe fn copy(
        &self,
        stream: StreamId,
        to: DeviceAddress,
        from: DeviceAddress,
        bytes: usize,
        corrupt: bool,
    ) -> Answer<()> {
        let is_pageable = |address| !is_device_address(address) && self.allocation_at(address).is_none();
        if !is_pageable(to) && !is_pageable(from) {
            return self.enqueue(stream, Work::Copy { to, from, bytes, corrupt });
        }
        self.synchronize(stream)?;
        let side = |address| match is_pageable(address) {
            true if address == DeviceAddress::NULL => Err(Refusal::InvalidValue),
            true => Ok(address.as_ptr::<u8>()),
            false => self
                .space()
                .span(address, bytes)
                .map(|span| span.as_ptr())
                .map_err(|what| self.misuse(Refusal::InvalidValue, format_args!("gave a stream {what}"))),
        };
        let (to, from) = (side(to)?, side(from)?);
        // SAFETY: each side is a checked span, or the caller's.
        unsafe {
            to.copy_from(from, bytes);
            if corrupt {
                ringlab_fake_machine::Process::flip(std::slice::from_raw_parts_mut(to, bytes));
            }
        }
        Ok(())
    }

    /// Whether a stream has run all its work.
    pub fn is_idle(&self, stream: StreamId) -> Answer<bool> {
        self.advance();
        let space = &mut *self.space();
        let queue = self.usable_queue(space, stream)?;
        Ok(queue.commands.is_empty())
    }

    /// Blocks until a stream has run all that it holds now.
    pub fn synchronize(&self, stream: StreamId) -> Answer<()> {
        let end = self.usable_queue(&mut self.space(), stream)?.end();
        self.block_until("synchronising a stream", |space| space.has_reached((stream, end)))?;
        self.usable_queue(&mut self.space(), stream).map(drop)
    }

    /// Blocks until every stream of a GPU has run all that it holds now. `purpose` is for the report of a deadlock.
    pub fn synchronize_gpu(&self, gpu: usize, purpose: impl std::fmt::Display) -> Answer<()> {
        let ends: Vec<Position> = self
            .space()
            .queues
            .iter()
            .filter(|(_, queue)| queue.gpu == gpu)
            .map(|(&id, queue)| (id, queue.end()))
            .collect();
        self.block_until(purpose, |space| ends.iter().all(|&end| space.has_reached(end)))
    }

    /// An event that stands for no work yet.
    pub fn create_event(&self) -> u64 {
        let resource = self.process.acquire("GPU event");
        self.space().events.insert(resource.serial(), (None, resource));
        resource.serial()
    }

    /// Takes an event back. Streams that wait for it still do.
    pub fn destroy_event(&self, event: u64) -> Answer<()> {
        let held = self.space().events.remove(&event);
        held.map(|(_, resource)| self.process.release(resource)).ok_or_else(|| self.no_such("an event"))
    }

    /// Makes an event stand for all that a stream holds now.
    pub fn record(&self, stream: StreamId, event: u64) -> Answer<()> {
        let space = &mut *self.space();
        let end = self.usable_queue(space, stream)?.end();
        space.events.get_mut(&event).map(|event| event.0 = Some((stream, end))).ok_or_else(|| self.no_such("an event"))
    }

    /// Whether the work that an event stands for has run.
    pub fn has_happened(&self, event: u64) -> Answer<bool> {
        self.advance();
        let Some(position) = self.position_of(event)? else { return Ok(true) };
        let space = self.space();
        let has_faulted = space.queues.get(&position.0).is_some_and(|queue| space.faulted.contains(&queue.gpu));
        if has_faulted { Err(Refusal::Faulted) } else { Ok(space.has_reached(position)) }
    }

    /// Blocks until the work that an event stands for has run.
    pub fn synchronize_event(&self, event: u64) -> Answer<()> {
        if let Some(position) = self.position_of(event)? {
            self.block_until("synchronising an event", |space| space.has_reached(position))?;
        }
        self.has_happened(event).map(drop)
    }

    /// Holds a stream's later work until the work that an event stands for now has run.
    pub fn wait_event(&self, stream: StreamId, event: u64) -> Answer<()> {
        self.position_of(event)?.map_or(Ok(()), |position| self.push(stream, Command::WaitFor(position)))
    }

    /// Makes this process's work on a GPU fail, as a kernel's bad access does. What its streams hold never runs.
    pub fn fault(&self, gpu: usize) {
        let space = &mut *self.space();
        space.faulted.insert(gpu);
        for queue in space.queues.values_mut().filter(|queue| queue.gpu == gpu) {
            queue.run_count = queue.end();
            queue.commands.clear();
        }
    }

    fn position_of(&self, event: u64) -> Answer<Option<Position>> {
        self.space().events.get(&event).map(|event| event.0).ok_or_else(|| self.no_such("an event"))
    }

    fn push(&self, stream: StreamId, command: Command) -> Answer<()> {
        let has_room = |space: &Space| space.queues.get(&stream).is_none_or(|queue| queue.commands.len() < QUEUE_DEPTH);
        self.block_until("adding work to a full stream", has_room)?;
        let space = &mut *self.space();
        let &mut Queue { gpu, is_blocking, .. } = self.usable_queue(space, stream)?;
        let takes_turns = |id: StreamId, other: &Queue| match stream {
            StreamId::Default(_) => other.is_blocking && other.gpu == gpu,
            StreamId::Created(_) => is_blocking && id == StreamId::Default(gpu),
        };
        let busy = space.queues.iter().filter(|&(&id, other)| takes_turns(id, other) && !other.commands.is_empty());
        let turns: Vec<Command> = busy.map(|(&id, other)| Command::WaitFor((id, other.end()))).collect();
        self.queue(space, stream)?.commands.extend(turns.into_iter().chain([command]));
        space.engine.iter().for_each(std::thread::Thread::unpark);
        Ok(())
    }

    fn queue<'a>(&self, space: &'a mut Space, stream: StreamId) -> Answer<&'a mut Queue> {
        match stream {
            StreamId::Default(gpu) => {
                Ok(space.queues.entry(stream).or_insert_with(|| Queue { gpu, ..Queue::default() }))
            }
            StreamId::Created(_) => space
                .queues
                .get_mut(&stream)
                .filter(|queue| queue.resource.is_some())
                .ok_or_else(|| self.no_such("a stream")),
        }
    }

    fn usable_queue<'a>(&self, space: &'a mut Space, stream: StreamId) -> Answer<&'a mut Queue> {
        let &mut Queue { gpu, is_capturing, .. } = self.queue(space, stream)?;
        if is_capturing {
            return Err(self.misuse(Refusal::Capturing, "used a stream that is being captured"));
        }
        if space.faulted.contains(&gpu) { Err(Refusal::Faulted) } else { self.queue(space, stream) }
    }

    fn no_such(&self, what: &str) -> Refusal {
        self.misuse(Refusal::InvalidHandle, format_args!("used {what} that it does not have"))
    }
}
