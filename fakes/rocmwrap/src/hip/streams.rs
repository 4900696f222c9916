//! Streams, the words that they wait on and write, and the host's functions that they call.

use ringlab_fake_gpu::{Comparison, StreamId, Work};
use ringlab_gpu::DeviceAddress;
use ringlab_rocmwrap::hip::*;

use super::{Failure, HipCall, Outcome, put, put_with, require};
use crate::FakeRocm;

/// The least and the greatest stream priority. Priorities do not affect the order of work in the fake.
const PRIORITIES: (c_int, c_int) = (1, -1);

/// A stream's handle is its number in the ledger, moved clear of the default streams' handles.
fn created(stream: Handle) -> Option<StreamId> {
    stream.checked_sub(DEFAULT_STREAM_LAST + 1).map(|serial| StreamId::Created(serial as u64))
}

impl FakeRocm {
    /// HIP's handle for a stream that was made on the fake GPU itself.
    pub fn stream_handle(stream: u64) -> Handle {
        stream as Handle + DEFAULT_STREAM_LAST + 1
    }

    /// The stream that a handle stands for on a device.
    pub fn stream_on(&self, device: usize, stream: Handle) -> Option<StreamId> {
        created(stream).or_else(|| self.visible_gpus().get(device).copied().map(StreamId::Default))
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

impl HipCall<'_> {
    pub(super) fn stream(&self, stream: Handle) -> Outcome<StreamId> {
        created(stream).map_or_else(|| self.current().map(StreamId::Default), Ok)
    }

    pub(super) fn enqueue(&self, stream: Handle, work: Work) -> Outcome {
        Ok(self.gpu().enqueue(self.stream(stream)?, work)?)
    }

    /// The flags and the priority of a stream.
    fn settings(&self, stream: Handle) -> Outcome<(c_uint, c_int)> {
        self.gpu().gpu_of(self.stream(stream)?)?;
        Ok(self.fake.state().streams.get(&stream).copied().unwrap_or_default())
    }

    pub(crate) unsafe fn hipStreamCreateWithPriority(
        &self,
        stream: *mut Handle,
        flags: c_uint,
        priority: c_int,
    ) -> Outcome {
        require(flags <= STREAM_NON_BLOCKING, ERROR_INVALID_VALUE)?;
        let create = || {
            let stream = FakeRocm::stream_handle(self.gpu().create_stream(self.current()?, flags == 0));
            self.fake.state().streams.insert(stream, (flags, priority.clamp(PRIORITIES.1, PRIORITIES.0)));
            Ok(stream)
        };
        unsafe { put_with(stream, create) }
    }

    pub(crate) unsafe fn hipStreamCreateWithFlags(&self, stream: *mut Handle, flags: c_uint) -> Outcome {
        unsafe { self.hipStreamCreateWithPriority(stream, flags, 0) }
    }

    pub(crate) unsafe fn hipStreamCreate(&self, stream: *mut Handle) -> Outcome {
        unsafe { self.hipStreamCreateWithFlags(stream, 0) }
    }

    pub(crate) fn hipStreamDestroy(&self, stream: Handle) -> Outcome {
        self.fake.state().streams.remove(&stream);
        Ok(self.gpu().destroy_stream(self.stream(stream)?)?)
    }

    pub(crate) unsafe fn hipDeviceGetStreamPriorityRange(&self, least: *mut c_int, greatest: *mut c_int) -> Outcome {
        // Either output pointer may be null.
        let _ = unsafe { (put(least, PRIORITIES.0), put(greatest, PRIORITIES.1)) };
        Ok(())
    }

    pub(crate) unsafe fn hipStreamGetFlags(&self, stream: Handle, flags: *mut c_uint) -> Outcome {
        unsafe { put(flags, self.settings(stream)?.0) }
    }

    pub(crate) unsafe fn hipStreamGetPriority(&self, stream: Handle, priority: *mut c_int) -> Outcome {
        unsafe { put(priority, self.settings(stream)?.1) }
    }

    pub(crate) unsafe fn hipStreamGetDevice(&self, stream: Handle, device: *mut c_int) -> Outcome {
        unsafe { put(device, self.ordinal(self.gpu().gpu_of(self.stream(stream)?)?).unwrap_or_default()) }
    }

    pub(crate) fn hipStreamQuery(&self, stream: Handle) -> Outcome {
        require(self.gpu().is_idle(self.stream(stream)?)?, ERROR_NOT_READY)
    }

    pub(crate) fn hipStreamSynchronize(&self, stream: Handle) -> Outcome {
        Ok(self.gpu().synchronize(self.stream(stream)?)?)
    }

    pub(crate) unsafe fn hipStreamIsCapturing(&self, stream: Handle, status: *mut c_int) -> Outcome {
        if stream == 0 {
            let streams = self.fake.state().streams.clone();
            let mut blocking =
                streams.iter().filter(|(_, (flags, _))| *flags == 0).filter_map(|(&own, _)| created(own));
            require(!blocking.any(|own| self.gpu().is_capturing(own) == Ok(true)), ERROR_STREAM_CAPTURE_IMPLICIT)?;
        }
        let is_capturing = self.gpu().is_capturing(self.stream(stream)?)?;
        unsafe { put(status, if is_capturing { CAPTURE_STATUS_ACTIVE } else { CAPTURE_STATUS_NONE }) }
    }

    pub(crate) fn hipStreamWaitEvent(&self, stream: Handle, event: Handle, flags: c_uint) -> Outcome {
        require(flags == 0, ERROR_INVALID_VALUE)?;
        Ok(self.gpu().wait_event(self.stream(stream)?, event as u64)?)
    }

    pub(crate) unsafe fn hipStreamGetCaptureInfo(&self, stream: Handle, status: *mut c_int, _: *mut u64) -> Outcome {
        unsafe { self.hipStreamIsCapturing(stream, status) }
    }

    fn wait_value(
        &self,
        stream: Handle,
        word: *mut c_void,
        bytes: usize,
        flags: c_uint,
        [value, mask]: [u64; 2],
    ) -> Outcome {
        require(self.machine().software.hip.stream_memory_ops, ERROR_NOT_SUPPORTED)?;
        let comparisons = [Comparison::AtLeast, Comparison::Equal, Comparison::And, Comparison::Nor];
        let &comparison = comparisons.get(flags as usize).ok_or(Failure(ERROR_INVALID_VALUE))?;
        let word = DeviceAddress::of(word);
        match (comparison, mask) {
            (Comparison::AtLeast, u64::MAX) => self.enqueue(stream, Work::WaitWord { word, value }),
            _ => self.enqueue(stream, Work::WaitBits { word, bytes, mask, comparison, value }),
        }
    }

    pub(crate) fn hipStreamWaitValue64(
        &self,
        stream: Handle,
        word: *mut c_void,
        value: u64,
        flags: c_uint,
        mask: u64,
    ) -> Outcome {
        self.wait_value(stream, word, size_of::<u64>(), flags, [value, mask])
    }

    pub(crate) fn hipStreamWaitValue32(
        &self,
        stream: Handle,
        word: *mut c_void,
        value: u32,
        flags: c_uint,
        mask: u32,
    ) -> Outcome {
        self.wait_value(stream, word, size_of::<u32>(), flags, [value.into(), mask.into()])
    }

    pub(crate) fn hipStreamWriteValue64(&self, stream: Handle, word: *mut c_void, value: u64, _: c_uint) -> Outcome {
        require(self.machine().software.hip.stream_memory_ops, ERROR_NOT_SUPPORTED)?;
        self.enqueue(stream, Work::WriteWord { word: DeviceAddress::of(word), value })
    }

    pub(crate) fn hipStreamWriteValue32(&self, stream: Handle, word: *mut c_void, value: u32, _: c_uint) -> Outcome {
        require(self.machine().software.hip.stream_memory_ops, ERROR_NOT_SUPPORTED)?;
        self.hipMemsetD32Async(word, value.cast_signed(), 1, stream)
    }

    pub(crate) unsafe fn hipLaunchHostFunc(
        &self,
        stream: Handle,
        function: Option<unsafe extern "C" fn(*mut c_void)>,
        data: *mut c_void,
    ) -> Outcome {
        let (function, data) = (function.ok_or(Failure(ERROR_INVALID_VALUE))?, data as usize);
        Ok(self.gpu().call_host(self.stream(stream)?, move || unsafe { function(data as *mut c_void) })?)
    }

    pub(crate) unsafe fn hipStreamAddCallback(
        &self,
        stream: Handle,
        function: Option<unsafe extern "C" fn(Handle, Status, *mut c_void)>,
        data: *mut c_void,
        flags: c_uint,
    ) -> Outcome {
        let (function, data) = (function.filter(|_| flags == 0).ok_or(Failure(ERROR_INVALID_VALUE))?, data as usize);
        let call = move || unsafe { function(stream, SUCCESS, data as *mut c_void) };
        Ok(self.gpu().call_host(self.stream(stream)?, call)?)
    }
}
