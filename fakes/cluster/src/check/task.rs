//! One operation of a scenario on one rank, with what the scenario adds to it: a bias, or a send and a receive that
//! use its buffers.

use ringlab_comm::{DataType, Operation, Spec};
use ringlab_schedule::Collective;

use super::buffer::{Buffer, read_elements, write_elements};
use super::exchange::Exchange;
use super::{Call, Referee, Stream, Team};
use crate::{Kind, Transfer};

/// The buffers of one operation, and the checks on them.
pub(crate) struct Task {
    exchange: Exchange,
    world_rank: usize,
    bias: Option<Buffer>,
    /// This rank sends the next rank that rank's input, and receives its own.
    next_input: Option<Passing>,
    /// This rank sends its output to the next rank, and receives that of the previous one.
    previous_output: Option<Passing>,
}

/// A send to the next rank and a receive from the previous one.
struct Passing {
    /// The buffers of the neighbour whose data this rank makes or checks.
    neighbour: Exchange,
    calls: [(Stream, Call); 2],
}

/// What a rank asks of the core for a task.
pub(crate) enum Request {
    /// An operation of the task's communicator.
    Own(Operation<'static>),
    /// A send or a receive that passes the task's data on.
    Passing(Operation<'static>),
    /// An all-reduce with a bias: the input, the output and the bias.
    Biased(Spec, [*mut u8; 3]),
}

impl Task {
    /// Announces the calls, and fills the inputs. Data is passed on over `world` if there is one, and else over `team`.
    pub(crate) fn new(transfer: &Transfer, team: &mut Team, mut world: Option<&mut Team>, referee: &Referee) -> Self {
        let mut exchange = Exchange::new(transfer, team, referee);
        let (next, previous) = ((team.rank + 1) % team.size(), (team.rank + team.size() - 1) % team.size());
        let peers = [next, previous].map(|peer| if world.is_some() { team.members[peer] } else { peer });
        let mut pass = |neighbour: Exchange, bytes: [usize; 2]| {
            let calls =
                [Call::of_bytes(Kind::Send, bytes[0], peers[0]), Call::of_bytes(Kind::Recv, bytes[1], peers[1])];
            Passing {
                neighbour,
                calls: calls.map(|call| (referee.enter(world.as_deref_mut().unwrap_or(team), call), call)),
            }
        };
        let [input, output] = exchange.ranges();
        let next_input = transfer.receive_input.then(|| {
            exchange.input_buffer().strike_off(input.clone());
            let neighbour = exchange.on_rank(next, transfer.in_place);
            let bytes = neighbour.ranges()[0].len();
            pass(neighbour, [bytes, input.len()])
        });
        let previous_output = transfer.send_output.then(|| {
            let neighbour = exchange.on_rank(previous, false);
            let bytes = neighbour.ranges()[1].len();
            pass(neighbour, [output.len(), bytes])
        });
        let bias = transfer.bias.then(|| {
            let mut bias = Buffer::new(output.len(), 0);
            exchange.meeting.with(team.rank).fill(bias.inside());
            bias
        });
        Self { exchange, world_rank: team.world_rank(), bias, next_input, previous_output }
    }

    /// Every buffer that the core is given, with its guards.
    pub(crate) fn buffers(&mut self) -> impl Iterator<Item = &mut [u8]> {
        let next_input = self.next_input.as_mut().map(|it| it.neighbour.input_buffer());
        let previous_output = self.previous_output.as_mut().map(|it| &mut it.neighbour.output);
        self.exchange.buffers().chain(&mut self.bias).chain(next_input).chain(previous_output).map(Buffer::whole)
    }

    /// The calls to make, in their order. `places` has the address at which the core finds each of [`Self::buffers`].
    ///
    /// # Safety
    /// Those places live until the calls have run.
    pub(crate) unsafe fn requests(&self, places: Vec<*mut u8>) -> Vec<Request> {
        let mut places = places.into_iter();
        let mut place = |buffer: &Buffer| places.next().expect("each buffer has a place").wrapping_add(buffer.start());
        let [input, output] = self.exchange.place(&mut place);
        if let Some(bias) = &self.bias {
            return vec![Request::Biased(self.exchange.spec(Collective::AllReduce), [input, output, place(bias)])];
        }
        let mut requests = Vec::new();
        // SAFETY: the caller vouches for the places.
        unsafe {
            if let Some(passing) = &self.next_input {
                let start = passing.neighbour.ranges()[0].start;
                let from =
                    place(passing.neighbour.input.as_ref().unwrap_or(&passing.neighbour.output)).wrapping_add(start);
                requests.extend(passing.requests(from, input));
            }
            requests.push(Request::Own(self.exchange.operation([input, output])));
            if let Some(passing) = &self.previous_output {
                let to = place(&passing.neighbour.output);
                requests.extend(passing.requests(output, to));
            }
        }
        requests
    }

    /// The calls that the task has announced.
    pub(crate) fn calls(&self) -> impl Iterator<Item = (Stream, Call)> {
        let passings = [&self.next_input, &self.previous_output].into_iter().flatten().flat_map(|it| it.calls);
        [(self.exchange.meeting, self.exchange.call)].into_iter().chain(passings)
    }

    /// Checks the buffers, once the calls have returned.
    pub(crate) fn check(mut self, referee: &Referee, succeeded: bool) {
        let (calls, call) = (self.calls().collect::<Vec<_>>(), self.exchange.call);
        if let Some(bias) = &mut self.bias {
            let (size, mut terms) = (call.datatype.size_bytes(), Vec::new());
            read_elements(self.exchange.output.inside(), size, |_, sum| terms.push(sum));
            read_elements(bias.inside(), size, |index, bias| terms[index] = terms[index].wrapping_sub(bias));
            write_elements(self.exchange.output.inside(), size, |index| terms[index]);
        }
        let passed_on = self.previous_output.map(|it| (it.neighbour, ", as the previous rank sent it on"));
        for (exchange, how) in [(self.exchange, "")].into_iter().chain(passed_on) {
            match if succeeded { exchange.verify(referee) } else { exchange.verify_bounds().map(|()| 0) } {
                Ok(bytes) => referee.notes.borrow_mut().bytes_checked += bytes as u64,
                Err(flaw) => referee.wrong_data(self.world_rank, format_args!("{call}{how}: {flaw}")),
            }
        }
        calls.into_iter().filter(|_| succeeded).for_each(|(name, call)| referee.leave(self.world_rank, name, call));
    }
}

impl Passing {
    /// # Safety
    /// Both addresses are valid for their calls until those have run.
    unsafe fn requests(&self, from: *mut u8, to: *mut u8) -> [Request; 2] {
        let [(next, sent), (previous, received)] =
            self.calls.map(|(_, call)| (call.peer.unwrap_or_default(), call.count));
        // SAFETY: the caller vouches for them.
        unsafe {
            [
                Operation::send_raw(next, DataType::U8, from, sent),
                Operation::recv_raw(previous, DataType::U8, to, received),
            ]
        }
        .map(Request::Passing)
    }
}
