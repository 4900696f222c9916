//! The loops, written once and compiled for each instruction set.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::atomic::{Ordering, compiler_fence};

use crate::Scalar;
use crate::element::{Bfloat16, Element, Float8E4M3, Float8E4M3Fnuz, Float8E5M2, Float8E5M2Fnuz, Integer, Number};

/// How many elements go through the vector units together.
const LANES: usize = 16;

/// Computes `dst[i]` from `received[i]` and `local[i]`, over `bytes` bytes.
///
/// # Safety
/// The processor has the kernel's instruction set. The buffers hold `bytes` bytes, at any alignment. Each source either
/// is `dst` or does not overlap it.
pub(crate) type Kernel = unsafe fn(dst: *mut u8, received: *const u8, local: *const u8, bytes: usize, argument: Scalar);

/// The kernels of one data type on one instruction set.
#[derive(Debug)]
pub(crate) struct Kernels {
    pub(crate) sum: Kernel,
    pub(crate) product: Kernel,
    pub(crate) max: Kernel,
    pub(crate) min: Kernel,
    /// `local * argument`.
    pub(crate) scale: Kernel,
    /// `received + local * argument`, with the product rounded first.
    pub(crate) scaled_sum: Kernel,
    /// `local / argument`, where the argument is a `u32`. Only integers have it.
    pub(crate) divide: Option<Kernel>,
}

/// An instruction set to compile the loops for.
pub(crate) trait Target {
    /// The target's quickest `float16`.
    type Float16: Element;

    /// Calls [`run`] with the instruction set enabled.
    ///
    /// # Safety
    /// As for [`Kernel`].
    unsafe fn kernel<E: Element, F: Formula<E>>(
        dst: *mut u8,
        received: *const u8,
        local: *const u8,
        bytes: usize,
        argument: Scalar,
    );
}

/// The kernels of `T`, as constants.
pub(crate) struct Table<T>(PhantomData<T>);

impl<T: Target> Table<T> {
    /// In the order of [`crate::DataType::WITH_FNUZ`].
    pub(crate) const ALL: [Kernels; 14] = [
        Row::<T, i8, u8>::INTEGER,
        Row::<T, u8>::INTEGER,
        Row::<T, i32, u32>::INTEGER,
        Row::<T, u32>::INTEGER,
        Row::<T, i64, u64>::INTEGER,
        Row::<T, u64>::INTEGER,
        Row::<T, T::Float16>::NUMBER,
        Row::<T, f32>::NUMBER,
        Row::<T, f64>::NUMBER,
        Row::<T, Bfloat16>::NUMBER,
        Row::<T, Float8E4M3>::NUMBER,
        Row::<T, Float8E5M2>::NUMBER,
        Row::<T, Float8E4M3Fnuz>::NUMBER,
        Row::<T, Float8E5M2Fnuz>::NUMBER,
    ];
}

/// The kernels of `E`. Sums and products are those of `Arithmetic`, so that signed and unsigned integers share code.
struct Row<T, E, Arithmetic = E>(PhantomData<(T, E, Arithmetic)>);

impl<T: Target, E: Element, Arithmetic: Element> Row<T, E, Arithmetic> {
    const NUMBER: Kernels = Kernels {
        sum: T::kernel::<Arithmetic, Pairwise<Sum>>,
        product: T::kernel::<Arithmetic, Pairwise<Product>>,
        max: T::kernel::<E, Pairwise<Max>>,
        min: T::kernel::<E, Pairwise<Min>>,
        scale: T::kernel::<Arithmetic, Scale>,
        scaled_sum: T::kernel::<Arithmetic, ScaledSum>,
        divide: None,
    };
}

impl<T: Target, E: Integer, Unsigned: Element> Row<T, E, Unsigned> {
    const INTEGER: Kernels = Kernels { divide: Some(T::kernel::<E, Divide>), ..Self::NUMBER };
}

/// # Safety
/// As for [`Kernel`].
#[inline(always)]
pub(crate) unsafe fn run<E: Element, F: Formula<E>>(
    dst: *mut u8,
    received: *const u8,
    local: *const u8,
    bytes: usize,
    argument: Scalar,
) {
    // SAFETY: the caller makes the same promise.
    unsafe {
        let done = run_blocks::<E, F, LANES>(dst, received, local, 0..bytes, argument);
        run_blocks::<E, F, 1>(dst, received, local, done..bytes, argument);
    }
}

