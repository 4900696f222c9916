//! A worker's access to the plugin: the calls and checks that the `ncclNet` and `ncclCollNet` rules share.

use std::sync::OnceLock;
use std::thread;
use std::time::{Duration, Instant};

use ringlab_net::plugin::abi::{self, Interface, Pointer, Slot};
use ringlab_net::plugin::raw::{PropertiesBuffer, Table};
use ringlab_net::seam::{Buffer, HANDLE_BYTES, MemoryKind, Mr, Properties};

use crate::active_calls::ActiveCalls;
use crate::memory::{self, UNTOUCHED};
use crate::rule::{Step, Stop, demand, only_if};
use crate::worker::Task;

/// `NCCL_MAX_NET_SIZE_BYTES`.
const SIZE_LIMIT_MAX: usize = 1 << 40;
const HANDLE_GUARD_BYTES: usize = 3968;
/// The communicator id. It is the same in every process of a check, as it is on every rank of a communicator.
pub(crate) const COMM_ID: u64 = 0x7269_6E67_6C61_6221;

/// Makes a raw call into the plugin, and records it in [`ActiveCalls`] while it runs.
macro_rules! raw {
    ($probe:expr, $slot:expr, $call:expr) => {
        // SAFETY: checks keep the caller's side of the contract and never free what they lend. A faulty plugin may
        // still damage this process, which exists to detect that.
        $probe.active_calls.during($slot, || unsafe { $call })
    };
}
pub(crate) use raw;

pub(crate) struct Probe {
    pub(crate) table: Table,
    pub(crate) active_calls: ActiveCalls,
    pub(crate) task: Task,
    pub(crate) started: Instant,
    /// A legal choice that is worth telling the plugin's author about.
    pub(crate) note: OnceLock<String>,
}

impl Probe {
    pub(crate) fn note(&self, text: impl ToString) {
        self.note.get_or_init(|| text.to_string());
    }

    pub(crate) fn since(&self, version: u32) -> Step {
        only_if!(self.table.version() >= version, "it applies from v{version}");
        Ok(())
    }

    /// Polls until `step` returns true, for at most `span`. It gives whether that happened.
    pub(crate) fn poll_for(&self, span: Duration, mut step: impl FnMut() -> Step<bool>) -> Step<bool> {
        let deadline = Instant::now() + span;
        loop {
            for _ in 0..256 {
                if step()? {
                    return Ok(true);
                }
            }
            if Instant::now() >= deadline {
                return Ok(false);
            }
            // The plugin's own threads may need this core.
            thread::sleep(Duration::from_micros(20));
        }
    }

    /// Polls until `step` returns true. It gives up shortly before the supervisor would, to say what it was waiting
    /// for.
    pub(crate) fn until(&self, awaited: &str, step: impl FnMut() -> Step<bool>) -> Step {
        let time_left = self.task.timeout.mul_f32(0.9).saturating_sub(self.started.elapsed());
        demand!(self.poll_for(time_left, step)?, "the time ran out while waiting for {awaited}");
        Ok(())
    }

    /// Makes a call that may not block.
    pub(crate) fn call_nonblocking<T>(&self, slot: Slot, call: impl FnOnce() -> Step<T>) -> Step<T> {
        let (start, limit) = (Instant::now(), (self.task.timeout / 5).max(Duration::from_secs(1)));
        let result = call()?;
        demand!(start.elapsed() < limit, "{slot} took {:.1?} to return", start.elapsed());
        Ok(result)
    }

    /// Repeats a call that has nothing to do. A busy machine may slow one of them, but only the plugin slows them all.
    pub(crate) fn call_while_idle(&self, slot: Slot, mut call: impl FnMut() -> Step) -> Step {
        let mut quickest = Duration::MAX;
        for _ in 0..4 {
            let start = Instant::now();
            self.call_nonblocking(slot, &mut call)?;
            quickest = quickest.min(start.elapsed());
        }
        demand!(
            quickest < Duration::from_millis(50),
            "{slot} waited {quickest:.0?} or more each time that it was called"
        );
        Ok(())
    }

    pub(crate) fn devices(&self) -> Step<usize> {
        Ok(raw!(self, Slot::Devices, self.table.devices())?)
    }

    pub(crate) fn properties(&self, device: usize) -> Step<Properties> {
        Ok(raw!(self, Slot::GetProperties, self.table.properties(device))?)
    }

    pub(crate) fn each_device(&self, check: impl Fn(usize, Properties) -> Step) -> Step {
        (0..self.devices()?).try_for_each(|device| check(device, self.properties(device)?))
    }

    /// Gives the listener and its handle.
    pub(crate) fn listen(&self, context: Pointer, device: usize) -> Step<(Pointer, Handle)> {
        let handle = Handle::new();
        Ok((raw!(self, Slot::Listen, self.table.listen(context, device, handle.pointer()))?, handle))
    }

    pub(crate) fn register(&self, comm: Pointer, buffer: Buffer) -> Step<Mr> {
        Ok(raw!(self, Slot::RegMr, self.table.register(comm, buffer, MemoryKind::Host))?)
    }

