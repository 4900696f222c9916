//! What a caller asks for: collectives and transfers, with their buffers.

mod buffer;
mod checked;
mod kind;
mod spec;
pub(crate) mod stages;

use std::borrow::Cow;

use ringlab_base::Result;
use ringlab_reduce::DataType;
use ringlab_roctx::Payload;
use ringlab_schedule::Block;

pub(crate) use self::buffer::Buffer;
pub use self::buffer::Buffers;
pub(crate) use self::checked::CheckedOp;
pub(crate) use self::kind::Kind;
pub use self::spec::Spec;
use crate::errors::invalid;

/// One call. Several that are run together are a group: its collectives run in order, and beside its transfers.
/// A call that uses the buffer of an earlier one waits for that one.
#[derive(Debug)]
pub struct Operation<'a> {
    form: Form<'a>,
    /// The blocks that an all-to-all-v sends, and those that it receives.
    blocks: Option<[Cow<'a, [Block]>; 2]>,
    label: Label,
}

/// What a caller attaches to an operation, so that an observer can tell which one a rank waits in. The core does not read it.
pub type Label = [u64; 2];

/// An operation's arguments are checked once, by the first part of the engine that needs them.
#[derive(Debug)]
enum Form<'a> {
    Given(Call, Buffers<'a>),
    /// With the rank and the number of ranks for which the check holds.
    Checked(CheckedOp, (usize, usize)),
}

/// A call's arguments, without its buffers.
#[derive(Clone, Copy, Debug)]
#[repr(u8)]
enum Call {
    Collective(Spec),
    AllToAllV(DataType),
    Barrier,
    /// The all-gather with which a split begins.
    Split {
        bytes_each: usize,
    },
    /// A transfer without a count moves the whole buffer.
    Transfer {
        direction: Direction,
        peer: usize,
        datatype: DataType,
        count: Option<usize>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Send,
    Recv,
}

impl<'a> Operation<'a> {
    /// One of the collectives.
    #[inline]
    pub fn collective(spec: Spec, buffers: Buffers<'a>) -> Self {
        Self::new(Call::Collective(spec), buffers)
    }

    /// A barrier, which returns once every rank has called it.
    pub fn barrier() -> Self {
        Self::new(Call::Barrier, Buffers::of(Buffer::NONE, Buffer::NONE))
    }

    /// An all-to-all in which `send[peer]` of the input goes to `peer`, and `recv[peer]` of the output comes from it.
    /// There is no form in place.
    pub fn all_to_all_v(
        datatype: DataType,
        send: impl Into<Cow<'a, [Block]>>,
        recv: impl Into<Cow<'a, [Block]>>,
        buffers: Buffers<'a>,
    ) -> Self {
        Self { blocks: Some([send.into(), recv.into()]), ..Self::new(Call::AllToAllV(datatype), buffers) }
    }

    /// Sends the elements of `input` to a peer, which must receive as many. The send may wait for the peer to do so.
    pub fn send(peer: usize, datatype: DataType, input: &'a [u8]) -> Self {
        Self::transfer(Direction::Send, peer, datatype, None, Buffer::reading(input))
    }

    /// Fills `output` from a peer's next send.
    pub fn recv(peer: usize, datatype: DataType, output: &'a mut [u8]) -> Self {
        Self::transfer(Direction::Recv, peer, datatype, None, Buffer::writing(output))
    }

    /// Like [`Self::send`], as the C API gives it.
    ///
    /// # Safety
    /// As for the input of [`Buffers::raw`].
    #[inline]
    pub unsafe fn send_raw(peer: usize, datatype: DataType, input: *const u8, count: usize) -> Self {
        Self::transfer(Direction::Send, peer, datatype, Some(count), Buffer::raw(input))
    }

    /// Like [`Self::recv`], as the C API gives it.
    ///
    /// # Safety
    /// As for the output of [`Buffers::raw`].
    #[inline]
    pub unsafe fn recv_raw(peer: usize, datatype: DataType, output: *mut u8, count: usize) -> Self {
        Self::transfer(Direction::Recv, peer, datatype, Some(count), Buffer::raw(output))
    }

    /// Attaches a label.
    #[inline]
    #[must_use]
    pub fn labelled(mut self, label: Label) -> Self {
        self.label = label;
        self
    }

    pub(crate) fn label(&self) -> Label {
        self.label
    }

    /// Checks the arguments now, for `rank` of `ranks`, so that a caller hears of a refusal before the operation is queued.
    #[inline]
    pub fn checked(mut self, rank: usize, ranks: usize) -> Result<Self> {
        self.check(rank, ranks).map(|()| self)
    }

    /// As [`Self::checked`], in place. To move an operation takes longer than to check it.
    #[inline]
    pub fn check(&mut self, rank: usize, ranks: usize) -> Result<()> {
        self.form = Form::Checked(self.op(rank, ranks).map_err(|error| error.on_rank(rank))?, (rank, ranks));
        Ok(())
    }

