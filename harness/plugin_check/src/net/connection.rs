//! Both ends of one connection, driven by one thread as the core drives them.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::ptr::null_mut;

use ringlab_net::plugin::abi::{CommConfig, DeviceHandle, Pointer, Slot};
use ringlab_net::plugin::raw::Outcome;
use ringlab_net::seam::{Buffer, Mr, Offload, Part, Properties};

use crate::memory::{self, GUARD_BYTES, UNTOUCHED};
use crate::probe::{COMM_ID, Handle, Probe, raw};
use crate::rule::{Step, Stop, demand};

/// The value that the outputs of `test` are preset to, which shows whether `test` wrote them.
pub(super) const UNWRITTEN: c_int = -0x5A5A_5A5B;
/// The size of each endpoint's memory, unless a check asks for more.
pub(super) const ARENA_BYTES: usize = 1 << 20;
/// The most buffers that the core puts in one receive: `NCCL_PROXY_MAX_SUBS`.
pub(super) const GROUP_MAX: usize = 64;
const CONFIG: CommConfig = CommConfig { traffic_class: -1 };

/// An initialised plugin, and the device in use.
pub(super) struct Net<'a> {
    pub(super) probe: &'a Probe,
    pub(super) context: Pointer,
    pub(super) device: usize,
    pub(super) properties: Properties,
}

pub(super) fn init(probe: &Probe) -> Step<Pointer> {
    Ok(raw!(probe, Slot::Init, probe.table.init_net(COMM_ID, CONFIG))?)
}

/// A connection that is being made.
pub(super) struct Attempt {
    pub(super) listener: Pointer,
    pub(super) handle: Handle,
    pub(super) sender: Pointer,
    pub(super) receiver: Pointer,
    /// The device-handle arguments of `connect` and `accept`.
    pub(super) offloads: [*mut *mut DeviceHandle; 2],
}

impl<'a> Net<'a> {
    pub(super) fn start(probe: &'a Probe) -> Step<Self> {
        let context = init(probe)?;
        probe.devices()?;
        Ok(Self { probe, context, device: 0, properties: probe.properties(0)? })
    }

    pub(super) fn listen(&self) -> Step<Attempt> {
        let (listener, handle) = self.probe.listen(self.context, self.device)?;
        Ok(Attempt { listener, ..self.attempt(handle) })
    }

    /// An attempt with no listener. As in the core, only a receiver with offload is lent a device handle.
    pub(super) fn attempt(&self, handle: Handle) -> Attempt {
        let has_offload = self.properties.offload.kind != Offload::HOST.kind;
        let lent = [null_mut(), if has_offload { Box::into_raw(Box::default()) } else { null_mut() }];
        let offloads = lent.map(|record| Box::into_raw(Box::new(record)));
        Attempt { listener: null_mut(), handle, sender: null_mut(), receiver: null_mut(), offloads }
    }

    /// Calls `connect` unless the sender's comm exists, and gives whether it does now.
    pub(super) fn connect(&self, attempt: &mut Attempt) -> Step<bool> {
        let (Self { probe, context, device, .. }, Attempt { handle, sender, offloads, .. }) = (self, attempt);
        if sender.is_null() {
            let own = (*context, CONFIG);
            raw!(probe, Slot::Connect, probe.table.connect(own, *device, handle.pointer(), sender, offloads[0]))?;
        }
        Ok(!sender.is_null())
    }

    /// Calls `accept` unless the receiver's comm exists, and gives whether it does now.
    pub(super) fn accept(&self, Attempt { listener, receiver, offloads, .. }: &mut Attempt) -> Step<bool> {
        if receiver.is_null() {
            raw!(self.probe, Slot::Accept, self.probe.table.accept(*listener, receiver, offloads[1]))?;
        }
        Ok(!receiver.is_null())
    }

    pub(super) fn finish(&self, attempt: &mut Attempt) -> Step {
        self.probe.until("connect and accept to give comms", || Ok(self.connect(attempt)? & self.accept(attempt)?))
    }

