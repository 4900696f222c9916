//! Streams, events, and the work that needs no kernel.

use ringlab_fake_gpu::{StreamId, Work};
use ringlab_gpu::DeviceAddress;
use ringlab_rocmwrap::hip::*;

use super::{Outcome, Serving, give, put, require};
use crate::FakeRocm;

/// A stream's handle is its number in the ledger, moved clear of the default streams' handles.
fn created(stream: Handle) -> Option<StreamId> {
    stream.checked_sub(DEFAULT_STREAM_LAST + 1).map(|serial| StreamId::Created(serial as u64))
}

impl FakeRocm {
    /// HIP's handle for a stream that was made on the fake GPU itself.
    pub fn stream_handle(stream: u64) -> Handle {
        stream as Handle + DEFAULT_STREAM_LAST + 1
    }

    /// Starts or ends the capture of a stream that was created, as an application that builds a graph would.
    ///
    /// # Panics
    /// If the process has no such stream.
    pub fn set_capturing(&self, stream: Handle, is_capturing: bool) {
        let set = created(stream).map(|stream| self.gpu().set_capturing(stream, is_capturing));
        assert_eq!(set, Some(Ok(())), "only a created stream can be captured");
    }
}

impl Serving<'_> {
    pub(super) fn stream(&self, stream: Handle) -> Outcome<StreamId> {
        created(stream).map_or_else(|| self.current().map(StreamId::Default), Ok)
    }

    fn enqueue(&self, stream: Handle, work: Work) -> Outcome {
        Ok(self.gpu().enqueue(self.stream(stream)?, work)?)
    }

    pub(super) unsafe fn hipStreamCreateWithFlags(&self, stream: *mut Handle, flags: c_uint) -> Outcome {
        require(flags <= STREAM_NON_BLOCKING, ERROR_INVALID_VALUE)?;
        let create = || Ok(FakeRocm::stream_handle(self.gpu().create_stream(self.current()?, flags == 0)));
        unsafe { give(stream, create) }
    }

    pub(super) fn hipStreamDestroy(&self, stream: Handle) -> Outcome {
        Ok(self.gpu().destroy_stream(self.stream(stream)?)?)
    }

    pub(super) fn hipStreamQuery(&self, stream: Handle) -> Outcome {
        require(self.gpu().is_idle(self.stream(stream)?)?, ERROR_NOT_READY)
    }

    pub(super) fn hipStreamSynchronize(&self, stream: Handle) -> Outcome {
        Ok(self.gpu().synchronize(self.stream(stream)?)?)
    }

    pub(super) unsafe fn hipStreamIsCapturing(&self, stream: Handle, status: *mut c_int) -> Outcome {
        let is_capturing = self.gpu().is_capturing(self.stream(stream)?)?;
        unsafe { put(status, if is_capturing { CAPTURE_STATUS_ACTIVE } else { CAPTURE_STATUS_NONE }) }
    }

    pub(super) fn hipStreamWaitEvent(&self, stream: Handle, event: Handle, flags: c_uint) -> Outcome {
        require(flags == 0, ERROR_INVALID_VALUE)?;
        Ok(self.gpu().wait_event(self.stream(stream)?, event as u64)?)
    }

    pub(super) unsafe fn hipEventCreateWithFlags(&self, event: *mut Handle, _: c_uint) -> Outcome {
        self.current()?;
        unsafe { give(event, || Ok(self.gpu().create_event() as Handle)) }
    }

    pub(super) fn hipEventDestroy(&self, event: Handle) -> Outcome {
        Ok(self.gpu().destroy_event(event as u64)?)
    }

    pub(super) fn hipEventRecord(&self, event: Handle, stream: Handle) -> Outcome {
        Ok(self.gpu().record(self.stream(stream)?, event as u64)?)
    }

    pub(super) fn hipEventQuery(&self, event: Handle) -> Outcome {
        require(self.gpu().has_happened(event as u64)?, ERROR_NOT_READY)
    }

    /// As in HIP, the addresses decide the direction, whatever `kind` says.
    pub(super) unsafe fn hipMemcpyAsync(
        &self,
        to: *mut c_void,
        from: *const c_void,
        bytes: usize,
        kind: c_int,
        stream: Handle,
    ) -> Outcome {
        require((0..=MEMCPY_DEFAULT).contains(&kind), ERROR_INVALID_VALUE)?;
        if bytes == 0 {
            return Ok(());
        }
        let (stream, corrupt) = (self.stream(stream)?, self.fake.process().must_corrupt(self.call));
        Ok(unsafe { self.gpu().copy(stream, DeviceAddress::of(to), DeviceAddress::of(from), bytes, corrupt) }?)
    }

    pub(super) fn hipMemsetAsync(&self, to: *mut c_void, byte: c_int, bytes: usize, stream: Handle) -> Outcome {
        if bytes == 0 {
            Ok(())
        } else {
            self.enqueue(stream, Work::Fill { to: DeviceAddress::of(to), byte: byte as u8, bytes })
        }
    }

    pub(super) fn hipStreamWaitValue64(
        &self,
        stream: Handle,
        word: *mut c_void,
        value: u64,
        flags: c_uint,
        mask: u64,
    ) -> Outcome {
        require(self.machine().software.hip.stream_memory_ops, ERROR_NOT_SUPPORTED)?;
        if (flags, mask) != (STREAM_WAIT_VALUE_GTE, u64::MAX) {
            return Err(self.unmodelled("a mask, or a comparison other than at-least"));
        }
        self.enqueue(stream, Work::WaitWord { word: DeviceAddress::of(word), value })
    }

    pub(super) fn hipStreamWriteValue64(&self, stream: Handle, word: *mut c_void, value: u64, _: c_uint) -> Outcome {
        require(self.machine().software.hip.stream_memory_ops, ERROR_NOT_SUPPORTED)?;
        self.enqueue(stream, Work::WriteWord { word: DeviceAddress::of(word), value })
    }
}
