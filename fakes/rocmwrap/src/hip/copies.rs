//! Copies and fills. As in HIP, the addresses decide the direction of a copy, whatever its name or its kind says.

use ringlab_fake_gpu::Work;
use ringlab_gpu::DeviceAddress;
use ringlab_rocmwrap::hip::*;

use super::errors::{ERROR_INVALID_DIRECTION, ERROR_INVALID_PITCH};
use super::{Failure, HipCall, Outcome, require};

const NULL_STREAM: Handle = 0;
/// `hipMemcpyDeviceToDeviceNoCU`.
const MEMCPY_WITHOUT_KERNEL: c_int = 1024;

/// Defines the copy functions that differ from `hipMemcpyAsync` only by the direction in their names.
macro_rules! directed {
    ($($name:ident),+) => {$(
        pub(crate) unsafe fn $name(
            &self,
            to: *mut c_void,
            from: *const c_void,
            bytes: usize,
            stream: Handle,
        ) -> Outcome {
            unsafe { self.hipMemcpyAsync(to, from, bytes, MEMCPY_DEFAULT, stream) }
        }
    )+};
}

/// Fills with elements of one type.
macro_rules! fills {
    ($($name:ident $type:ty),+) => {$(
        pub(crate) fn $name(&self, to: *mut c_void, value: $type, count: usize, stream: Handle) -> Outcome {
            self.fill(to, &value.to_ne_bytes(), count, stream)
        }
    )+};
}

/// Defines blocking functions, which run their asynchronous form on the default stream and wait for it.
macro_rules! blocking {
    ($($name:ident = $on_stream:ident($($argument:ident: $type:ty),+);)+) => {$(
        #[allow(unused_unsafe, clippy::too_many_arguments)]
        pub(crate) unsafe fn $name(&self, $($argument: $type),+) -> Outcome {
            unsafe { self.$on_stream($($argument,)+ NULL_STREAM) }?;
            self.hipStreamSynchronize(NULL_STREAM)
        }
    )+};
}

impl HipCall<'_> {
    /// How many of `bytes` to handle in one command. A range is split only where it crosses from one virtual memory
    /// mapping into the next.
    fn piece(&self, address: DeviceAddress, bytes: usize) -> usize {
        let mapping = |address| self.gpu().allocation_at(address).filter(|found| found.kind.is_virtual());
        let end = mapping(address).map(|found| found.start + found.bytes).filter(|&end| mapping(end).is_some());
        end.map_or(bytes, |end| bytes.min((end.0 - address.0) as usize))
    }

    fn fill(&self, to: *mut c_void, element: &[u8], count: usize, stream: Handle) -> Outcome {
        let mut left = count.checked_mul(element.len()).ok_or(Failure(ERROR_INVALID_VALUE))?;
        let (mut to, pattern) = (DeviceAddress::of(to), std::array::from_fn(|index| element[index % element.len()]));
        while left > 0 {
            let bytes = self.piece(to, left);
            self.enqueue(stream, Work::Fill { to, pattern, bytes })?;
            (to, left) = (to + bytes, left - bytes);
        }
        Ok(())
    }

    pub(crate) unsafe fn hipMemcpyAsync(
        &self,
        to: *mut c_void,
        from: *const c_void,
        mut left: usize,
        kind: c_int,
        stream: Handle,
    ) -> Outcome {
        require((0..=MEMCPY_DEFAULT).contains(&kind) || kind == MEMCPY_WITHOUT_KERNEL, ERROR_INVALID_DIRECTION)?;
        let (mut to, mut from) = (DeviceAddress::of(to), DeviceAddress::of(from));
        while left > 0 {
            let (stream, corrupt) = (self.stream(stream)?, self.fake.process().must_corrupt(self.call));
            let bytes = self.piece(to, self.piece(from, left));
            unsafe { self.gpu().copy(stream, to, from, bytes, corrupt) }?;
            (to, from, left) = (to + bytes, from + bytes, left - bytes);
        }
        Ok(())
    }

    pub(crate) unsafe fn hipMemcpyWithStream(
        &self,
        to: *mut c_void,
        from: *const c_void,
        bytes: usize,
        kind: c_int,
        stream: Handle,
    ) -> Outcome {
        unsafe { self.hipMemcpyAsync(to, from, bytes, kind, stream) }?;
        self.hipStreamSynchronize(stream)
    }

    directed!(hipMemcpyHtoDAsync, hipMemcpyDtoHAsync, hipMemcpyDtoDAsync);

    pub(crate) unsafe fn hipMemcpyPeerAsync(
        &self,
        to: *mut c_void,
        to_device: c_int,
        from: *const c_void,
        from_device: c_int,
        bytes: usize,
        stream: Handle,
    ) -> Outcome {
        self.physical(to_device).and(self.physical(from_device))?;
        unsafe { self.hipMemcpyAsync(to, from, bytes, MEMCPY_DEFAULT, stream) }
    }

    #[allow(clippy::too_many_arguments)]
    pub(crate) unsafe fn hipMemcpy2DAsync(
        &self,
        to: *mut c_void,
        to_pitch: usize,
        from: *const c_void,
        from_pitch: usize,
        width: usize,
        height: usize,
        kind: c_int,
        stream: Handle,
    ) -> Outcome {
        require(width <= to_pitch.min(from_pitch), ERROR_INVALID_PITCH)?;
        require(to_pitch.max(from_pitch).checked_mul(height).is_some(), ERROR_INVALID_VALUE)?;
        (0..height).take_while(|_| width > 0).try_for_each(|row| {
            let (to, from) = (to.wrapping_byte_add(row * to_pitch), from.wrapping_byte_add(row * from_pitch));
            unsafe { self.hipMemcpyAsync(to, from, width, kind, stream) }
        })
    }

    pub(crate) fn hipMemsetAsync(&self, to: *mut c_void, byte: c_int, bytes: usize, stream: Handle) -> Outcome {
        self.hipMemsetD8Async(to, byte as u8, bytes, stream)
    }

    fills!(hipMemsetD8Async u8, hipMemsetD16Async u16, hipMemsetD32Async c_int);

    blocking! {
        hipMemcpy = hipMemcpyAsync(to: *mut c_void, from: *const c_void, bytes: usize, kind: c_int);
        hipMemcpyHtoD = hipMemcpyHtoDAsync(to: *mut c_void, from: *const c_void, bytes: usize);
        hipMemcpyDtoH = hipMemcpyDtoHAsync(to: *mut c_void, from: *const c_void, bytes: usize);
        hipMemcpyDtoD = hipMemcpyDtoDAsync(to: *mut c_void, from: *const c_void, bytes: usize);
        hipMemcpyPeer = hipMemcpyPeerAsync(
            to: *mut c_void, to_device: c_int, from: *const c_void, from_device: c_int, bytes: usize
        );
        hipMemcpy2D = hipMemcpy2DAsync(
            to: *mut c_void, to_pitch: usize, from: *const c_void, from_pitch: usize,
            width: usize, height: usize, kind: c_int
        );
        hipMemset = hipMemsetAsync(to: *mut c_void, byte: c_int, bytes: usize);
        hipMemsetD8 = hipMemsetD8Async(to: *mut c_void, value: u8, count: usize);
        hipMemsetD16 = hipMemsetD16Async(to: *mut c_void, value: u16, count: usize);
        hipMemsetD32 = hipMemsetD32Async(to: *mut c_void, value: c_int, count: usize);
    }
}
