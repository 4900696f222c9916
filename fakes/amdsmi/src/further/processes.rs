//! The processes that hold memory on the GPUs.

use std::collections::BTreeMap;
use std::ffi::c_void;

use ringlab_amdsmi::Reply;
use ringlab_amdsmi::sys::Status;
use ringlab_fake_gpu::{FakeGpu, User};
use ringlab_fake_machine::{CValue, Call};

use super::{GpuCall, INSUFFICIENT_SIZE, TEXT, store};
use crate::FakeAmdSmi;

const OUT_OF_RESOURCES: Status = Status(15);

impl GpuCall<'_> {
    /// A caller that passes a count of 0 gets only the number of processes.
    pub(super) unsafe fn amdsmi_get_gpu_process_list(&self, count: *mut u32, list: *mut c_void) -> Reply<()> {
        let users = FakeGpu::new(self.fake.process()).users(self.index);
        let room = std::mem::replace(unsafe { count.as_mut() }.ok_or(Status::INVAL)?, users.len() as u32) as usize;
        if room == 0 || users.is_empty() {
            return Ok(());
        }
        let entry = |User { id, name, bytes }: &User| {
            CValue::zeros(704).with(0, CValue::text(TEXT, name)).with(256, *id).with(264, *bytes).with(352, *bytes)
        };
        unsafe { store(list, users.iter().take(room).map(entry).collect::<CValue>()) }?;
        if room < users.len() { Err(OUT_OF_RESOURCES) } else { Ok(()) }
    }
}

fn summary((id, bytes): (u32, u64)) -> CValue {
    CValue::zeros(32).with(0, id).with(8, bytes)
}

impl FakeAmdSmi {
    /// What each process holds on all GPUs together.
    fn bytes_by_process(&self) -> BTreeMap<u32, u64> {
        let (gpus, mut bytes_by_process) = (FakeGpu::new(self.process()), BTreeMap::new());
        let users = (0..self.process().machine().gpus.len()).flat_map(|gpu| gpus.users(gpu));
        users.for_each(|user| *bytes_by_process.entry(user.id).or_default() += user.bytes);
        bytes_by_process
    }

    pub(super) unsafe fn amdsmi_get_gpu_compute_process_info(
        &self,
        _: &Call,
        list: *mut c_void,
        count: *mut u32,
    ) -> Reply<()> {
        let (bytes_by_process, count) = (self.bytes_by_process(), unsafe { count.as_mut() }.ok_or(Status::INVAL)?);
        let (all, room) = (bytes_by_process.len(), if list.is_null() { usize::MAX } else { *count as usize });
        *count = all.min(room) as u32;
        // Without a list, the caller only counts.
        let _ = unsafe { store(list, bytes_by_process.into_iter().take(room).map(summary).collect::<CValue>()) };
        if room < all { Err(INSUFFICIENT_SIZE) } else { Ok(()) }
    }

    pub(super) unsafe fn amdsmi_get_gpu_compute_process_info_by_pid(
        &self,
        _: &Call,
        id: u32,
        to: *mut c_void,
    ) -> Reply<()> {
        unsafe { store(to, summary(self.bytes_by_process().remove_entry(&id).ok_or(Status::NOT_FOUND)?)) }
    }
}