    /// A new connection. Its listener stays open, as only some checks are about closing.
    pub(super) fn connection(&self, arena_bytes: usize) -> Step<Connection<'a>> {
        let mut attempt = self.listen()?;
        self.finish(&mut attempt)?;
        self.connection_of(&attempt, arena_bytes)
    }

    /// Registers memory on each end that the attempt has.
    pub(super) fn connection_of(&self, attempt: &Attempt, arena_bytes: usize) -> Step<Connection<'a>> {
        let endpoint = |comm: Pointer| -> Step<Endpoint> {
            let arena = memory::allocate(arena_bytes);
            let mr = if comm.is_null() { Mr::NULL } else { self.probe.register(comm, arena)? };
            Ok(Endpoint { comm, arena, mr, ..Endpoint::default() })
        };
        Ok(Connection {
            probe: self.probe,
            listener: attempt.listener,
            endpoints: [endpoint(attempt.sender)?, endpoint(attempt.receiver)?],
            options: CallOptions { depth: 8, preset: null_mut(), verifies: true, asks_sizes: true, consumes: true },
            bytes_max: self.properties.max_p2p_bytes,
            messages: 0,
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    Send,
    Recv,
}

impl Side {
    pub(super) const BOTH: [Self; 2] = [Self::Recv, Self::Send];

    pub(super) fn slot(self) -> Slot {
        [Slot::Isend, Slot::Irecv][self as usize]
    }
}

/// A send, and the buffer that it should arrive in.
#[derive(Clone, Copy)]
pub(super) struct Message {
    pub(super) number: usize,
    pub(super) send: Part,
    pub(super) recv: Part,
}

impl Message {
    pub(super) fn verify(&self) -> Step {
        let (number, bytes) = (self.number, self.send.buffer.bytes);
        let wrong = memory::first_wrong_byte(Buffer { bytes, ..self.recv.buffer }, number);
        demand!(wrong.is_none(), "message {number}, of {bytes} bytes, is wrong from byte {} on", wrong.unwrap_or(0));
        self.demand_guard_intact()
    }

    pub(super) fn demand_guard_intact(&self) -> Step {
        let buffer = self.recv.buffer;
        demand!(
            !memory::is_overrun(buffer),
            "the plugin wrote past the end of a receive buffer of {} bytes",
            buffer.bytes
        );
        Ok(())
    }
}

/// A request: one message, or several if it is a receive.
pub(super) struct Posted {
    pub(super) request: Pointer,
    pub(super) messages: Vec<Message>,
    /// What `test` left in its array when it reported the request done.
    pub(super) sizes: [c_int; GROUP_MAX + 1],
}

/// One end's memory and requests.
#[derive(Default)]
pub(super) struct Endpoint {
    pub(super) comm: Pointer,
    pub(super) arena: Buffer,
    pub(super) mr: Mr,
    pub(super) used_bytes: usize,
    pub(super) waiting: VecDeque<Vec<Message>>,
    pub(super) pending: VecDeque<Posted>,
    pub(super) done: Vec<Posted>,
}

/// How a connection makes its calls. A check changes only what its rule is about.
pub(super) struct CallOptions {
    /// The most requests that are pending on one end.
    pub(super) depth: usize,
    /// What the request output holds before a call.
    pub(super) preset: Pointer,
    /// Whether new messages get contents, and data is compared as soon as its receive is reported done.
    pub(super) verifies: bool,
    pub(super) asks_sizes: bool,
    /// Whether `irecvConsumed` follows each receive at once.
    pub(super) consumes: bool,
}

pub(super) struct Connection<'a> {
    probe: &'a Probe,
    pub(super) listener: Pointer,
    /// The two endpoints, indexed by [`Side`].
    pub(super) endpoints: [Endpoint; 2],
    pub(super) options: CallOptions,
    bytes_max: usize,
    pub(super) messages: usize,
}

