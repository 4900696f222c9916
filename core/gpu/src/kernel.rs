//! The reduction kernel's interface: its names, its one argument and its launch shape.
//!
//! For each element, with the arithmetic of [`ringlab_reduce::Reducer`]:
//!
//! ```text
//! value = local, times the scalar if PRE_OP is set
//! value = op(received, value)        if there is a `received`; just `received` if there is no `local`
//! value = value / ranks              if POST_OP is set
//! store = send = value               whichever of them there are
//! ```
//!
//! If there is a `guard`, and the word there is at least [`RELEASED`], the kernel does nothing at all.

use ringlab_reduce::{DataType, ReduceOp, Reducer};

use crate::DeviceAddress;

/// The kernels as PTX, which NVIDIA's driver compiles for any GPU from Volta on.
pub const PTX: &str = include_str!("../device/reduce.ptx");
/// The kernels as an offload bundle, with a code object for each AMD target that `scripts/device-code` lists.
pub static AMD_BUNDLE: &[u8] = include_bytes!("../device/reduce.hipfb");

/// The value that an abort writes to the words that a stream waits on. The value is above every value that is waited
/// for.
pub const RELEASED: u64 = 1 << 62;

/// The threads in a block. The kernel strides over the elements, so any grid is right.
pub const BLOCK_THREADS: u32 = 256;
/// Enough blocks to fill the largest device several times over.
const GRID_BLOCKS_MAX: usize = 2048;
/// A guarded launch has fewer blocks, because every block reads the guard from host memory, and those reads are
/// serialised.
const GUARDED_BLOCKS_MAX: usize = 64;
/// What a thread moves at a time, where the addresses are aligned for it.
const THREAD_BYTES: usize = 16;

/// The kernel's name for one data type, such as `ringlab_reduce_float32`.
pub fn name(datatype: DataType) -> String {
    format!("ringlab_reduce_{datatype}")
}

/// One run of the kernel. Addresses are aligned for the data type; two ranges are the same or do not overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Reduction {
    /// The type of the elements.
    pub datatype: DataType,
    /// The collective's operator.
    pub op: ReduceOp,
    /// How many ranks the collective has, for an average.
    pub ranks: usize,
    /// How many elements there are; not 0.
    pub count: usize,
    /// A partial result from other ranks.
    pub received: Option<DeviceAddress>,
    /// This rank's operand. At least one of `received` and `local` is present.
    pub local: Option<DeviceAddress>,
    /// The operand is this rank's raw input, and gets the operator's pre-op if it has one.
    pub operand_is_input: bool,
    /// The value is complete, and gets the operator's post-op if it has one.
    pub finishes: bool,
    /// Where the value is stored.
    pub store: Option<DeviceAddress>,
    /// Where the value is also written, for a peer.
    pub send: Option<DeviceAddress>,
    /// The word that the stream waited on for `send` to be free. An abort ends that wait while a peer may still read.
    pub guard: Option<DeviceAddress>,
}

/// The kernel's one parameter, passed by value. An absent address is null.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
#[allow(missing_docs, reason = "the addresses and the count are those of `Reduction`")]
pub struct Arguments {
    pub received: DeviceAddress,
    pub local: DeviceAddress,
    pub store: DeviceAddress,
    pub send: DeviceAddress,
    pub count: u64,
    /// The pre-op's factor: one element, then zeros.
    pub scalar: [u8; 8],
    /// 0 sum, 1 product, 2 maximum, 3 minimum.
    pub op: u32,
    /// [`Self::PRE_OP`] and [`Self::POST_OP`].
    pub flags: u32,
    /// The post-op's divisor.
    pub ranks: u64,
    /// The guard word may lie in host memory, so one thread of each block reads it for the whole block.
    pub guard: DeviceAddress,
}

const _: () = assert!(size_of::<Arguments>() == 72);

impl Arguments {
    /// Multiply the local operand by the scalar.
    pub const PRE_OP: u32 = 1;
    /// Divide the value by the ranks. Only integer types use this flag.
    pub const POST_OP: u32 = 2;
}

impl Reduction {
    /// The argument to pass to the kernel.
    pub fn arguments(&self) -> Arguments {
        let reducer = Reducer::new(self.datatype, self.op, self.ranks);
        let factor = reducer.pre_op_factor().filter(|_| self.operand_is_input);
        let flag = |applies: bool, flag: u32| if applies { flag } else { 0 };
        Arguments {
            received: self.received.unwrap_or_default(),
            local: self.local.unwrap_or_default(),
            store: self.store.unwrap_or_default(),
            send: self.send.unwrap_or_default(),
            count: self.count as u64,
            scalar: factor.unwrap_or_default().to_bytes(),
            op: match self.op {
                ReduceOp::Avg | ReduceOp::PreMulSum(_) => ReduceOp::Sum.code(),
                plain => plain.code(),
            },
            flags: flag(factor.is_some(), Arguments::PRE_OP)
                + flag(self.finishes && reducer.has_post_op(), Arguments::POST_OP),
            ranks: self.ranks as u64,
            guard: self.guard.unwrap_or_default(),
        }
    }

    /// How many blocks to launch.
    pub fn grid_blocks(&self) -> u32 {
        let bytes = self.count * self.datatype.size_bytes();
        let most = if self.guard.is_some() { GUARDED_BLOCKS_MAX } else { GRID_BLOCKS_MAX };
        bytes.div_ceil(BLOCK_THREADS as usize * THREAD_BYTES).min(most) as u32
    }
}
