//! What a caller asks for: collectives and transfers, with their buffers.

use std::borrow::Cow;
use std::marker::PhantomData;

use ringlab_reduce::{DataType, ReduceOp};
use ringlab_roctx::Payload;
use ringlab_schedule::{Algorithms, Block, Collective};

use crate::job::Job;

/// The arguments of a collective that all ranks must agree on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Spec {
    /// What to do.
    pub collective: Collective,
    /// NCCL's count: the elements in one rank's block, where a buffer holds a block for each rank.
    pub count: usize,
    /// The type of the elements.
    pub datatype: DataType,
    /// The reduction, if the collective has one. Ranks may differ in the scalar of a pre-multiplied sum.
    pub op: ReduceOp,
    /// The root, if the collective has one.
    pub root: usize,
    /// See [`Self::with_selection`].
    pub(crate) algorithms: Option<Algorithms>,
}

impl Spec {
    /// A collective that sums, and whose root is rank 0.
    pub fn new(collective: Collective, count: usize, datatype: DataType) -> Self {
        Self { collective, count, datatype, op: ReduceOp::Sum, root: 0, algorithms: None }
    }

    /// Sets the reduction.
    #[must_use]
    pub fn with_op(self, op: ReduceOp) -> Self {
        Self { op, ..self }
    }

    /// Sets the root.
    #[must_use]
    pub fn with_root(self, root: usize) -> Self {
        Self { root, ..self }
    }
}

/// Some of the caller's memory.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Buffer {
    pub(crate) start: *mut u8,
    /// `None` where the caller has vouched for whatever the call needs.
    pub(crate) bytes: Option<usize>,
}

// SAFETY: it stands for a borrow of bytes, and those may go to another thread.
unsafe impl Send for Buffer {}

impl Buffer {
    pub(crate) const NONE: Self = Self::raw(std::ptr::null());

    const fn raw(start: *const u8) -> Self {
        Self { start: start.cast_mut(), bytes: None }
    }

    fn reading(bytes: &[u8]) -> Self {
        Self { start: bytes.as_ptr().cast_mut(), bytes: Some(bytes.len()) }
    }

    pub(crate) fn writing(bytes: &mut [u8]) -> Self {
        Self { start: bytes.as_mut_ptr(), bytes: Some(bytes.len()) }
    }

    /// The bytes that it is known to have.
    #[inline]
    pub(crate) fn len(self) -> usize {
        self.bytes.unwrap_or(0)
    }

    /// # Safety
    /// The bytes are borrowed for as long as the slice is used, and nothing writes them.
    #[inline]
    pub(crate) unsafe fn as_slice<'a>(self) -> &'a [u8] {
        // SAFETY: the caller vouches for the bytes. Only an empty buffer may be null.
        if self.len() == 0 { &[] } else { unsafe { std::slice::from_raw_parts(self.start, self.len()) } }
    }

    /// # Safety
    /// The bytes are borrowed for writing for as long as the slice is used, and nothing else touches them.
    #[inline]
    pub(crate) unsafe fn as_mut_slice<'a>(self) -> &'a mut [u8] {
        // SAFETY: the caller vouches for the bytes. Only an empty buffer may be null.
        if self.len() == 0 { &mut [] } else { unsafe { std::slice::from_raw_parts_mut(self.start, self.len()) } }
    }
}

/// The input and output of a collective. A buffer may be longer than needed, and empty on a rank that does not use it.
#[derive(Debug)]
pub struct Buffers<'a> {
    pub(crate) input: Buffer,
    pub(crate) output: Buffer,
    /// Both are the same memory, of which the smaller side takes only this rank's block.
    pub(crate) shared: bool,
    borrow: PhantomData<&'a mut [u8]>,
}

impl<'a> Buffers<'a> {
    /// An input, which is never written, and an output.
    pub fn separate(input: &'a [u8], output: &'a mut [u8]) -> Self {
        Self { input: Buffer::reading(input), output: Buffer::writing(output), shared: false, borrow: PhantomData }
    }