impl Connection<'_> {
    pub(super) fn endpoint(&mut self, side: Side) -> &mut Endpoint {
        &mut self.endpoints[side as usize]
    }

    /// Makes a message, no larger than the plugin allows.
    pub(super) fn message(&mut self, bytes: usize, capacity: usize, tag: i32) -> Message {
        let [send, recv] = [(Side::Send, bytes), (Side::Recv, capacity)].map(|(side, bytes)| {
            let (bytes, endpoint) = (bytes.min(self.bytes_max), self.endpoint(side));
            let guarded =
                memory::within(endpoint.arena, endpoint.used_bytes..endpoint.used_bytes + bytes + GUARD_BYTES);
            endpoint.used_bytes += guarded.bytes;
            memory::bytes(guarded).fill(UNTOUCHED);
            Part { buffer: Buffer { bytes, ..guarded }, tag, mr: endpoint.mr }
        });
        self.messages += 1;
        if self.options.verifies {
            memory::write_pattern(send.buffer, self.messages);
        }
        Message { number: self.messages, send, recv }
    }

    /// Queues one receive for these messages, and their sends in the opposite order.
    pub(super) fn queue_group(&mut self, group: &[Message]) {
        self.endpoint(Side::Recv).waiting.push_back(group.to_vec());
        self.endpoint(Side::Send).waiting.extend(group.iter().rev().map(|&message| vec![message]));
    }

    /// Queues a message and a receive of just its size.
    pub(super) fn queue(&mut self, bytes: usize) -> Message {
        let message = self.message(bytes, bytes, 0);
        self.queue_group(&[message]);
        message
    }

    /// Offers the next waiting request once, and gives whether the plugin took it.
    pub(super) fn post(&mut self, side: Side) -> Step<bool> {
        let (probe, endpoint, mut request) = (self.probe, &mut self.endpoints[side as usize], self.options.preset);
        let Some(messages) = endpoint.waiting.front().filter(|_| endpoint.pending.len() < self.options.depth) else {
            return Ok(false);
        };
        match side {
            Side::Send => raw!(probe, Slot::Isend, probe.table.isend(endpoint.comm, messages[0].send, &mut request))?,
            Side::Recv => {
                let parts: Vec<_> = messages.iter().map(|message| message.recv).collect();
                raw!(probe, Slot::Irecv, probe.table.irecv(endpoint.comm, &parts, &mut request))?;
            }
        }
        if let Some(messages) = endpoint.waiting.pop_front_if(|_| !request.is_null()) {
            endpoint.pending.push_back(Posted { request, messages, sizes: [UNWRITTEN; _] });
        }
        Ok(!request.is_null())
    }

    /// Offers waiting requests until one is refused. It gives whether none is left.
    pub(super) fn post_all(&mut self, side: Side) -> Step<bool> {
        while self.post(side)? {}
        Ok(self.endpoint(side).waiting.is_empty())
    }

    /// Tests the oldest pending request once, and gives whether it was done.
    pub(super) fn test(&mut self, side: Side) -> Step<bool> {
        Ok(self.test_with(side, 0)? != 0)
    }

    /// As [`Self::test`], with the `done` output preset. It gives the value of `done` after the call.
    pub(super) fn test_with(&mut self, side: Side, preset: c_int) -> Step<c_int> {
        let (probe, endpoint, mut done) = (self.probe, &mut self.endpoints[side as usize], preset);
        let Some(oldest) = endpoint.pending.front_mut() else { return Ok(0) };
        let sizes = if self.options.asks_sizes { oldest.sizes.as_mut_ptr() } else { null_mut() };
        raw!(probe, Slot::Test, probe.table.test(oldest.request, &mut done, sizes))?;
        let Some(finished) = endpoint.pending.pop_front_if(|_| done != 0 && done != preset) else { return Ok(done) };
        if side == Side::Recv && self.options.verifies {
            finished.messages.iter().try_for_each(Message::verify)?;
        }
        if side == Side::Recv && self.options.consumes && probe.table.has(Slot::IrecvConsumed) {
            self.consume(&finished)?;
        }
        self.endpoint(side).done.push(finished);
        Ok(done)
    }

    pub(super) fn consume(&self, Posted { request, messages, .. }: &Posted) -> Outcome {
        let (probe, comm) = (self.probe, self.endpoints[Side::Recv as usize].comm);
        raw!(probe, Slot::IrecvConsumed, probe.table.irecv_consumed(comm, messages.len(), *request))
    }

    /// Posts and tests once on one end. It gives whether that end has nothing left.
    pub(super) fn progress(&mut self, side: Side) -> Step<bool> {
        let is_posted = self.post_all(side)?;
        self.test(side)?;
        Ok(is_posted && self.endpoint(side).pending.is_empty())
    }

    /// Finishes everything that is queued.
    pub(super) fn drain(&mut self) -> Step {
        let probe = self.probe;
        probe
            .until("the transfers", || Ok(self.progress(Side::Recv)? & self.progress(Side::Send)?))
            .map_err(|stop| self.explain(stop))
    }

    /// Queues one ordinary message, and finishes everything.
    pub(super) fn transfer_one(&mut self) -> Step {
        self.queue(4096);
        self.drain()
    }

    /// Adds the progress of the transfers to a violation's message.
    pub(super) fn explain(&self, stop: Stop) -> Stop {
        let Stop::Violation(seen) = stop else { return stop };
        let [sends, receives] = self.endpoints.each_ref().map(|Endpoint { waiting, pending, done, .. }| {
            format!("{} done, {} pending, {} not started", done.len(), pending.len(), waiting.len())
        });
        Stop::Violation(format!("{seen} (sends: {sends}; receives: {receives})"))
    }

    /// Deregisters and closes one end.
    pub(super) fn close(&mut self, side: Side) -> Step {
        let Endpoint { comm, mr, .. } = *self.endpoint(side);
        self.probe.deregister(comm, mr)?;
        self.probe.close([Slot::CloseSend, Slot::CloseRecv][side as usize], comm)
    }

    /// Closes the listener and both ends.
    pub(super) fn close_all(&mut self) -> Step {
        self.probe.close(Slot::CloseListen, self.listener)?;
        self.close(Side::Send)?;
        self.close(Side::Recv)
    }
}
