//! What `ringlab.shmem` needs. These functions are private to one release, and in no header.

use std::sync::Arc;

use ringlab_comm::rma::shmem::{self, Call as Shmem, HEAP_ALIGNMENT, Placement};
use ringlab_comm::rma::{self, Atomic, Comparison, Completion, Queue, SharedMemory, Update};
use ringlab_comm::{Result, WindowMemory};
use ringlab_findings::{Function, Settings};
use ringlab_gpu::DeviceAddress;
use ringlab_monitor::{Site, checks};

use super::front_end::program_call;
use crate::arguments::{invalid, misuse};
use crate::boundary::Status;
use crate::comm::{Comm, SymmetricHeap};
use crate::handle::Handle;
use crate::{PLATFORM, gpu, window};

const FUNCTION: Function = Function::named("rocshmem");
/// The bits of a call's flags.
const IS_ON_STREAM: u64 = 1;
const HAS_OTHER_SYNC: u64 = 2;
/// The code of `rocshmem_ptr`. The others are in [`decode`].
const POINTER: u64 = 0;

/// Gives a communicator its symmetric heap, on its GPU if it has one. Every rank calls it. The result says whether it has.
#[unsafe(no_mangle)]
extern "C" fn ringlab_shmem_open(
    handle: Handle,
    bytes: usize,
    teams_max: usize,
    site: Site,
    is_on_gpu: &mut bool,
) -> Status {
    program_call(handle, FUNCTION, site, |_, comm| {
        *is_on_gpu = comm.options.gpu.is_some();
        let padded = bytes
            .checked_add(HEAP_ALIGNMENT)
            .ok_or_else(|| invalid(format_args!("a heap of {bytes} bytes is too large")))?;
        let on_gpu =
            comm.options.gpu.as_ref().map(|gpu| gpu.allocate(padded, ringlab_gpu::Placement::Ordinary)).transpose()?;
        let shared =
            on_gpu.is_none().then(|| SharedMemory::new(PLATFORM.context(), padded).map(Arc::new)).transpose()?;
        let start =
            on_gpu.iter().map(|it| it.address().0).chain(shared.iter().map(|it| it.addresses().start)).sum::<u64>();
        let base = DeviceAddress(start.next_multiple_of(HEAP_ALIGNMENT as u64));

        let seed = checks().then(|| Settings::read().seed.unwrap_or(0));
        let settings = window::settings(comm, window::Api::Shmem { checks: seed });
        let (monitor, (made, window)) = (settings.options.endpoint.monitor.clone(), std::sync::mpsc::channel());
        let memory = WindowMemory { address: base, bytes, shared, size_name: Some("ROCSHMEM_HEAP_SIZE") };
        // SAFETY: the communicator keeps the memory, and after a failure nothing is served any more.
        unsafe { comm.core.start_window(settings, memory, move |window| _ = made.send(window.id)) }?;
        let waited = comm.core.wait();
        // A communicator that has failed just after the registration says so at its first call.
        let Ok(window) = window.try_recv() else { return waited };
        let ((rank, ranks), job_rank) = (comm.identity()?, comm.watched.job_rank().unwrap_or_default());
        let calls = shmem::Shmem::new(Placement { rank, ranks, job_rank, window, base, bytes, teams_max }, monitor);
        *comm.heap.lock() = Some(SymmetricHeap { calls, has_peer_pointers: false, _memory: on_gpu });
        Ok(())
    })
}

/// One call. Python packs it, as ctypes takes longer over each argument than a small call takes.
#[derive(Clone, Copy)]
#[repr(C)]
struct Request {
    handle: Handle,
    code: u64,
    flags: u64,
    /// It counts only with [`IS_ON_STREAM`].
    stream: usize,
    site: Site,
    arguments: [u64; 7],
}

