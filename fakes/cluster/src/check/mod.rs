//! The checkers. They share no arithmetic and no schedule with the core, and believe nothing that it says.

mod buffer;
mod call;
mod causes;
mod exchange;
mod float;
mod reduction;
mod referee;
mod stream;
mod task;
mod verdict;

pub(crate) use call::{Call, Team};
pub(crate) use referee::{Referee, Span};
pub(crate) use stream::Stream;
pub(crate) use task::{Request, Task};
pub(crate) use verdict::judge;
