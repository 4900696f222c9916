//! One operation of a scenario on one rank, with its optional extras: a bias, or a send and a receive that use the
//! operation's buffers.

use ringlab_comm::{DataType, Operation, Spec};
use ringlab_schedule::Collective;

use super::buffer::{Buffer, read_elements, write_elements};
use super::call_data::CallData;
use super::{Call, Checker, CommModel, Key};
use crate::{Kind, Transfer};

/// The buffers of one operation, and the checks of their contents.
pub(crate) struct Task {
    call_data: CallData,
    world_rank: usize,
    bias: Option<Buffer>,
    /// Sends the next rank its input, and receives this rank's input from the previous rank.
    next_input: Option<NeighbourTransfer>,
    /// Sends this rank's output to the next rank, and receives the previous rank's output.
    previous_output: Option<NeighbourTransfer>,
}

/// A send to the next rank and a receive from the previous one.
struct NeighbourTransfer {
    /// The buffers of the neighbour whose data this rank makes or checks.
    neighbour: CallData,
    calls: [(Key, Call); 2],
}

/// A call that a rank makes to the core for a task.
pub(crate) enum Request {
    /// An operation on the task's own communicator.
    Own(Operation<'static>),
    /// A send or a receive that moves the task's input or output between neighbouring ranks.
    NeighbourTransfer(Operation<'static>),
    /// An all-reduce with a bias: the input, the output and the bias.
    Biased(Spec, [*mut u8; 3]),
}

impl Task {
    /// Announces the calls to the checker, and fills the inputs. Transfers between neighbours use the communicator
    /// `world` if it is given, and `model` otherwise.
    pub(crate) fn new(
        transfer: &Transfer,
        model: &mut CommModel,
        mut world: Option<&mut CommModel>,
        checker: &Checker,
    ) -> Self {
        let mut call_data = CallData::new(transfer, model, checker);
        let (next, previous) = ((model.rank + 1) % model.size(), (model.rank + model.size() - 1) % model.size());
        let peers = [next, previous].map(|peer| if world.is_some() { model.members[peer] } else { peer });
        let mut pass = |neighbour: CallData, bytes: [usize; 2]| {
            let calls =
                [Call::of_bytes(Kind::Send, bytes[0], peers[0]), Call::of_bytes(Kind::Recv, bytes[1], peers[1])];
            NeighbourTransfer {
                neighbour,
                calls: calls.map(|call| (checker.enter(world.as_deref_mut().unwrap_or(model), call), call)),
            }
        };
        let [input, output] = call_data.ranges();
        let next_input = transfer.receive_input.then(|| {
            call_data.input_buffer().mark_checked(input.clone());
            let neighbour = call_data.on_rank(next, transfer.in_place);
            let bytes = neighbour.ranges()[0].len();
            pass(neighbour, [bytes, input.len()])
        });
        let previous_output = transfer.send_output.then(|| {
            let neighbour = call_data.on_rank(previous, false);
            let bytes = neighbour.ranges()[1].len();
            pass(neighbour, [output.len(), bytes])
        });
        let bias = transfer.bias.then(|| {
            let mut bias = Buffer::new(output.len(), 0);
            call_data.match_id.with(model.rank).fill(bias.inside());
            bias
        });
        Self { call_data, world_rank: model.world_rank(), bias, next_input, previous_output }
    }

    /// Every buffer that the core is given, with its guards.
    pub(crate) fn buffers(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let next_input = self.next_input.as_mut().map(|it| it.neighbour.input_buffer());
        let previous_output = self.previous_output.as_mut().map(|it| &mut it.neighbour.output);
        self.call_data.buffers().chain(&mut self.bias).chain(next_input).chain(previous_output).map(Buffer::whole)
    }

    /// The calls to make, in their order. `places` has the address at which the core finds each of [`Self::buffers`].
    ///
    /// # Safety
    /// The memory at `places` lives until the calls have run.
    pub(crate) unsafe fn requests(&self, places: Vec<*mut u8>) -> Vec<Request> {
        let mut places = places.into_iter();
        let mut place = |buffer: &Buffer| places.next().expect("each buffer has a place").wrapping_add(buffer.start());
        let [input, output] = self.call_data.place(&mut place);
        if let Some(bias) = &self.bias {
            return vec![Request::Biased(self.call_data.spec(Collective::AllReduce), [input, output, place(bias)])];
        }
        let mut requests = Vec::new();
        // SAFETY: the caller guarantees that the memory at `places` lives until the calls have run.
        unsafe {
            if let Some(neighbour_transfer) = &self.next_input {
                let start = neighbour_transfer.neighbour.ranges()[0].start;
                let from =
                    place(neighbour_transfer.neighbour.input.as_ref().unwrap_or(&neighbour_transfer.neighbour.output))
                        .wrapping_add(start);
                requests.extend(neighbour_transfer.requests(from, input));
            }
            requests.push(Request::Own(self.call_data.operation([input, output])));
            if let Some(neighbour_transfer) = &self.previous_output {
                let to = place(&neighbour_transfer.neighbour.output);
                requests.extend(neighbour_transfer.requests(output, to));
            }
        }
        requests
    }

    /// The calls that the task has announced.
    pub(crate) fn calls(&self) -> impl Iterator<Item = (Key, Call)> {
        let neighbour_calls = [&self.next_input, &self.previous_output].into_iter().flatten().flat_map(|it| it.calls);
        [(self.call_data.match_id, self.call_data.call)].into_iter().chain(neighbour_calls)
    }

    /// Checks the buffers, once the calls have returned.
    pub(crate) fn check(mut self, checker: &Checker, succeeded: bool) {
        let (calls, call) = (self.calls().collect::<Vec<_>>(), self.call_data.call);
        if let Some(bias) = &mut self.bias {
            let (size, mut terms) = (call.datatype.size_bytes(), Vec::new());
            read_elements(self.call_data.output.inside(), size, |_, sum| terms.push(sum));
            read_elements(bias.inside(), size, |index, bias| terms[index] = terms[index].wrapping_sub(bias));
            write_elements(self.call_data.output.inside(), size, |index| terms[index]);
        }
        let passed_on = self.previous_output.map(|it| (it.neighbour, ", as the previous rank sent it on"));
        for (call_data, how) in [(self.call_data, "")].into_iter().chain(passed_on) {
            match if succeeded { call_data.verify(checker) } else { call_data.verify_bounds().map(|()| 0) } {
                Ok(bytes) => checker.observations.borrow_mut().bytes_checked += bytes as u64,
                Err(problem) => checker.wrong_data(self.world_rank, format_args!("{call}{how}: {problem}")),
            }
        }
        calls
            .into_iter()
            .filter(|_| succeeded)
            .for_each(|(match_id, call)| checker.leave(self.world_rank, match_id, call));
    }
}

impl NeighbourTransfer {
    /// # Safety
    /// Both addresses are valid for their calls until those have run.
    unsafe fn requests(&self, from: *mut u8, to: *mut u8) -> [Request; 2] {
        let [(next, sent), (previous, received)] =
            self.calls.map(|(_, call)| (call.peer.unwrap_or_default(), call.count));
        // SAFETY: the caller guarantees that `from` and `to` stay valid until the calls have run.
        unsafe {
            [
                Operation::send_raw(next, DataType::U8, from, sent),
                Operation::recv_raw(previous, DataType::U8, to, received),
            ]
        }
        .map(Request::NeighbourTransfer)
    }
}