    /// One buffer for both. Where one side has a block for each rank, the other side is this rank's block of it.
    pub fn in_place(buffer: &'a mut [u8]) -> Self {
        let buffer = Buffer::writing(buffer);
        Self { input: buffer, output: buffer, shared: true, borrow: PhantomData }
    }

    /// Buffers as the C API gives them. They are in place if they lie as NCCL's conventions say; any other overlap,
    /// and a null pointer to a buffer that is needed, is refused.
    ///
    /// # Safety
    /// Until the operation ends, each is null or valid for as many bytes as the operation needs, nothing else writes
    /// to either, and nothing else reads the output.
    pub unsafe fn raw(input: *const u8, output: *mut u8) -> Self {
        Self { input: Buffer::raw(input), output: Buffer::raw(output), shared: false, borrow: PhantomData }
    }

    fn of(input: Buffer, output: Buffer) -> Self {
        Self { input, output, shared: false, borrow: PhantomData }
    }
}

/// One call. Several that are run together are a group: its collectives run in order, and beside its transfers.
/// A call that uses the buffer of an earlier one waits for it.
#[derive(Debug)]
pub struct Operation<'a> {
    pub(crate) call: Call<'a>,
    pub(crate) buffers: Buffers<'a>,
    /// A stream moves its data, and the host only compares its arguments with the other ranks'.
    pub(crate) is_shadow: bool,
}

