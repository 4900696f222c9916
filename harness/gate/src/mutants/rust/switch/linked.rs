//! Linked into a unit that holds many mutants, to say which one is on. This is no part of the runner's own build.
//!
//! It is set up before `main`, so that asking never allocates, locks or opens a file, whatever a test is counting.

#![feature(const_eval_select, core_intrinsics)]
#![allow(internal_features)]

use std::ffi::{c_int, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicU8, AtomicUsize, Ordering::Relaxed};

static ACTIVE: AtomicUsize = AtomicUsize::new(usize::MAX);
/// A byte for each mutant, in a file that child processes share.
static REACHED: OnceLock<&[AtomicU8]> = OnceLock::new();

#[used]
#[unsafe(link_section = ".init_array")]
static SET_UP: extern "C" fn() = set_up;

unsafe extern "C" {
    fn mmap(address: *mut c_void, length: usize, protection: c_int, flags: c_int, file: c_int, at: i64) -> *mut c_void;
}

extern "C" fn set_up() {
    const READ_AND_WRITE: c_int = 3;
    const SHARED: c_int = 1;
    if let Ok(number) = std::env::var("RINGLAB_MUTANT") {
        ACTIVE.store(number.parse().expect("RINGLAB_MUTANT is a number"), Relaxed);
    }
    if let Some(path) = std::env::var_os("RINGLAB_MUTANTS_REACHED") {
        let file = File::options().read(true).write(true).open(path).expect("the runner made this file");
        let length = file.metadata().expect("the file is open").len() as usize;
        // SAFETY: the mapping is new, is checked, and is never removed. Any byte is an `AtomicU8`.
        REACHED.get_or_init(|| unsafe {
            let bytes = mmap(std::ptr::null_mut(), length, READ_AND_WRITE, SHARED, file.as_raw_fd(), 0);
            assert!(bytes as isize != -1, "cannot map the file of reached mutants");
            std::slice::from_raw_parts(bytes.cast(), length)
        });
    }
}

/// Whether this mutant is the one under test. Code that the compiler evaluates cannot be switched, and fails the build.
#[inline(never)]
pub const fn on(mutant: usize) -> bool {
    const fn compiling(_: usize) -> bool {
        panic!("a mutant in a constant needs a build of its own")
    }

    fn running(mutant: usize) -> bool {
        if let Some(reached) = REACHED.get() {
            reached[mutant].store(1, Relaxed);
        }
        ACTIVE.load(Relaxed) == mutant
    }

    std::intrinsics::const_eval_select((mutant,), compiling, running)
}

/// Gives one type to the mutated and the real result of a function that returns `impl Iterator`.
#[derive(Clone, Debug)]
pub enum Either<M, R> {
    Mutated(M),
    Real(R),
}

macro_rules! either {
    ($value:expr, $method:ident) => {
        match $value {
            Either::Mutated(iterator) => iterator.$method(),
            Either::Real(iterator) => iterator.$method(),
        }
    };
}

impl<M: Iterator<Item = R::Item>, R: Iterator> Iterator for Either<M, R> {
    type Item = R::Item;

    fn next(&mut self) -> Option<R::Item> {
        either!(self, next)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        either!(self, size_hint)
    }
}

impl<M: DoubleEndedIterator<Item = R::Item>, R: DoubleEndedIterator> DoubleEndedIterator for Either<M, R> {
    fn next_back(&mut self) -> Option<R::Item> {
        either!(self, next_back)
    }
}

impl<M: ExactSizeIterator<Item = R::Item>, R: ExactSizeIterator> ExactSizeIterator for Either<M, R> {}

/// What a `?` is used on.
pub trait Fallible {
    type Value;
    /// The same type with `()` for its value.
    type Empty;

    fn has_failed(&self) -> bool;
    fn of(value: Self::Value) -> Self;
    fn emptied(self) -> Self::Empty;
}

impl<T, E> Fallible for Result<T, E> {
    type Value = T;
    type Empty = Result<(), E>;

    fn has_failed(&self) -> bool {
        self.is_err()
    }

    fn of(value: T) -> Self {
        Ok(value)
    }

    fn emptied(self) -> Self::Empty {
        self.map(drop)
    }
}

impl<T> Fallible for Option<T> {
    type Value = T;
    type Empty = Option<()>;

    fn has_failed(&self) -> bool {
        self.is_none()
    }

    fn of(value: T) -> Self {
        Some(value)
    }

    fn emptied(self) -> Self::Empty {
        self.map(drop)
    }
}

/// `swallow(n, a)?` is `a.unwrap_or_default()` under mutant `n`. Only a test in which `a` fails reaches the switch.
pub fn swallow<R: Fallible<Value: Default>>(mutant: usize, result: R) -> R {
    if result.has_failed() && on(mutant) { R::of(Default::default()) } else { result }
}

/// `ignore(n, a)?;` is `let _ = a;` under mutant `n`.
pub fn ignore<R: Fallible<Empty: Fallible<Value = ()>>>(mutant: usize, result: R) -> R::Empty {
    swallow(mutant, result.emptied())
}
