//! Putting calls in the order of a program's streams.
//!
//! The stream writes one word when it has reached a call, and then waits on another until the endpoint has run the call.
//! Where streams are not to wait on words, an event marks the place and the caller waits instead.

use std::sync::Arc;

use ringlab_base::{Error, ErrorKind, Result};
use ringlab_gpu::{DeviceAddress, Event, Gpu, Stream, Word};

/// A caller that blocks in the driver, on a full stream, could not be aborted.
const CALLS_AHEAD_MAX: u64 = 100;

struct Words {
    reached: Word,
    released: Word,
}

/// The words of one stream. Another stream takes them over once every call has been released.
struct Gate {
    stream: usize,
    words: Arc<Words>,
    calls: u64,
}

impl Gate {
    fn calls_ahead(&self) -> u64 {
        self.calls - self.words.released.load()
    }
}

/// The calling thread's side of an endpoint. It is apart from the endpoint, which must go on while the runtime blocks.
pub struct Streams {
    gpu: Gpu,
    holds_streams: bool,
    gates: Vec<Gate>,
}

/// A call's place in its stream. Dropping it lets the stream go on.
pub struct Turn(Mark);

enum Mark {
    Words(Arc<Words>, u64),
    Event(Event),
}

impl Streams {
    /// Unless it `holds_streams`, the caller must wait for each call.
    pub fn new(gpu: &Gpu, holds_streams: bool) -> Self {
        Self { gpu: gpu.clone(), holds_streams, gates: Vec::new() }
    }

    /// Has the callers of later calls wait for them.
    pub fn stop_holding(&mut self) {
        self.holds_streams = false;
    }

    /// Whether a stream takes another call now. One that is being captured is refused.
    ///
    /// # Safety
    /// It is a stream of the GPU.
    pub unsafe fn has_room(&self, stream: usize) -> Result<bool> {
        // SAFETY: the caller vouches for the stream.
        if unsafe { self.gpu.runtime().is_capturing(self.stream(stream)) }? {
            let cause = "the stream is being captured, and a one-sided call cannot be replayed from a graph";
            return Err(Error::new(ErrorKind::InvalidUsage, cause));
        }
        Ok(self.gates.iter().all(|gate| gate.stream != stream || gate.calls_ahead() < CALLS_AHEAD_MAX))
    }

    /// Has a stream copy between ranges of GPU memory.
    ///
    /// # Safety
    /// It is a stream of the GPU. The ranges do not overlap, and stay valid until the stream has come there.
    pub unsafe fn copy(&self, stream: usize, to: DeviceAddress, from: DeviceAddress, bytes: usize) -> Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.gpu.runtime().copy(self.stream(stream), to, from, bytes) }
    }

    /// Marks the end of a stream's work. After an error the endpoint must be failed.
    ///
    /// # Safety
    /// It is a stream of the GPU.
    pub unsafe fn turn(&mut self, raw: usize) -> Result<Turn> {
        let (gpu, stream) = (self.gpu.clone(), self.stream(raw));
        if !self.holds_streams {
            let event = gpu.create_event()?;
            // SAFETY: the caller vouches for the stream.
            return unsafe { gpu.runtime().record(stream, event.handle()) }.map(|()| Turn(Mark::Event(event)));
        }
        let own = self.gates.iter().position(|gate| gate.stream == raw);
        let gate = match own.or_else(|| self.gates.iter().position(|gate| gate.calls_ahead() == 0)) {
            Some(index) => &mut self.gates[index],
            None => {
                let words = Arc::new(Words { reached: gpu.allocate_word()?, released: gpu.allocate_word()? });
                self.gates.push_mut(Gate { stream: raw, words, calls: 0 })
            }
        };
        // SAFETY: the caller vouches for the stream, and freeing the words waits for it.
        unsafe {
            gpu.runtime().write_word(stream, gate.words.reached.handle(), gate.calls + 1)?;
            gpu.runtime().wait_word(stream, gate.words.released.handle(), gate.calls + 1)?;
        }
        (gate.stream, gate.calls) = (raw, gate.calls + 1);
        Ok(Turn(Mark::Words(gate.words.clone(), gate.calls)))
    }

    fn stream(&self, raw: usize) -> Stream {
        Stream { device: self.gpu.index(), raw }
    }
}

impl Turn {
    /// Whether the stream waits for the call, so that the caller need not.
    pub fn holds_stream(&self) -> bool {
        matches!(self.0, Mark::Words(..))
    }

    pub(crate) fn has_come(&self) -> Result<bool> {
        match &self.0 {
            Mark::Words(words, number) => Ok(words.reached.load() >= *number),
            Mark::Event(event) => event.has_happened(),
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if let Mark::Words(words, number) = &self.0 {
            words.released.store(words.released.load().max(*number));
        }
    }
}