    /// As [`Self::checked`], for an operation that is only borrowed.
    pub(crate) fn borrow_checked(&self, rank: usize, ranks: usize) -> Result<Operation<'_>> {
        let blocks = self.blocks().map(|blocks| blocks.map(Cow::Borrowed));
        Ok(Operation { form: Form::Checked(self.op(rank, ranks)?, (rank, ranks)), blocks, label: self.label })
    }

    /// The checked arguments. They are checked here unless that has been done.
    #[inline(always)]
    pub(crate) fn op(&self, rank: usize, ranks: usize) -> Result<CheckedOp> {
        let op = match &self.form {
            Form::Given(call, buffers) => CheckedOp::new(call, buffers, self.blocks().unwrap_or_default(), rank, ranks),
            Form::Checked(op, identity) if *identity == (rank, ranks) => Ok(*op),
            Form::Checked(..) => Err(invalid("the operation was checked for another rank or communicator")),
        };
        op.map_err(|error| error.during(self.name()))
    }

    /// The checked arguments, if they have been checked.
    pub(crate) fn checked_op(&self) -> Option<&CheckedOp> {
        if let Form::Checked(op, _) = &self.form { Some(op) } else { None }
    }

    /// The same call as `op`, which is a variation of what this one was checked as.
    pub(crate) fn as_op(&self, op: CheckedOp, rank: usize, ranks: usize) -> Operation<'static> {
        let blocks = self.blocks().map(|blocks| blocks.map(|blocks| blocks.to_vec().into()));
        Operation { form: Form::Checked(CheckedOp { stage: 0, ..op }, (rank, ranks)), blocks, label: self.label }
    }

    /// The blocks that an all-to-all-v sends, and those that it receives.
    #[inline]
    pub(crate) fn blocks(&self) -> Option<[&[Block]; 2]> {
        self.blocks.as_ref().map(|[send, recv]| [&**send, &**recv])
    }

    pub(crate) fn split_exchange(own: &'a [u8], all: &'a mut [u8]) -> Self {
        Self::new(Call::Split { bytes_each: own.len() }, Buffers::separate(own, all))
    }

    #[inline]
    fn transfer(direction: Direction, peer: usize, datatype: DataType, count: Option<usize>, buffer: Buffer) -> Self {
        let buffers = match direction {
            Direction::Send => Buffers::of(buffer, Buffer::NONE),
            Direction::Recv => Buffers::of(Buffer::NONE, buffer),
        };
        Self::new(Call::Transfer { direction, peer, datatype, count }, buffers)
    }

    #[inline]
    fn new(call: Call, buffers: Buffers<'a>) -> Self {
        Self { form: Form::Given(call, buffers), blocks: None, label: Label::default() }
    }

    fn call(&self) -> Call {
        match self.form {
            Form::Given(call, _) => call,
            Form::Checked(op, _) => op.call(),
        }
    }

    /// What a profiler shows of the operation.
    pub(crate) fn describe(&self, comm: u64) -> Payload<'static> {
        let bytes = |count: usize, datatype: DataType| count.saturating_mul(datatype.size_bytes());
        match self.call() {
            Call::Collective(Spec { collective, count, datatype, op, root, .. }) => {
                Payload::collective(comm, collective, bytes(count, datatype), datatype, op, root)
            }
            Call::AllToAllV(datatype) => {
                let total = |blocks: &[Block]| blocks.iter().map(|block| block.count).fold(0, usize::saturating_add);
                let [sent, received] = self.blocks().unwrap_or_default().map(|blocks| bytes(total(blocks), datatype));
                Payload::all_to_all_v(comm, sent, received, datatype)
            }
            Call::Barrier => Payload::new("Barrier"),
            Call::Split { .. } => Payload::new("CommSplit"),
            Call::Transfer { direction, peer, datatype, count } => {
                let bytes = match (count, &self.form) {
                    (None, Form::Given(_, buffers)) => buffers.input.len() + buffers.output.len(),
                    _ => bytes(count.unwrap_or(0), datatype),
                };
                (if direction == Direction::Send { Payload::send } else { Payload::recv })(comm, bytes, datatype, peer)
            }
        }
    }

    /// What errors call the operation.
    pub(crate) fn name(&self) -> &'static str {
        match self.call() {
            Call::Collective(spec) => spec.collective.name(),
            Call::AllToAllV(_) => "all-to-all-v",
            Call::Barrier => "barrier",
            Call::Split { .. } => "split",
            Call::Transfer { direction: Direction::Send, .. } => "send",
            Call::Transfer { direction: Direction::Recv, .. } => "recv",
        }
    }
}

/// What errors call a group.
pub(crate) fn name_of(operations: &[Operation<'_>]) -> &'static str {
    match operations {
        [only] => only.name(),
        _ => "group",
    }
}