/// Makes one call.
#[unsafe(no_mangle)]
unsafe extern "C" fn ringlab_shmem(request: &Request, result: &mut u64) -> Status {
    let Request { handle, code, flags, stream, site, arguments } = *request;
    program_call(handle, FUNCTION, site, |call, comm| {
        let (label, mut heap) = (call.place().label(), comm.heap.lock());
        let own = heap.as_mut().ok_or_else(|| misuse("the communicator has no symmetric heap"))?;
        if code == POINTER {
            return pointer(comm, own, arguments[0], arguments[1].cast_signed()).map(|address| *result = address);
        }
        let queue = match (flags & IS_ON_STREAM != 0, &comm.options.gpu) {
            (true, Some(_)) => Queue::Stream(stream),
            (true, None) if stream != 0 => return Err(gpu::absence()),
            _ => Queue::Alone,
        };
        let (mut plan, has_peer_pointers) = (own.calls.plan(decode(code, arguments)?, label)?, own.has_peer_pointers);
        drop(heap);
        // SAFETY: the caller vouches for the local buffers and the stream.
        unsafe {
            let (done, mut fetched) =
                if queue == Queue::Alone { comm.core.run_one_sided_now(&plan.ops) } else { (0, 0) };
            if done < plan.ops.len() {
                let has_other_comm =
                    || Handle::find_comm(|other| (!std::ptr::eq(other, &**comm)).then_some(())).is_some();
                let has_other_sync = flags & HAS_OTHER_SYNC != 0 || has_peer_pointers || !checks() || has_other_comm();
                fetched = comm.core.run_one_sided(rma::Call {
                    ops: plan.ops.split_off(done),
                    queue,
                    label,
                    has_other_sync,
                })?;
            }
            *result = plan.result.map_or(fetched, i64::cast_unsigned);
        }
        Ok(())
    })
}

fn pointer(comm: &Comm, heap: &mut SymmetricHeap, address: u64, pe: i64) -> Result<u64> {
    let view = heap.calls.target(address, pe).map(|at| comm.core.window_view(at, 1)).transpose()?.flatten();
    heap.has_peer_pointers |= view.is_some_and(|view| view.address.0 != address);
    Ok(view.map_or(0, |view| view.address.0))
}

/// The codes and the order of the arguments are those of `ringlab/shmem/_session.py`.
fn decode(code: u64, [a, b, c, d, e, f, g]: [u64; 7]) -> Result<Shmem> {
    let (size, int) = (|value: u64| value as usize, u64::cast_signed);
    let completion = || choose("completion", e, &[Completion::Deferred, Completion::Local, Completion::Remote]);
    Ok(match code {
        1 => Shmem::Allocate { bytes: size(a), alignment: size(b), is_zeroed: c != 0 },
        2 => Shmem::Free { address: a },
        3 => Shmem::Put { dest: a, source: b, bytes: size(c), pe: int(d), completion: completion()? },
        4 => Shmem::Get { dest: a, source: b, bytes: size(c), pe: int(d), completion: completion()? },
        5 => {
            let update = choose("signal operation", f, &[Update::Set(e), Update::Add(e)])?;
            Shmem::PutSignal { dest: a, source: b, bytes: size(c), signal: d, update, pe: int(g) }
        }
        6 => Shmem::SignalWait { signal: a, comparison: choose("comparison", b, &Comparison::ALL)?, value: c },
        7 => {
            let swap = Update::CompareSwap { expected: e, value: d };
            let updates =
                [Update::None, Update::Set(d), Update::Add(d), Update::And(d), Update::Or(d), Update::Xor(d), swap];
            let atomic = Atomic { update: choose("atomic", c, &updates)?, is_wide: f != 0, fetches: g != 0 };
            Shmem::Atomic { dest: a, atomic, pe: int(b) }
        }
        8 => Shmem::Fence,
        9 => Shmem::Quiet,
        10 => Shmem::Barrier { team: int(a) },
        11 => Shmem::Sync { team: int(a) },
        12 => Shmem::AllToAll { team: int(a), dest: b, source: c, bytes: size(d) },
        13 => Shmem::Broadcast { team: int(a), dest: b, source: c, bytes: size(d), root: int(e) },
        14 => Shmem::Split { parent: int(a), start: int(b), stride: int(c), size: int(d) },
        15 => Shmem::DestroyTeam { team: int(a) },
        16 => Shmem::TeamSize { team: int(a) },
        17 => Shmem::Translate { from: int(a), pe: int(b), to: int(c) },
        18 => Shmem::Finalize,
        _ => return Err(invalid(format_args!("{code} is no call"))),
    })
}

fn choose<T: Copy>(what: &str, code: u64, choices: &[T]) -> Result<T> {
    choices.get(code as usize).copied().ok_or_else(|| invalid(format_args!("{} is no {what}", code.cast_signed())))
}