    pub(crate) fn deregister(&self, comm: Pointer, mr: Mr) -> Step {
        Ok(raw!(self, Slot::DeregMr, self.table.deregister(comm, mr))?)
    }

    pub(crate) fn close(&self, slot: Slot, object: Pointer) -> Step {
        Ok(raw!(self, slot, self.table.close(slot, object))?)
    }

    /// Ends a context, in the versions that have one.
    pub(crate) fn finalize(&self, context: Pointer) -> Step {
        if self.table.version() >= 11 { self.close(Slot::Finalize, context) } else { Ok(()) }
    }

    /// Demands a name, and every slot of this version but the optional ones.
    pub(crate) fn demand_slots(&self, interface: &Interface, optional: &[Slot]) -> Step {
        demand!(self.table.name().is_some_and(|name| !name.is_empty()), "the name is null or empty");
        let required = interface.slots_of(self.table.version()).filter(|slot| !optional.contains(slot));
        let missing: Vec<_> = required.filter(|&slot| !self.table.has(slot)).map(|slot| slot.to_string()).collect();
        demand!(missing.is_empty(), "these slots are null: {}", missing.join(", "));
        Ok(())
    }

    /// Demands what every device's properties must be. The structure is not cleared first, because the core does not
    /// clear it either.
    pub(crate) fn describe(&self, device: usize) -> Step<Properties> {
        let (version, mut buffer) = (self.table.version(), PropertiesBuffer::filled_with(UNTOUCHED));
        raw!(self, Slot::GetProperties, self.table.fill_properties(device, &mut buffer))?;
        let (own, beyond) = buffer.0.split_at(abi::properties_bytes(version));
        let is_untouched = |bytes: &[u8]| bytes.iter().all(|&byte| byte == UNTOUCHED);
        demand!(is_untouched(beyond), "getProperties wrote past the {} bytes of v{version}'s structure", own.len());
        for (field, pointer) in ["name", "pciPath"].into_iter().zip(own.chunks(size_of::<Pointer>())) {
            demand!(!is_untouched(pointer), "device {device}: {field} was not set");
        }
        let properties = raw!(self, Slot::GetProperties, buffer.read(version, device));
        let Properties { name, pci_path, memory, speed_mbps, latency_us, .. } = &properties;
        demand!(!name.is_empty(), "device {device}: name is null or empty");
        demand!(pci_path.as_ref().is_none_or(|path| path.is_absolute()), "device {device}: pciPath is {pci_path:?}");
        demand!(memory.host, "device {device}: ptrSupport lacks NCCL_PTR_HOST");
        if *speed_mbps <= 0 {
            self.note(format_args!("device {device}: speed is {speed_mbps}, which NCCL takes as 10 Gb/s"));
        }
        demand!((0.0..f32::INFINITY).contains(latency_us), "device {device}: latency is {latency_us:e}");
        Ok(properties)
    }

    pub(crate) fn demand_size_limit(&self, field: &str, limit: fn(&Properties) -> usize) -> Step {
        self.since(9)?;
        self.each_device(|device, properties| {
            let bytes = limit(&properties);
            demand!((1..=SIZE_LIMIT_MAX).contains(&bytes), "device {device}: {field} is {bytes}");
            Ok(())
        })
    }

    pub(crate) fn demand_dma_buf_slot(&self) -> Step {
        let offered = (0..self.devices()?).map(|device| Ok(self.properties(device)?.memory.dma_buf));
        let offered = offered.collect::<Result<Vec<_>, Stop>>()?;
        only_if!(offered.contains(&true), "no device offers NCCL_PTR_DMABUF");
        demand!(self.table.has(Slot::RegMrDmaBuf), "a device offers NCCL_PTR_DMABUF, but regMrDmaBuf is null");
        Ok(())
    }
}

/// A handle's 128 bytes, with room behind them so that an overrun harms only the check that looks for one.
#[derive(Clone, Copy)]
pub(crate) struct Handle(Buffer);

impl Handle {
    pub(crate) fn new() -> Self {
        let handle = Self(memory::allocate(HANDLE_BYTES + HANDLE_GUARD_BYTES));
        memory::bytes(handle.guard()).fill(UNTOUCHED);
        handle
    }

    pub(crate) fn pointer(self) -> *mut u8 {
        self.0.pointer()
    }

    pub(crate) fn bytes(self) -> &'static mut [u8] {
        memory::bytes(memory::within(self.0, 0..HANDLE_BYTES))
    }

    pub(crate) fn demand_fits(self, writer: Slot) -> Step {
        let excess = memory::written_bytes(self.guard()).unwrap_or(0);
        demand!(excess == 0, "{writer} wrote {} bytes of the handle", HANDLE_BYTES + excess);
        Ok(())
    }

    fn guard(self) -> Buffer {
        memory::within(self.0, HANDLE_BYTES..self.0.bytes)
    }
}