#[derive(Debug)]
#[repr(u8)]
pub(crate) enum Call<'a> {
    Collective(Spec),
    AllToAllV {
        datatype: DataType,
        send: Cow<'a, [Block]>,
        recv: Cow<'a, [Block]>,
    },
    Barrier,
    /// The exchange with which a split begins.
    Split {
        bytes_each: usize,
    },
    /// Without a count, it is the whole buffer.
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
    pub fn collective(spec: Spec, buffers: Buffers<'a>) -> Self {
        Self::new(Call::Collective(spec), buffers)
    }

    /// Returns once every rank has called it.
    pub fn barrier() -> Self {
        Self::new(Call::Barrier, Buffers::of(Buffer::NONE, Buffer::NONE))
    }

    /// An all-to-all in which `send[peer]` of the input goes to `peer`, and `recv[peer]` of the output comes from it.
    /// It cannot be done in place.
    pub fn all_to_all_v(
        datatype: DataType,
        send: impl Into<Cow<'a, [Block]>>,
        recv: impl Into<Cow<'a, [Block]>>,
        buffers: Buffers<'a>,
    ) -> Self {
        Self::new(Call::AllToAllV { datatype, send: send.into(), recv: recv.into() }, buffers)
    }

    /// Sends the elements of `input` to a peer, which must receive as many. It may wait for the peer to do so.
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
    pub unsafe fn send_raw(peer: usize, datatype: DataType, input: *const u8, count: usize) -> Self {
        Self::transfer(Direction::Send, peer, datatype, Some(count), Buffer::raw(input))
    }

    /// Like [`Self::recv`], as the C API gives it.
    ///
    /// # Safety
    /// As for the output of [`Buffers::raw`].
    pub unsafe fn recv_raw(peer: usize, datatype: DataType, output: *mut u8, count: usize) -> Self {
        Self::transfer(Direction::Recv, peer, datatype, Some(count), Buffer::raw(output))
    }

    /// Refuses the arguments that `rank` of `ranks` would refuse, without running anything.
    pub fn check(&self, rank: usize, ranks: usize) -> ringlab_base::Result<()> {
        Job::check(self, rank, ranks).map(drop).map_err(|error| error.on_rank(rank).during(self.name()))
    }

    pub(crate) fn split_exchange(own: &'a [u8], all: &'a mut [u8]) -> Self {
        Self::new(Call::Split { bytes_each: own.len() }, Buffers::separate(own, all))
    }

    fn transfer(direction: Direction, peer: usize, datatype: DataType, count: Option<usize>, buffer: Buffer) -> Self {
        let buffers = match direction {
            Direction::Send => Buffers::of(buffer, Buffer::NONE),
            Direction::Recv => Buffers::of(Buffer::NONE, buffer),
        };
        Self::new(Call::Transfer { direction, peer, datatype, count }, buffers)
    }

    fn new(call: Call<'a>, buffers: Buffers<'a>) -> Self {
        Self { call, buffers, is_shadow: false }
    }

    /// The same call, which has been checked as `job`, on other buffers.
    pub(crate) fn on(&self, job: &Job, buffers: Buffers<'static>) -> Operation<'static> {
        let mut call = self.call.to_static();
        if let Call::Transfer { count, .. } = &mut call {
            *count = Some(job.spec.count);
        }
        Operation::new(call, buffers)
    }

    /// The host's part of it, where a stream moves the data. That never touches the buffers.
    pub(crate) fn shadow(&self) -> Operation<'static> {
        let buffers = Buffers { shared: self.buffers.shared, ..Buffers::of(self.buffers.input, self.buffers.output) };
        Operation { call: self.call.to_static(), buffers, is_shadow: true }
    }

    /// Where the buffers start that this rank reads or writes. There are none if its arguments are wrong.
    pub(crate) fn used_buffers(&self, rank: usize, ranks: usize) -> impl Iterator<Item = *const u8> {
        let buffers = Job::check(self, rank, ranks).into_iter().flat_map(|job| [job.input, job.output]);
        buffers.filter(|buffer| buffer.bytes > Some(0)).map(|buffer| buffer.start.cast_const())
    }

    /// What a profiler shows of it.
    pub(crate) fn describe(&self, comm: u64) -> Payload<'static> {
        let bytes = |count: usize, datatype: DataType| count.saturating_mul(datatype.size_bytes());
        match self.call {
            Call::Collective(Spec { collective, count, datatype, op, root, .. }) => {
                Payload::collective(comm, collective, bytes(count, datatype), datatype, op, root)
            }
            Call::AllToAllV { datatype, ref send, ref recv } => {
                let total = |blocks: &[Block]| {
                    bytes(blocks.iter().map(|block| block.count).fold(0, usize::saturating_add), datatype)
                };
                Payload::all_to_all_v(comm, total(send), total(recv), datatype)
            }
            Call::Barrier => Payload::new("Barrier"),
            Call::Split { .. } => Payload::new("CommSplit"),
            Call::Transfer { direction, peer, datatype, count } => {
                let whole = self.buffers.input.bytes.or(self.buffers.output.bytes);
                let bytes = count.map(|count| bytes(count, datatype)).or(whole).unwrap_or(0);
                (if direction == Direction::Send { Payload::send } else { Payload::recv })(comm, bytes, datatype, peer)
            }
        }
    }

    /// What errors call it.
    pub(crate) fn name(&self) -> &'static str {
        match &self.call {
            Call::Collective(spec) => spec.collective.name(),
            Call::AllToAllV { .. } => "all-to-all-v",
            Call::Barrier => "barrier",
            Call::Split { .. } => "split",
            Call::Transfer { direction: Direction::Send, .. } => "send",
            Call::Transfer { direction: Direction::Recv, .. } => "recv",
        }
    }
}

impl Call<'_> {
    fn to_static(&self) -> Call<'static> {
        match *self {
            Self::Collective(spec) => Call::Collective(spec),
            Self::AllToAllV { datatype, ref send, ref recv } => {
                Call::AllToAllV { datatype, send: send.to_vec().into(), recv: recv.to_vec().into() }
            }
            Self::Barrier => Call::Barrier,
            Self::Split { bytes_each } => Call::Split { bytes_each },
            Self::Transfer { direction, peer, datatype, count } => Call::Transfer { direction, peer, datatype, count },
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
