//! A group whose members are threads, since `connect` blocks.

use std::ptr::null_mut;
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use ringlab_coll_net::plugin::raw as coll;
use ringlab_coll_net::seam::{Buffer, Mr, Reduction, Region, Request};
use ringlab_net::plugin::abi::{Pointer, Slot};
use ringlab_net::plugin::raw::Outcome;
use ringlab_reduce::{DataType, ReduceOp};

use crate::memory::{self, GUARD_BYTES, UNTOUCHED};
use crate::probe::{COMM_ID, Handle, Probe, raw};
use crate::rule::{Step, Stop, only_if};

/// The group's size. With three ranks, one is neither first nor last.
pub(super) const RANKS: usize = 3;
const ARENA_BYTES: usize = 4 << 20;
/// What an answer holds until the plugin writes it.
pub(super) const UNANSWERED: i32 = -1;

/// Gives a context, or skips the check if the plugin has turned CollNet off.
pub(super) fn init(probe: &Probe) -> Step<Pointer> {
    let context = raw!(probe, Slot::Init, coll::init(&probe.table, COMM_ID));
    let context = context.map_err(|failure| Stop::Skip(format!("CollNet is off: {failure}")))?;
    only_if!(probe.devices()? > 0, "CollNet is off: it has no device");
    Ok(context)
}

/// What `reduceSupport` answers for each pair that the core asks about.
pub(super) fn answers(probe: &Probe) -> Step<Vec<(Reduction, i32)>> {
    let ops = [ReduceOp::Sum, ReduceOp::Prod, ReduceOp::Max, ReduceOp::Min];
    let pairs = ops.into_iter().flat_map(|op| DataType::ALL.map(|datatype| Reduction { datatype, op }));
    let ask = |reduction| {
        let mut answer = UNANSWERED;
        raw!(probe, Slot::ReduceSupport, coll::reduce_support(&probe.table, reduction, &mut answer))?;
        Ok((reduction, answer))
    };
    pairs.map(ask).collect()
}

pub(super) struct Member<'a> {
    pub(super) probe: &'a Probe,
    pub(super) rank: usize,
    pub(super) context: Pointer,
    pub(super) listener: Pointer,
    pub(super) comm: Pointer,
    /// The most bytes in one operation.
    pub(super) bytes_max: usize,
    /// What the plugin says that it can reduce.
    pub(super) reductions: Vec<Reduction>,
    pub(super) asks_size: bool,
    arena: Option<Region>,
    used_bytes: usize,
}

/// Forms a group, whose last member comes late, and runs the script on each member. The first failure ends the check.
pub(super) fn run(probe: &'static Probe, script: fn(&mut Member) -> Step) -> Step {
    let mut listeners = Vec::new();
    let mut context = null_mut();
    for rank in 0..RANKS {
        if rank == 0 || probe.table.version() >= 11 {
            context = init(probe)?;
        }
        let (listener, handle) = probe.listen(context, 0)?;
        listeners.push((context.expose_provenance(), listener.expose_provenance(), handle));
    }
    let bytes_max = probe.properties(0)?.max_coll_bytes;
    let reductions: Vec<_> =
        answers(probe)?.into_iter().filter(|(_, answer)| *answer == 1).map(|(pair, _)| pair).collect();
    let (report, reports) = mpsc::channel();
    for (rank, &(context, listener, _)) in listeners.iter().enumerate() {
        let (report, reductions) = (report.clone(), reductions.clone());
        let handles: Vec<_> = listeners.iter().map(|&(_, _, handle)| copy(handle)).collect();
        thread::spawn(move || {
            let [context, listener] = [context, listener].map(std::ptr::with_exposed_provenance_mut);
            let outcome = connect(probe, &handles, rank, listener).and_then(|comm| {
                let (asks_size, arena, used_bytes) = (true, None, 0);
                script(&mut Member {
                    probe,
                    rank,
                    context,
                    listener,
                    comm,
                    bytes_max,
                    reductions,
                    asks_size,
                    arena,
                    used_bytes,
                })
            });
            // The send can fail, because the receiver is dropped after the first failure.
            let _ = report.send(outcome.map_err(|stop| match stop {
                Stop::Violation(seen) => Stop::Violation(format!("member {rank}: {seen}")),
                other => other,
            }));
        });
    }
    reports.iter().take(RANKS).collect()
}

fn copy(handle: Handle) -> Handle {
    let copy = Handle::new();
    copy.bytes().copy_from_slice(handle.bytes());
    copy
}

fn connect(probe: &Probe, handles: &[Handle], rank: usize, listener: Pointer) -> Step<Pointer> {
    if rank == RANKS - 1 {
        thread::sleep(Duration::from_millis(10));
    }
    let mut handles: Vec<_> = handles.iter().map(|handle| handle.pointer()).collect();
    raw!(probe, Slot::Connect, coll::connect(&probe.table, &mut handles, rank, listener)).map_err(|failure| {
        match failure.kind() {
            Some(_) => Stop::Skip(format!("no group was formed, so the core would fall back: {failure}")),
            None => Stop::Call(failure),
        }
    })
}

impl Member<'_> {
    /// Waits for the other members.
    pub(super) fn barrier(&self) {
        // A process runs one check, and so has one group.
        static BARRIER: Barrier = Barrier::new(RANKS);
        BARRIER.wait();
    }

    /// The registration of all this member's memory, which is made on first use.
    pub(super) fn mr(&mut self) -> Step<Mr> {
        self.arena().map(|arena| arena.mr)
    }

    fn arena(&mut self) -> Step<Region> {
        if let Some(arena) = self.arena {
            return Ok(arena);
        }
        let buffer = memory::allocate(ARENA_BYTES);
        Ok(*self.arena.insert(Region { buffer, mr: self.probe.register(self.comm, buffer)? }))
    }

    /// Registered memory that nothing has written, followed by [`GUARD_BYTES`] more.
    pub(super) fn region(&mut self, bytes: usize) -> Step<Region> {
        let (Region { buffer, mr }, start) = (self.arena()?, self.used_bytes);
        self.used_bytes += bytes.next_multiple_of(64) + GUARD_BYTES;
        let guarded = memory::within(buffer, start..self.used_bytes);
        memory::bytes(guarded).fill(UNTOUCHED);
        Ok(Region { buffer: Buffer { bytes, ..guarded }, mr })
    }

    /// Repeats a call until it gives a request. Meanwhile it tests the oldest earlier request, as the core does.
    pub(super) fn start(
        &self,
        slot: Slot,
        earlier: &mut Vec<Request>,
        call: impl Fn() -> Outcome<Option<Request>>,
    ) -> Step {
        self.probe.until(&format!("{slot} to give a request"), || {
            let request = call()?;
            if request.is_none() {
                self.test_oldest(earlier)?;
            }
            earlier.extend(request);
            Ok(request.is_some())
        })
    }

    pub(super) fn finish(&self, pending: &mut Vec<Request>) -> Step {
        self.probe.until("a collective to finish", || {
            // Members outnumber the cores of a small machine.
            thread::yield_now();
            self.test_oldest(pending).map(|()| pending.is_empty())
        })
    }

    fn test_oldest(&self, pending: &mut Vec<Request>) -> Step {
        let (probe, mut done, mut size) = (self.probe, 0, 0);
        let Some(oldest) = pending.first() else { return Ok(()) };
        let size = if self.asks_size { &raw mut size } else { null_mut() };
        raw!(probe, Slot::Test, probe.table.test(oldest.pointer(), &mut done, size))?;
        if done != 0 {
            pending.remove(0);
        }
        Ok(())
    }
}
