//! What a stream can be given to do, and the checks that it passes first.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ringlab_gpu::DeviceAddress;
use ringlab_gpu::kernel::Arguments;
use ringlab_reduce::DataType;

use crate::block::Span;
use crate::kernel::Launch;
use crate::state::ProcessState;
use crate::stream::Position;

/// How a waiting stream compares the masked bits of a word with its value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Comparison {
    /// The masked bits are at least the value.
    AtLeast,
    /// The masked bits equal the value.
    Equal,
    /// Some masked bit is set in both the word and the value.
    And,
    /// Some masked bit is clear in both the word and the value.
    Nor,
}

/// Something for a stream to do. `corrupt` flips a bit in the middle of what is written.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are the arguments of the vendors' calls")]
pub enum Work {
    Copy { to: DeviceAddress, from: DeviceAddress, bytes: usize, corrupt: bool },
    Fill { to: DeviceAddress, pattern: [u8; 4], bytes: usize },
    WaitWord { word: DeviceAddress, value: u64 },
    WaitBits { word: DeviceAddress, bytes: usize, mask: u64, comparison: Comparison, value: u64 },
    WriteWord { word: DeviceAddress, value: u64 },
    Reduce { datatype: DataType, arguments: Arguments, corrupt: bool },
}

/// Work whose addresses have been checked.
pub(crate) enum Command {
    Copy {
        to: Span,
        from: Span,
        corrupt: bool,
    },
    Fill(Span, [u8; 4]),
    WaitBits {
        word: Span,
        mask: u64,
        comparison: Comparison,
        value: u64,
    },
    WaitWord(Span, u64),
    WriteWord(Span, u64),
    Reduce {
        launch: Box<Launch>,
        corrupt: bool,
    },
    WaitFor(Position),
    /// A host function, which runs while the streams are locked.
    Call(Box<dyn FnOnce() + Send>),
    WaitUntil(Arc<dyn Fn() -> bool + Send + Sync>),
}

/// The commands that run `function` on a thread of its own, and wait until it has returned.
pub(crate) fn host_function(function: impl FnOnce() + Send + 'static) -> [Command; 2] {
    let has_returned = Arc::new(AtomicBool::new(false));
    let seen = has_returned.clone();
    let run = move || {
        function();
        has_returned.store(true, Ordering::Release);
    };
    let start = || drop(std::thread::Builder::new().name("host-function".to_owned()).spawn(run));
    [Command::Call(Box::new(start)), Command::WaitUntil(Arc::new(move || seen.load(Ordering::Acquire)))]
}

/// Checks the addresses of some work, and turns it into a command. The error says what is wrong with the work.
pub(crate) fn check(state: &ProcessState, gpu: usize, work: Work) -> Result<Command, String> {
    let word = |address: DeviceAddress| match address.0 % 8 {
        0 => state.span(address, 8),
        _ => Err(format!("the word {address}, which is not aligned")),
    };
    Ok(match work {
        Work::Copy { to, from, bytes, corrupt } => {
            let (to, from) = (state.span(to, bytes)?, state.span(from, bytes)?);
            if to.overlaps(&from) {
                return Err("a copy between ranges that overlap".into());
            }
            Command::Copy { to, from, corrupt }
        }
        Work::Fill { to, pattern, bytes } => Command::Fill(state.span(to, bytes)?, pattern),
        Work::WaitBits { word, bytes, .. } if ![4, 8].contains(&bytes) || word.0 % bytes as u64 != 0 => {
            return Err(format!("the word {word}, which is not aligned"));
        }
        Work::WaitBits { word, bytes, mask, comparison, value } => {
            Command::WaitBits { word: state.span(word, bytes)?, mask, comparison, value }
        }
        Work::WaitWord { word: address, value } => Command::WaitWord(word(address)?, value),
        Work::WriteWord { word: address, value } => Command::WriteWord(word(address)?, value),
        Work::Reduce { datatype, arguments, corrupt } => {
            let launch =
                Launch::new(state, gpu, datatype, &arguments).map_err(|what| format!("a kernel with {what}"))?;
            Command::Reduce { launch: Box::new(launch), corrupt }
        }
    })
}
