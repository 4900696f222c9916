//! One rank's part in one reduction.

use crate::kernel::Kernel;
use crate::{DataType, InstructionSet, ReduceOp, Scalar};

/// This rank's operand in [`Reducer::combine`].
#[derive(Clone, Copy, Debug)]
pub enum Local<'a> {
    /// The rank's own input, which still needs the pre-op.
    Input(&'a [u8]),
    /// A prepared input, or the result of earlier combinations.
    Partial(&'a [u8]),
    /// As `Input`, lying in the destination.
    InputInPlace,
    /// As `Partial`, lying in the destination.
    PartialInPlace,
}

/// The arithmetic of one collective on one rank.
///
/// Each rank's input gets the *pre-op* once, partial results combine in the element type, and the final value gets the
/// *post-op* once. Only pre-multiplied sums and averages have either.
///
/// Buffers may have any alignment. Every method panics unless they are equally long and hold whole elements.
#[derive(Clone, Copy, Debug)]
pub struct Reducer {
    combine_partial: Kernel,
    combine_input: Kernel,
    pre_op: Option<Kernel>,
    post_op: Option<Kernel>,
    /// The pre-op's factor or the post-op's divisor; no operator has both.
    argument: Scalar,
    datatype: DataType,
}

impl Reducer {
    /// A reducer on the quickest instruction set. It is cheap enough to make for each collective.
    ///
    /// # Panics
    /// If `ranks` is 0 or does not fit 32 bits.
    #[inline]
    pub fn new(datatype: DataType, op: ReduceOp, ranks: usize) -> Self {
        Self::with_instruction_set(datatype, op, ranks, InstructionSet::best())
    }

    /// As [`Self::new`], on the given instruction set.
    #[inline]
    pub fn with_instruction_set(datatype: DataType, op: ReduceOp, ranks: usize, set: InstructionSet) -> Self {
        let ranks = u32::try_from(ranks).ok().filter(|&ranks| ranks != 0).expect("the rank count is out of range");
        let kernels = &set.kernels[datatype as usize];
        let plain = |kernel| Self {
            combine_partial: kernel,
            combine_input: kernel,
            pre_op: None,
            post_op: None,
            argument: Scalar::default(),
            datatype,
        };
        let scaled = |argument| Self {
            combine_input: kernels.scaled_sum,
            pre_op: Some(kernels.scale),
            argument,
            ..plain(kernels.sum)
        };
        match op {
            ReduceOp::Sum => plain(kernels.sum),
            ReduceOp::Prod => plain(kernels.product),
            ReduceOp::Max => plain(kernels.max),
            ReduceOp::Min => plain(kernels.min),
            ReduceOp::PreMulSum(factor) => scaled(factor),
            ReduceOp::Avg if datatype.is_float() => scaled(reciprocal(datatype, ranks)),
            ReduceOp::Avg => Self {
                post_op: kernels.divide,
                argument: Scalar::from_bytes(&ranks.to_ne_bytes()),
                ..plain(kernels.sum)
            },
        }
    }

    /// The type of the elements.
    #[inline]
    pub fn datatype(&self) -> DataType {
        self.datatype
    }

    /// What the pre-op multiplies by, if there is one. If not, an input is a partial result as it stands.
    #[inline]
    pub fn pre_op_factor(&self) -> Option<Scalar> {
        self.pre_op.map(|_| self.argument)
    }

    /// Whether [`Self::finish`] does anything.
    #[inline]
    pub fn has_post_op(&self) -> bool {
        self.post_op.is_some()
    }

    /// Copies this rank's `input` to `dst` with the pre-op.
    #[inline]
    pub fn prepare(&self, dst: &mut [u8], input: &[u8]) {
        self.check(dst, input);
        match self.pre_op {
            Some(kernel) => self.run(kernel, dst, Some(input), Some(input)),
            None => dst.copy_from_slice(input),
        }
    }

    /// Applies the pre-op to this rank's input where it lies.
    #[inline]
    pub fn prepare_in_place(&self, input: &mut [u8]) {
        self.run_in_place(self.pre_op, input);
    }

    /// Writes to `dst` the combination of a partial result from other ranks and this rank's operand.
    #[inline]
    pub fn combine(&self, dst: &mut [u8], received: &[u8], local: Local<'_>) {
        let (kernel, local) = match local {
            Local::Input(input) => (self.combine_input, Some(input)),
            Local::Partial(partial) => (self.combine_partial, Some(partial)),
            Local::InputInPlace => (self.combine_input, None),
            Local::PartialInPlace => (self.combine_partial, None),
        };
        self.run(kernel, dst, Some(received), local);
    }

    /// Applies the post-op to the combination of all ranks.
    #[inline]
    pub fn finish(&self, result: &mut [u8]) {
        self.run_in_place(self.post_op, result);
    }

    #[inline]
    fn run_in_place(&self, kernel: Option<Kernel>, buffer: &mut [u8]) {
        self.check(buffer, buffer);
        if let Some(kernel) = kernel {
            self.run(kernel, buffer, None, None);
        }
    }

    /// A source that is `None` is `dst` itself.
    #[inline(always)]
    fn run(&self, kernel: Kernel, dst: &mut [u8], received: Option<&[u8]>, local: Option<&[u8]>) {
        self.check(dst, received.unwrap_or(dst));
        self.check(dst, local.unwrap_or(dst));
        let (bytes, dst) = (dst.len(), dst.as_mut_ptr());
        let address = |source: Option<&[u8]>| source.map_or(dst.cast_const(), <[u8]>::as_ptr);
        // SAFETY: an `InstructionSet` exists only if the processor has it, the lengths are equal, and a shared slice
        // cannot overlap the exclusive one.
        unsafe { kernel(dst, address(received), address(local), bytes, self.argument) }
    }

    #[inline]
    fn check(&self, dst: &[u8], source: &[u8]) {
        assert_eq!(dst.len(), source.len(), "the buffers differ in length");
        // Sizes are powers of two, and a mask is much quicker than a division.
        let spare_bytes = dst.len() & (self.datatype.size_bytes() - 1);
        assert!(spare_bytes == 0, "{} bytes are not whole {} elements", dst.len(), self.datatype);
    }
}

/// NCCL rounds 1/ranks to `f32` on the way to every type but `float64`.
fn reciprocal(datatype: DataType, ranks: u32) -> Scalar {
    let exact = 1.0 / f64::from(ranks);
    Scalar::from_f64(datatype, if datatype == DataType::F64 { exact } else { f64::from(exact as f32) })
}