/// Does the whole blocks of `N` elements in `bytes`, and returns where they end.
///
/// Each block is read whole before it is written. That lets it vectorise even where a source is the destination.
#[inline(always)]
unsafe fn run_blocks<E: Element, F: Formula<E>, const N: usize>(
    dst: *mut u8,
    received: *const u8,
    local: *const u8,
    mut bytes: Range<usize>,
    argument: Scalar,
) -> usize {
    while bytes.end - bytes.start >= size_of::<[E::Bits; N]>() {
        // This emits nothing. It keeps the compiler vectorising within a block, not across blocks with gathers.
        compiler_fence(Ordering::SeqCst);
        // SAFETY: the block is inside each buffer, and any bytes are valid as `Bits`.
        unsafe {
            let received = received.add(bytes.start).cast::<[E::Bits; N]>().read_unaligned();
            let local = local.add(bytes.start).cast::<[E::Bits; N]>().read_unaligned();
            dst.add(bytes.start).cast::<[E::Bits; N]>().write_unaligned(F::apply(&received, &local, argument));
        }
        bytes.start += size_of::<[E::Bits; N]>();
    }
    bytes.start
}

/// What a kernel does to one block.
pub(crate) trait Formula<E: Element> {
    fn apply<const N: usize>(received: &[E::Bits; N], local: &[E::Bits; N], argument: Scalar) -> [E::Bits; N];
}

trait Operator {
    fn apply<V: Number>(left: V, right: V) -> V;
}

macro_rules! operator {
    ($name:ident, $method:ident) => {
        struct $name;

        impl Operator for $name {
            #[inline(always)]
            fn apply<V: Number>(left: V, right: V) -> V {
                left.$method(right)
            }
        }
    };
}

operator!(Sum, sum);
operator!(Product, product);
operator!(Max, larger);
operator!(Min, smaller);

struct Pairwise<O>(PhantomData<O>);

impl<E: Element, O: Operator> Formula<E> for Pairwise<O> {
    #[inline(always)]
    fn apply<const N: usize>(received: &[E::Bits; N], local: &[E::Bits; N], _: Scalar) -> [E::Bits; N] {
        let (mut left, mut right) = ([E::Value::default(); N], [E::Value::default(); N]);
        E::widen_all(received, &mut left);
        E::widen_all(local, &mut right);
        for lane in 0..N {
            left[lane] = O::apply(left[lane], right[lane]);
        }
        let mut result = [E::Bits::default(); N];
        E::narrow_all(&left, &mut result);
        result
    }
}

struct Scale;

impl<E: Element> Formula<E> for Scale {
    #[inline(always)]
    fn apply<const N: usize>(_: &[E::Bits; N], local: &[E::Bits; N], argument: Scalar) -> [E::Bits; N] {
        <Pairwise<Product> as Formula<E>>::apply(&[leading(argument); N], local, argument)
    }
}

struct ScaledSum;

impl<E: Element> Formula<E> for ScaledSum {
    #[inline(always)]
    fn apply<const N: usize>(received: &[E::Bits; N], local: &[E::Bits; N], argument: Scalar) -> [E::Bits; N] {
        let scaled = <Scale as Formula<E>>::apply(received, local, argument);
        <Pairwise<Sum> as Formula<E>>::apply(received, &scaled, argument)
    }
}

struct Divide;

impl<E: Integer> Formula<E> for Divide {
    #[inline(always)]
    fn apply<const N: usize>(_: &[E; N], local: &[E; N], argument: Scalar) -> [E; N] {
        let mut result = *local;
        for lane in 0..N {
            result[lane] = local[lane].quotient(leading(argument));
        }
        result
    }
}

/// The integer in the first bytes of `scalar`.
#[inline(always)]
fn leading<Bits: Copy>(scalar: Scalar) -> Bits {
    // SAFETY: every `Bits` is an integer of at most 8 bytes.
    unsafe { std::mem::transmute_copy(&scalar.to_bytes()) }
}
