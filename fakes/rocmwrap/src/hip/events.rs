//! Events, and the time between them.

use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ringlab_rocmwrap::hip::*;

use super::{Failure, HipCall, Outcome, put, put_with, require};

/// The time at which the stream reached an event's latest recording. It is unset until then.
pub(crate) type Stamp = Arc<OnceLock<Instant>>;

impl HipCall<'_> {
    pub(crate) unsafe fn hipEventCreateWithFlags(&self, event: *mut Handle, flags: c_uint) -> Outcome {
        const INTERPROCESS: c_uint = 4;
        // These flags set the scope of a recording's memory fence.
        const FENCES: c_uint = 0xe000_0000;
        let is_timed_across_processes = flags & (INTERPROCESS | EVENT_DISABLE_TIMING) == INTERPROCESS;
        require(
            flags & !FENCES < 8 && (flags & FENCES).count_ones() <= 1 && !is_timed_across_processes,
            ERROR_INVALID_VALUE,
        )?;
        let gpu = self.current()?;
        let create = || {
            let event = self.gpu().create_event() as Handle;
            self.fake
                .state()
                .events
                .insert(event, Event { gpu, is_timed: flags & EVENT_DISABLE_TIMING == 0, stamp: None });
            Ok(event)
        };
        unsafe { put_with(event, create) }
    }

    pub(crate) unsafe fn hipEventCreate(&self, event: *mut Handle) -> Outcome {
        unsafe { self.hipEventCreateWithFlags(event, 0) }
    }

    pub(crate) fn hipEventDestroy(&self, event: Handle) -> Outcome {
        self.fake.state().events.remove(&event);
        Ok(self.gpu().destroy_event(event as u64)?)
    }

    pub(crate) fn hipEventRecord(&self, event: Handle, stream: Handle) -> Outcome {
        let stream = self.stream(stream)?;
        let (gpu, is_capturing) = (self.gpu().gpu_of(stream)?, self.gpu().capture_of(stream).is_some());
        let mut state = self.fake.state();
        require(is_capturing || state.events.get(&event).is_none_or(|event| event.gpu == gpu), ERROR_INVALID_HANDLE)?;
        let timed = state.events.get_mut(&event).filter(|event| event.is_timed && !is_capturing);
        let stamp = timed.map(|event| event.stamp.insert(Stamp::default()).clone());
        drop(state);
        if let Some(stamp) = stamp {
            self.gpu().note(stream, move || _ = stamp.set(Instant::now()))?;
        }
        Ok(self.gpu().record(stream, event as u64)?)
    }

    /// The only valid flag is `hipEventRecordExternal`, which matters in a capture.
    pub(crate) fn hipEventRecordWithFlags(&self, event: Handle, stream: Handle, flags: c_uint) -> Outcome {
        require(flags <= 1, ERROR_INVALID_VALUE)?;
        match self.stream(stream)? {
            own if flags == 1 && self.gpu().capture_of(own).is_some() => {
                Ok(self.gpu().capture_event(own, event as u64, true)?)
            }
            _ => self.hipEventRecord(event, stream),
        }
    }

    pub(crate) fn hipEventQuery(&self, event: Handle) -> Outcome {
        require(self.gpu().has_happened(event as u64)?, ERROR_NOT_READY)
    }

    pub(crate) fn hipEventSynchronize(&self, event: Handle) -> Outcome {
        Ok(self.gpu().synchronize_event(event as u64)?)
    }

    pub(crate) unsafe fn hipEventElapsedTime(&self, milliseconds: *mut f32, start: Handle, stop: Handle) -> Outcome {
        self.gpu().advance();
        let state = self.fake.state();
        let recorded =
            |event| state.events.get(&event).and_then(|event: &Event| Some((event.gpu, event.stamp.clone()?)));
        let both = recorded(start).zip(recorded(stop)).filter(|(start, stop)| start.0 == stop.0);
        let ((_, start), (_, stop)) = both.ok_or(Failure(ERROR_INVALID_HANDLE))?;
        let (&start, &stop) = start.get().zip(stop.get()).ok_or(Failure(ERROR_NOT_READY))?;
        unsafe { put(milliseconds, ((stop - start).as_secs_f32() - (start - stop).as_secs_f32()) * 1000.0) }
    }
}

/// What HIP knows of an event, beside the fake GPU.
pub(crate) struct Event {
    pub(super) gpu: usize,
    is_timed: bool,
    stamp: Option<Stamp>,
}
