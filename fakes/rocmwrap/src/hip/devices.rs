//! Versions, devices and their peers.

use std::ffi::CStr;

use ringlab_base::pci::PciAddress;
use ringlab_fake_machine::description::LinkKind;
use ringlab_rocmwrap::hip::*;

use super::errors::ERROR_PEER_ACCESS_NOT_ENABLED;
use super::{Failure, HipCall, Outcome, put, require};

impl HipCall<'_> {
    pub(crate) fn hipInit(&self, flags: c_uint) -> Outcome {
        require(flags == 0, ERROR_INVALID_VALUE)?;
        self.physical(0).map(drop)
    }

    pub(crate) unsafe fn hipRuntimeGetVersion(&self, version: *mut c_int) -> Outcome {
        unsafe { put(version, self.machine().software.hip.runtime_version) }
    }

    pub(crate) unsafe fn hipDriverGetVersion(&self, version: *mut c_int) -> Outcome {
        unsafe { put(version, self.machine().software.hip.driver_version) }
    }

    pub(crate) unsafe fn hipGetDeviceCount(&self, count: *mut c_int) -> Outcome {
        unsafe { put(count, self.fake.visible_gpus().len() as c_int) }?;
        self.physical(0).map(drop)
    }

    pub(crate) unsafe fn hipGetDevice(&self, device: *mut c_int) -> Outcome {
        self.current()?;
        unsafe { put(device, self.fake.state().thread().device) }
    }

    pub(crate) fn hipSetDevice(&self, device: c_int) -> Outcome {
        self.physical(device).map(|_| self.fake.state().thread().device = device)
    }

    pub(crate) unsafe fn hipDeviceGet(&self, handle: *mut c_int, ordinal: c_int) -> Outcome {
        self.physical(ordinal)?;
        unsafe { put(handle, ordinal) }
    }

    pub(crate) unsafe fn hipDeviceGetPCIBusId(&self, text: *mut c_char, bytes: c_int, device: c_int) -> Outcome {
        let address = format!("{}\0", self.machine().gpus[self.physical(device)?].bdf);
        require(!text.is_null() && bytes >= address.len() as c_int, ERROR_INVALID_VALUE)?;
        unsafe { text.copy_from(address.as_ptr().cast(), address.len()) };
        Ok(())
    }

    pub(crate) unsafe fn hipDeviceGetByPCIBusId(&self, device: *mut c_int, text: *const c_char) -> Outcome {
        require(!text.is_null(), ERROR_INVALID_VALUE)?;
        let address = unsafe { CStr::from_ptr(text) }.to_string_lossy().parse::<PciAddress>().ok();
        let gpu = self.machine().gpus.iter().position(|gpu| Some(gpu.bdf) == address);
        unsafe { put(device, gpu.and_then(|gpu| self.ordinal(gpu)).ok_or(Failure(ERROR_INVALID_VALUE))?) }
    }

    pub(crate) unsafe fn hipDeviceCanAccessPeer(&self, can: *mut c_int, device: c_int, owner: c_int) -> Outcome {
        unsafe { put(can, self.gpu().can_reach(self.physical(device)?, self.physical(owner)?).into()) }
    }

    pub(crate) fn hipDeviceEnablePeerAccess(&self, owner: c_int, flags: c_uint) -> Outcome {
        require(flags == 0, ERROR_INVALID_VALUE)?;
        let is_new = self.gpu().enable_peer(self.current()?, self.physical(owner)?);
        require(is_new.map_err(|_| Failure(ERROR_INVALID_DEVICE))?, ERROR_PEER_ACCESS_ALREADY_ENABLED)
    }

    pub(crate) fn hipDeviceDisablePeerAccess(&self, owner: c_int) -> Outcome {
        require(self.gpu().disable_peer(self.current()?, self.physical(owner)?), ERROR_PEER_ACCESS_NOT_ENABLED)
    }

    pub(crate) unsafe fn hipExtGetLinkTypeAndHopCount(
        &self,
        from: c_int,
        to: c_int,
        kind: *mut u32,
        hops: *mut u32,
    ) -> Outcome {
        const PCIE: u32 = 2;
        const XGMI: u32 = 4;
        require(from != to, ERROR_INVALID_VALUE)?;
        let link = self.machine().link(self.physical(from)?, self.physical(to)?);
        unsafe { put(kind, if link.kind == LinkKind::Xgmi { XGMI } else { PCIE }).and(put(hops, link.hops as u32)) }
    }

    /// The flags choose how the host waits, which changes no result.
    pub(crate) fn hipSetDeviceFlags(&self, flags: c_uint) -> Outcome {
        let gpu = self.current()?;
        // The low three bits choose one way of waiting. The next two bits are accepted and ignored.
        let schedule = flags & 7;
        require(flags < 0x20 && schedule.count_ones() <= 1, ERROR_INVALID_VALUE)?;
        self.fake.state().device_flags.insert(gpu, schedule);
        Ok(())
    }

    pub(crate) unsafe fn hipGetDeviceFlags(&self, flags: *mut c_uint) -> Outcome {
        let gpu = self.current()?;
        unsafe { put(flags, self.fake.state().device_flags.get(&gpu).copied().unwrap_or(0)) }
    }

    /// The mode only says which calls a capture forbids on this thread.
    pub(crate) unsafe fn hipThreadExchangeStreamCaptureMode(&self, mode: *mut c_int) -> Outcome {
        let mode = unsafe { mode.as_mut() }.filter(|mode| (0..=CAPTURE_MODE_RELAXED).contains(&**mode));
        std::mem::swap(mode.ok_or(Failure(ERROR_INVALID_VALUE))?, &mut self.fake.state().thread().capture_mode);
        Ok(())
    }

    pub(crate) fn hipDeviceSynchronize(&self) -> Outcome {
        self.gpu().synchronize_gpu(self.current()?, "synchronising a device")?;
        // Synchronising the default stream reports a fault on the device.
        self.hipStreamSynchronize(0)
    }

    /// Releases the device's allocations, streams and events.
    pub(crate) fn hipDeviceReset(&self) -> Outcome {
        let gpu = self.current()?;
        for owned in self.gpu().allocations().iter().filter(|found| found.gpu == gpu && !found.kind.is_virtual()) {
            self.gpu().free(owned.start, &[owned.kind])?;
        }
        let mut state = self.fake.state();
        state.device_flags.remove(&gpu);
        let streams: Vec<_> = state.streams.keys().copied().collect();
        let events: Vec<_> = state.events.iter().filter(|(_, event)| event.gpu == gpu).map(|(&id, _)| id).collect();
        drop(state);
        for stream in streams {
            if self.gpu().gpu_of(self.stream(stream)?)? == gpu {
                self.hipStreamDestroy(stream)?;
            }
        }
        events.into_iter().try_for_each(|event| self.hipEventDestroy(event))
    }
}
